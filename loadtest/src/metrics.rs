//! Reading `/metrics`.

use rondel::Result;

/// One scrape.
pub struct Metrics(pub String);

impl Metrics {
    /// Scrapes a port of 127.0.0.1.
    pub fn scrape(port: u16) -> Result<Self> {
        Ok(Self(crate::http::get(port, "/metrics")?.text()))
    }

    /// Each series that begins with `prefix`, and its value.
    pub fn series<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
        let samples = self.0.lines().filter(move |line| line.starts_with(prefix));
        samples.filter_map(|line| {
            line.rsplit_once(' ').and_then(|(name, value)| Some((name, value.parse().ok()?)))
        })
    }

    /// How much each series has grown since an earlier scrape.
    pub fn since(&self, earlier: &Self) -> Self {
        let before = std::collections::HashMap::<_, _>::from_iter(earlier.series(""));
        let growth =
            |(name, value)| format!("{name} {}\n", value - before.get(name).unwrap_or(&0.0));
        Self(self.series("").map(growth).collect())
    }

    /// The sum of the series that begin with `prefix`.
    pub fn sum(&self, prefix: &str) -> f64 {
        self.series(prefix).fold(0.0, |sum, (_, value)| sum + value)
    }
}
