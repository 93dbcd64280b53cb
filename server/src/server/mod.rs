//! Setting a server up, running it on one loop or several, and shutting it down.

mod app;
mod handle;
mod run;
mod shutdown;

pub use app::App;
pub use handle::Server;
pub use run::{run, run_loops, run_without_signals};
pub use shutdown::shut_down;
