//! What becomes of a request's work when its client leaves, or its time is up.

use super::Exchange;
use rondel_reactor::plumbing::cancel::{self, Scope, Shielded};
use std::panic::Location;

#[derive(Default)]
pub(super) struct Departure {
    /// Otherwise FIN may be a half-close, and the response is still written.
    pub takes_fin_as_leaving: bool,
    /// Present if the route wants even work that has begun to be cancelled.
    scope: Option<Scope>,
    exemption: Exemption,
    /// The request changes something, so its handler runs although the client has left.
    is_still_wanted: bool,
}

/// The waiting pool jobs that were given to `delay_shutdown`.
enum Exemption {
    /// By the lines that submitted them.
    Jobs(Vec<&'static Location<'static>>),
    /// Some work was given that cannot be told from the request's other work.
    All,
}

impl Default for Exemption {
    fn default() -> Self {
        Self::Jobs(Vec::new())
    }
}

impl Exchange {
    pub fn cancel_on_disconnect(&self) {
        let departure = &mut self.extras().departure;
        departure.takes_fin_as_leaving = true;
        departure.scope = Some(Scope::open(self.id()));
    }

    pub fn takes_fin_as_leaving(&self) -> bool {
        self.has(|extras| extras.departure.takes_fin_as_leaving)
    }

    pub fn exempt(&self, work: Shielded) {
        let exemption = &mut self.extras().departure.exemption;
        match (work, &mut *exemption) {
            (Shielded::Job(site), Exemption::Jobs(sites)) if !sites.contains(&site) => {
                sites.push(site);
            }
            (Shielded::Unknown, _) => *exemption = Exemption::All,
            _ => {}
        }
    }

    /// Notes that the client of an unsafe request has left before its response.
    pub fn go_on_without_client(&self) {
        let departure = &mut self.extras().departure;
        departure.is_still_wanted = departure.scope.is_none();
    }

    /// Whether the rest of its middleware should run, although no response can be sent.
    pub fn is_still_wanted(&self) -> bool {
        self.has(|extras| extras.departure.is_still_wanted)
    }

    /// Drops the pool jobs that have not begun.
    pub fn cancel_waiting_jobs(&self) {
        let spared = match &self.extras().departure.exemption {
            Exemption::Jobs(sites) => sites.clone(),
            Exemption::All => return,
        };
        cancel::cancel_waiting_jobs(self.id(), &spared);
    }

    /// Drops all of the request's work, if its route asked for that.
    pub fn cancel_if_asked(&self) {
        let Some(scope) = self.extras().departure.scope.take() else { return };
        if matches!(self.extras().departure.exemption, Exemption::All) {
            return;
        }
        self.cancel_waiting_jobs();
        scope.cancel();
    }

    /// Lets the request's work go on, whatever happens to its client now.
    pub(super) fn stop_tracking_work(&self) {
        self.extras().departure.scope = None;
    }
}
