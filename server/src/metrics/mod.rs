//! Metrics for Prometheus, and the means to add your own.
//!
//! [`App::metrics`](crate::App::metrics) and the [admin listener](crate::admin) serve them.
//! Your own are for the whole process. Their handles are `Copy` and work from any thread, and
//! asking for a name again gives the same metric.
//!
//! ```
//! use rondel::metrics;
//!
//! let orders = metrics::counter("orders_total", "Orders placed.");
//! orders.add(1);
//! orders.with(&[("country", "NZ")]).add(1);
//!
//! metrics::gauge("basket_items", "Items in baskets.").set(12.0);
//! metrics::histogram("order_dollars", "Size of orders.", &[10.0, 100.0]).observe(42.5);
//! ```

mod custom;
mod export;
mod process;
pub(crate) mod scrape;
mod text;

pub use custom::{Counter, Gauge, Histogram, counter, gauge, histogram};
pub(crate) use export::render;
