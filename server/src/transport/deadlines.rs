//! What a connection is waiting for, and what happens when it has waited too long.

use super::reading::Reading;
use super::session::{Link, Session};
use crate::Error;
use crate::metrics::{Ending, Limit};
use rondel_reactor::origin::{Context, Kind, Origin};

/// A connection has one deadline, for the wait that matters most.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WaitingFor {
    Handshake,
    Request,
    /// For a request, during shutdown.
    LastRequest,
    Head,
    Body,
    Handler,
    /// For a stream's writer, which may be quiet for as long as it likes.
    Stream,
    Reader,
    Close,
}

impl Session {
    /// The wait that follows this turn, and whether the turn starts it afresh.
    pub fn waiting(&self) -> (WaitingFor, bool) {
        let progress = self.progress;
        match &self.reading {
            _ if !self.output.is_empty()
                || self.sending.as_ref().is_some_and(|it| it.source.awaits_reader()) =>
            {
                (WaitingFor::Reader, progress.wrote)
            }
            Reading::Lingering => (WaitingFor::Close, false),
            Reading::Streaming(_) if self.wants_input() && !self.owes_continue => {
                (WaitingFor::Body, progress.read)
            }
            _ if self.sending.is_some() => (WaitingFor::Stream, false),
            _ if !self.queue.is_empty() => (WaitingFor::Handler, true),
            Reading::Buffering(_) | Reading::Streaming(_) => (WaitingFor::Body, progress.read),
            _ => (WaitingFor::Head, progress.began_request),
        }
    }

    /// Acts on a deadline that has passed, with no progress in the turn that followed it.
    #[cold]
    pub fn time_out(&mut self, waiting: WaitingFor, link: &Link) -> Result<(), Ending> {
        let too_slow =
            |part| Error::with_status(408, format!("the request's {part} took too long"));
        let (limit, result) = match waiting {
            WaitingFor::Stream => return Ok(()),
            WaitingFor::Handshake => (Limit::HandshakeTimeout, Err(Ending::HandshakeTimeout)),
            WaitingFor::Request => (Limit::IdleTimeout, Err(Ending::IdleTimeout)),
            WaitingFor::LastRequest => (Limit::ShutdownGrace, Err(Ending::Shutdown)),
            WaitingFor::Reader => (Limit::WriteTimeout, Err(Ending::WriteTimeout)),
            WaitingFor::Close => (Limit::LingerTimeout, Err(Ending::Finished)),
            WaitingFor::Head => {
                self.refuse(too_slow("head"), Ending::HeadTimeout, link);
                (Limit::HeadTimeout, Ok(()))
            }
            WaitingFor::Body => {
                self.refuse(too_slow("body"), Ending::BodyTimeout, link);
                (Limit::BodyTimeout, Ok(()))
            }
            WaitingFor::Handler => {
                self.give_up_on_handler();
                (Limit::HandlerTimeout, Ok(()))
            }
        };
        link.service.stats.limit_fired(limit);
        link.socket.waker().wake();
        result
    }

    fn give_up_on_handler(&mut self) {
        let Some(pending) = self.queue.front_mut() else { return };
        let (route, exchange) = (&pending.route, &pending.exchange);
        let context = Context { label: route.label, owner: exchange.id() };
        let error = Error::with_status(503, format!("no answer came within {:?}", route.timeout));
        exchange.extras().timed_out = true;
        exchange
            .fail(Origin { kind: Kind::Handler, site: route.site, context }, error.at(route.site));
        // The error handler gets a time of its own.
        pending.heard = crate::time::Time::recent();
    }
}
