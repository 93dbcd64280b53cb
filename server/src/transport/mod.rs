//! Connections: the layer that joins the reactor's sockets to the codec and the router.
//!
//! A [`Connection`](connection::Connection) is all that an idle client costs. While there is work,
//! it borrows a [`Session`](session::Session), whose `reading`, `receiving`, `refusing`, `writing`,
//! `sending` and `deadlines` are the files of those names.

mod connection;
mod deadlines;
mod reading;
mod receiving;
mod refusing;
mod sending;
mod server;
mod service;
mod session;
mod switched;
mod writing;

pub use server::Server;
pub(crate) use service::{OnDisconnect, Service, Setup};
