//! Users' own metrics.

use super::text::{Labels, Page};
use crate::lock;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Label sets of one metric. Further ones share a series, so that clients' text cannot grow memory.
const SERIES_LIMIT: usize = 1000;

static FAMILIES: Mutex<BTreeMap<&str, &Family>> = Mutex::new(BTreeMap::new());

struct Family {
    kind: &'static str,
    help: String,
    edges: Vec<f64>,
    series: Mutex<BTreeMap<Labels, &'static Series>>,
}

struct Series {
    /// A counter's count, or the bits of a gauge's value or a histogram's sum.
    value: AtomicU64,
    buckets: Box<[AtomicU64]>,
}

#[derive(Clone, Copy)]
struct Handle {
    family: &'static Family,
    series: &'static Series,
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl Handle {
    #[track_caller]
    fn register(kind: &'static str, name: &str, help: &str, edges: &[f64]) -> Self {
        assert!(is_name(name), "{name:?} cannot name a metric: use letters, digits and `_`");
        let is_reserved = name.starts_with("rondel_") || name.starts_with("process_");
        assert!(!is_reserved, "{name} could clash with a built-in metric: begin it otherwise");
        let mut families = lock(&FAMILIES);
        let family = families.get(name).copied().unwrap_or_else(|| {
            let family =
                Family { kind, help: help.into(), edges: edges.into(), series: Mutex::default() };
            families.entry(String::from(name).leak()).or_insert(Box::leak(family.into()))
        });
        let is_same = family.kind == kind && family.edges == edges;
        assert!(
            is_same,
            "{name} is already a different {}: give this one another name",
            family.kind
        );
        Self::of(family, Labels::default())
    }

    fn of(family: &'static Family, mut labels: Labels) -> Self {
        let mut all = lock(&family.series);
        if all.len() > SERIES_LIMIT && !all.contains_key(&labels) {
            labels = Labels::default().and("overflow", true);
        }
        let series = all.entry(labels).or_insert_with(|| {
            let buckets = (0..=family.edges.len()).map(|_| AtomicU64::new(0)).collect();
            Box::leak(Box::new(Series { value: AtomicU64::new(0), buckets }))
        });
        Self { family, series }
    }

    #[track_caller]
    fn with(self, labels: &[(&str, &str)]) -> Self {
        let labels: BTreeMap<_, _> = labels.iter().copied().collect();
        let mut formatted = Labels::default();
        for (name, value) in labels {
            assert!(
                is_name(name) && name != "le",
                "{name:?} cannot name a label: use letters, digits and `_`"
            );
            formatted = formatted.and(name, value);
        }
        Self::of(self.family, formatted)
    }

    fn add_float(self, amount: f64) {
        self.series
            .value
            .update(Relaxed, Relaxed, |bits| (f64::from_bits(bits) + amount).to_bits());
    }
}

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name(Handle);

        impl $name {
            /// The series with these labels. A metric has at most 1,000; further ones share the
            /// series `{overflow="true"}`.
            #[track_caller]
            #[must_use]
            pub fn with(self, labels: &[(&str, &str)]) -> Self {
                Self(self.0.with(labels))
            }
        }
    )*};
}

handles! {
    /// A count that only goes up.
    Counter,
    /// A value that goes up and down.
    Gauge,
    /// Counts values between edges.
    Histogram,
}

/// The counter with this name, which by custom ends with `_total`.
///
/// # Panics
/// If the name is not valid, or is that of another kind of metric. So do the other kinds.
#[track_caller]
pub fn counter(name: &str, help: &str) -> Counter {
    Counter(Handle::register("counter", name, help, &[]))
}

/// The gauge with this name.
#[track_caller]
pub fn gauge(name: &str, help: &str) -> Gauge {
    Gauge(Handle::register("gauge", name, help, &[]))
}

/// The histogram with this name, whose `edges` ascend.
#[track_caller]
pub fn histogram(name: &str, help: &str, edges: &[f64]) -> Histogram {
    let is_valid = edges.is_sorted_by(|a, b| a < b) && edges.iter().all(|edge| edge.is_finite());
    assert!(is_valid, "the edges of {name} must be finite and ascend");
    Histogram(Handle::register("histogram", name, help, edges))
}

impl Counter {
    /// Adds to the count.
    pub fn add(self, amount: u64) {
        self.0.series.value.fetch_add(amount, Relaxed);
    }
}

impl Gauge {
    /// Sets the value.
    pub fn set(self, value: f64) {
        self.0.series.value.store(value.to_bits(), Relaxed);
    }

    /// Adds to the value; `amount` may be negative.
    pub fn add(self, amount: f64) {
        self.0.add_float(amount);
    }
}

impl Histogram {
    /// Counts a value.
    pub fn observe(self, value: f64) {
        let bucket = self.0.family.edges.partition_point(|&edge| edge < value);
        self.0.series.buckets[bucket].fetch_add(1, Relaxed);
        self.0.add_float(value);
    }
}

pub(super) fn write(page: &mut Page) {
    for (name, family) in &*lock(&FAMILIES) {
        page.begin(family.kind, name, &family.help);
        let edges: Vec<_> = family.edges.iter().map(f64::to_string).collect();
        let all = lock(&family.series);
        for (labels, series) in &*all {
            let value = series.value.load(Relaxed);
            let running_total = |total: &mut u64, bucket: &AtomicU64| {
                *total += bucket.load(Relaxed);
                Some(*total)
            };
            let at_most: Vec<_> = series.buckets.iter().scan(0, running_total).collect();
            let count = at_most[edges.len()];
            match family.kind {
                // A metric that is only used with labels has no series without them.
                _ if all.len() > 1 && *labels == Labels::default() && (value, count) == (0, 0) => {}
                "counter" => page.sample(labels, value),
                "gauge" => page.sample(labels, f64::from_bits(value)),
                _ => page.histogram(
                    labels,
                    edges.iter().map(|e| &**e).zip(at_most),
                    count,
                    f64::from_bits(value),
                ),
            }
        }
    }
}
