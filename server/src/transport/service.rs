//! One server's connections on one loop, as the server and the poller see them.

use super::connection::Connection;
use super::context::{Capacity, Context};
use super::crowding::Crowding;
use super::eviction::Evictor;
use super::scheduler::Scheduler;
use super::table::{OnDisconnect, Table};
use crate::Result;
use crate::dispatch::Dispatcher;
use crate::message::Peer;
use crate::stats::Ending;
use rondel_reactor::origin::Origin;
use rondel_reactor::plumbing::{Incoming, Readiness, Watcher};
use std::rc::Rc;
use std::sync::Arc;

pub(crate) struct Service {
    table: Rc<Table>,
    scheduler: Rc<Scheduler>,
    crowding: Crowding,
    evictor: Rc<Evictor>,
}

impl Service {
    /// `after_close` runs each time that a connection has closed.
    pub fn new(
        dispatcher: Dispatcher,
        capacity: Arc<Capacity>,
        origin: Origin,
        on_disconnect: Option<OnDisconnect>,
        after_close: impl Fn() + 'static,
    ) -> Rc<Self> {
        let context = Context::new(dispatcher, capacity);
        let table = Table::new(context, origin, on_disconnect, Box::new(after_close));
        Rc::new(Self {
            scheduler: Scheduler::new(table.clone()),
            crowding: Crowding::new(table.clone()),
            evictor: Evictor::new(table.clone()),
            table,
        })
    }

    pub fn dispatcher(&self) -> &Dispatcher {
        &self.table.context.dispatcher
    }

    pub fn connection_count(&self) -> usize {
        self.table.len()
    }

    pub fn adopt(self: &Rc<Self>, incoming: Incoming) -> Result<()> {
        let is_surplus = !self.crowding.admit();
        let (address, tag) = (incoming.peer_addr(), self.table.next_tag());
        let socket = incoming.watch(self.clone(), tag)?;
        if is_surplus {
            self.crowding.note_surplus(tag);
        }
        let peer = Peer::new(address, !socket.is_plain());
        self.table.insert(Connection::new(socket, peer, is_surplus, &self.table.context));
        Ok(())
    }

    /// Whether another connection can be accepted, if only to be refused.
    pub fn can_accept(&self) -> bool {
        self.crowding.can_accept()
    }

    /// Frees a descriptor, if any connection can spare its own.
    pub fn make_room(&self) {
        self.crowding.close_longest_idle();
    }

    pub fn wake_all(&self) {
        for (waker, _) in self.table.survey(|connection| Some(connection.socket.waker())) {
            waker.wake();
        }
    }

    pub fn close_all(&self, ending: Ending) {
        for ((), tag) in self.table.survey(|_| Some(())) {
            self.table.with(tag, |_| Err(ending));
        }
    }
}

impl Watcher for Service {
    fn ready(self: Rc<Self>, tag: u32, readiness: Readiness) {
        self.table.with(tag, |connection| {
            connection.socket.update(readiness);
            if connection.is_surplus {
                self.crowding.reconsider(connection);
            }
            self.scheduler.offer(connection, tag)
        });
        self.evictor.relieve();
    }

    fn origin(&self) -> Origin {
        self.table.origin
    }
}
