//! Users' own metrics.

use super::text::{Labels, Page};
use crate::lock;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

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
    labels: BTreeMap<String, String>,
    /// Whether `with` has been called on it. Until it is used itself, it is then only a step on the
    /// way to other series, and is not shown.
    is_refined: AtomicBool,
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

/// Whether `name` is one of those under which the metric `of` is written out.
fn is_sample_of(name: &str, of: &str, kind: &str) -> bool {
    kind == "histogram" && matches!(name.strip_prefix(of), Some("_bucket" | "_count" | "_sum"))
}

impl Handle {
    #[track_caller]
    fn register(kind: &'static str, name: &str, help: &str, edges: &[f64]) -> Self {
        assert!(is_name(name), "{name:?} cannot name a metric: use letters, digits and `_`");
        let is_reserved = name.starts_with("rondel_") || name.starts_with("process_");
        assert!(!is_reserved, "{name} could clash with a built-in metric: begin it otherwise");
        let mut families = lock(&FAMILIES);
        for (other, family) in &*families {
            let clashes = is_sample_of(name, other, family.kind) || is_sample_of(other, name, kind);
            assert!(!clashes, "{name} and {other} would have the same samples: rename one");
        }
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
        Self::of(family, BTreeMap::new())
    }

    fn of(family: &'static Family, mut labels: BTreeMap<String, String>) -> Self {
        let format = |labels: &BTreeMap<String, String>| {
            labels.iter().fold(Labels::default(), |all, (name, value)| all.and(name, value))
        };
        let mut formatted = format(&labels);
        let mut all = lock(&family.series);
        if all.len() > SERIES_LIMIT && !all.contains_key(&formatted) {
            labels = BTreeMap::from([("overflow".into(), "true".into())]);
            formatted = format(&labels);
        }
        let series = all.entry(formatted).or_insert_with(|| {
            Box::leak(Box::new(Series {
                labels,
                is_refined: AtomicBool::new(false),
                value: AtomicU64::new(0),
                buckets: (0..=family.edges.len()).map(|_| AtomicU64::new(0)).collect(),
            }))
        });
        Self { family, series }
    }

    #[track_caller]
    fn with(self, more: &[(&str, &str)]) -> Self {
        let mut labels = self.series.labels.clone();
        for &(name, value) in more {
            assert!(is_name(name), "{name:?} cannot name a label: use letters, digits and `_`");
            let is_reserved = name == "le" || name.starts_with("__");
            assert!(
                !is_reserved,
                "Prometheus keeps the label {name:?} for itself: use another name"
            );
            labels.insert(name.into(), value.into());
        }
        // To Prometheus an empty label is no label, so it would make a second copy of a series.
        labels.retain(|_, value| !value.is_empty());
        let refined = Self::of(self.family, labels);
        if !std::ptr::eq(refined.series, self.series) {
            self.series.is_refined.store(true, Relaxed);
        }
        refined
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

        opaque_debug!($name);

        impl $name {
            /// The series with these labels as well as those that this one has. A metric has at
            /// most 1,000; further ones share the series `{overflow="true"}`.
            ///
            /// # Panics
            /// If a name is not valid, or is one that Prometheus keeps: `le`, or any that begins
            /// with `__`.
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
                _ if series.is_refined.load(Relaxed) && (value, count) == (0, 0) => {}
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
