//! Prometheus's text format, version 0.0.4.

use crate::health::{Buckets, Quantiles};
use std::fmt::{Display, Write};

/// Labels, formatted and joined by commas.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Labels(String);

impl Labels {
    pub fn and(&self, name: &str, value: impl Display) -> Self {
        let value =
            value.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let comma = if self.0.is_empty() { "" } else { "," };
        Self([&self.0, comma, name, "=\"", &value, "\""].concat())
    }
}

#[derive(Default)]
pub(super) struct Page {
    pub text: String,
    name: String,
}

impl Page {
    /// Begins a metric. The samples that follow are its own.
    pub fn begin(&mut self, kind: &str, name: &str, help: &str) -> &mut Self {
        let help = help.replace('\\', "\\\\").replace('\n', "\\n");
        self.text.extend(["# HELP ", name, " ", &help, "\n# TYPE ", name, " ", kind, "\n"]);
        name.clone_into(&mut self.name);
        self
    }

    pub fn sample(&mut self, labels: &Labels, value: impl Display) {
        self.line("", labels, value);
    }

    fn line(&mut self, suffix: &str, Labels(labels): &Labels, value: impl Display) {
        let (open, close) = if labels.is_empty() { ("", " ") } else { ("{", "} ") };
        self.text.extend([&self.name, suffix, open, labels, close]);
        writeln!(self.text, "{value}").expect("a String takes any write");
    }

    /// `at_most` has each edge, and how many values were no greater.
    pub fn histogram<'e>(
        &mut self,
        labels: &Labels,
        at_most: impl Iterator<Item = (&'e str, u64)>,
        count: u64,
        sum: f64,
    ) {
        let comma = if labels.0.is_empty() { "" } else { "," };
        let start = [&self.name, "_bucket{", &labels.0, comma, "le=\""].concat();
        for (edge, count) in at_most.chain([("+Inf", count)]) {
            self.text.extend([&start, edge, "\"} ", itoa::Buffer::new().format(count), "\n"]);
        }
        self.line("_sum", labels, sum);
        self.line("_count", labels, count);
    }

    pub fn durations(&mut self, labels: &Labels, buckets: &Buckets) {
        static EDGES: std::sync::OnceLock<Vec<String>> = std::sync::OnceLock::new();
        let edges = EDGES
            .get_or_init(|| buckets.at_most.map(|(edge, _)| edge.as_secs_f64().to_string()).into());
        let at_most = edges.iter().zip(buckets.at_most).map(|(edge, (_, count))| (&**edge, count));
        self.histogram(labels, at_most, buckets.count, buckets.sum.as_secs_f64());
    }

    pub fn quantiles(&mut self, labels: &Labels, Quantiles { p50, p99, p999, max }: Quantiles) {
        for (name, value) in [("p50", p50), ("p99", p99), ("p99.9", p999), ("max", max)] {
            self.sample(&labels.and("stat", name), value.as_secs_f64());
        }
    }
}
