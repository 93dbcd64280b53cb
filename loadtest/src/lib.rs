//! What the race, the drills and the testbed's tests share. All traffic stays on loopback.

pub mod certificate;
pub mod http;
pub mod metrics;
pub mod nginx;
pub mod process;
pub mod wrk;
