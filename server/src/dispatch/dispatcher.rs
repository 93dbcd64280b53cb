//! Beginning a request: what all of one server's requests share.

use super::held::HeldRequest;
use super::overload::GiveUps;
use super::{Admission, Carrier, Inflight, RequestBody};
use crate::http::{BodyLength, Method, Refusal, RequestHead};
use crate::limits::Limits;
use crate::message::{ErrorHandler, Exchange, Lent, MayUpgrade, Params, RouteInfo, UnreadBody};
use crate::routing::{Endpoint, OwnStep, Routed, Table};
use crate::stats::{Limit, LoopStats};
use crate::{Error, ErrorKind, Request};
use bytes::Bytes;
use std::borrow::Cow;
use std::cell::Cell;
use std::hint::cold_path;
use std::rc::Rc;
use std::sync::Arc;

/// A body up to this size is still buffered while memory is short.
const SMALL_BODY: u64 = 8 << 10;

pub(crate) struct Dispatcher {
    table: Table,
    /// The first step for a request whose body may not be the content itself.
    prepare_body: OwnStep,
    pub(super) error_handler: Option<ErrorHandler>,
    pub limits: Limits,
    pub stats: Arc<LoopStats>,
    pub is_closing: Cell<bool>,
    pub(super) pool_give_ups: GiveUps,
    pub loop_give_ups: GiveUps,
}

/// A request that has begun.
pub(crate) enum Begun {
    /// All of it was there, and its handler has been called.
    Complete(Inflight),
    Receiving(Inflight, Box<RequestBody>),
    /// It will get an error, and its body is not wanted.
    Refused(Inflight),
}

impl Dispatcher {
    pub fn new(
        table: Table,
        prepare_body: OwnStep,
        error_handler: Option<ErrorHandler>,
        limits: Limits,
    ) -> Self {
        Self {
            table,
            prepare_body,
            error_handler,
            limits,
            stats: LoopStats::current(),
            is_closing: Cell::new(false),
            pool_give_ups: GiveUps::default(),
            loop_give_ups: GiveUps::default(),
        }
    }

    /// Routes a request, and runs what can be run now. `body` is its body, if all of that came with
    /// the head. `spare` is an exchange that [`Inflight::finish`] gave back.
    #[inline(always)]
    pub fn begin(
        &self,
        head: &RequestHead,
        body: Option<&[u8]>,
        carrier: &Carrier,
        spare: Option<Rc<Exchange>>,
    ) -> Begun {
        let mut params = Params::new();
        if !head.qualifies_body
            && head.method != Method::Options
            && let Some(endpoint) = self.table.find(head, &mut params)
        {
            return self.run(head, body, endpoint, &params, carrier, spare);
        }
        cold_path();
        self.begin_unusual(head, body, carrier, spare)
    }

    #[inline(never)]
    fn begin_unusual(
        &self,
        head: &RequestHead,
        body: Option<&[u8]>,
        carrier: &Carrier,
        spare: Option<Rc<Exchange>>,
    ) -> Begun {
        let Routed { endpoint, path, params } = self.table.route(head);
        let mut head = *head;
        let normal_target;
        if let Cow::Owned(path) = path {
            normal_target = head.target.with_path(head.target_text, &path);
            head.target = normal_target.0;
            head.target_text = &normal_target.1;
        }
        self.run(&head, body, &endpoint, &params, carrier, spare)
    }

    #[inline(always)]
    fn run(
        &self,
        head: &RequestHead,
        body: Option<&[u8]>,
        endpoint: &Rc<Endpoint>,
        params: &Params,
        carrier: &Carrier,
        spare: Option<Rc<Exchange>>,
    ) -> Begun {
        let route = &endpoint.route;
        let inflight = Inflight::new(route, head.method, spare, &self.stats);
        let exchange = &inflight.exchange;
        let lent = Lent { head, params, body: &[], peer: &carrier.peer, route, exchange };
        if head.is_conditional
            | head.may_upgrade
            | route.cancels_on_disconnect
            | carrier.peer.has_tls
            | !route.trusted_proxies.is_empty()
        {
            keep_for_later(lent, carrier);
        }
        // The usual body, none or a small one, is already here and is lent as it lies.
        if let Some(body) = body
            && body.len() as u64 <= route.body_limit
            && !(route.streams_body | head.qualifies_body)
            && carrier.admission == Admission::All
        {
            endpoint.run(&Request::new(Lent { body, ..lent }));
            return Begun::Complete(inflight);
        }
        cold_path();
        match self.run_with_care(lent, body, endpoint, carrier) {
            Start::Complete => Begun::Complete(inflight),
            Start::Receiving(body) => Begun::Receiving(inflight, body),
            Start::Refused => Begun::Refused(inflight),
        }
    }

    #[inline(never)]
    fn run_with_care(
        &self,
        lent: Lent,
        body: Option<&[u8]>,
        endpoint: &Rc<Endpoint>,
        carrier: &Carrier,
    ) -> Start {
        let Lent { head, route, exchange, .. } = lent;
        let request = Request::new(lent);
        let first_step = head.qualifies_body.then_some(self.prepare_body);
        exchange.wake_with(carrier.waker);
        if let Some((limit, error)) = self.refusal(head, route, carrier.admission) {
            self.stats.limit_fired(limit);
            if limit == Limit::Overload {
                // Middleware may be what is slow, and nobody will read its headers.
                exchange.refuse(error);
            } else {
                HeldRequest::new(&request, endpoint, None).refuse(error);
            }
            return Start::Refused;
        }
        if route.streams_body && head.body == BodyLength::Known(0) {
            exchange.hold(UnreadBody(Bytes::new().into()));
            HeldRequest::run_now(&request, endpoint, first_step);
            return Start::Complete;
        }
        if route.streams_body {
            let body = RequestBody::streamed(head, &request, carrier.waker);
            HeldRequest::run_now(&request, endpoint, first_step);
            return Start::Receiving(body);
        }
        if let Some(body) = body {
            HeldRequest::run_now(&Request::new(Lent { body, ..lent }), endpoint, first_step);
            return Start::Complete;
        }
        let held = HeldRequest::new(&request, endpoint, first_step);
        Start::Receiving(RequestBody::buffered(head, &request, held))
    }

    /// Why a request cannot run, if it cannot.
    fn refusal(
        &self,
        head: &RequestHead,
        route: &RouteInfo,
        admission: Admission,
    ) -> Option<(Limit, Error)> {
        if matches!(head.body, BodyLength::Known(length) if length > route.body_limit) {
            let refusal = Refusal::BodyTooLarge(route.body_limit);
            return Some((Limit::BodySize, Error::with_status(refusal.status(), refusal)));
        }
        let is_small = route.streams_body || matches!(head.body, BodyLength::Known(..=SMALL_BODY));
        let (limit, why) = match admission {
            _ if route.is_essential => return None,
            Admission::All => return None,
            Admission::Small if is_small => return None,
            Admission::Small | Admission::NoMemory => (Limit::BufferedBytes, "out of memory"),
            Admission::NoRoom => (Limit::Connections, "too many connections"),
            Admission::Unsafe if head.method.is_safe() => (Limit::Overload, "overloaded"),
            Admission::Unsafe => return None,
        };
        Some((limit, Error::of_kind(ErrorKind::Busy, why)))
    }

    /// Begins the response to a request whose head cannot be read, and which so has no route.
    pub fn refuse_unreadable(&self, error: Error, carrier: &Carrier) -> Inflight {
        let inflight =
            Inflight::new(&self.table.unmatched().route, Method::Other, None, &self.stats);
        inflight.exchange.wake_with(carrier.waker);
        inflight.exchange.refuse(error);
        inflight
    }

    /// Counts the limit that a refusal is for, if it is for one, and gives its error.
    pub fn count_refusal(&self, refusal: Refusal) -> Error {
        match refusal {
            Refusal::TargetTooLong | Refusal::HeadTooLarge => {
                self.stats.limit_fired(Limit::HeadSize)
            }
            Refusal::TooManyFields => self.stats.limit_fired(Limit::HeadFields),
            Refusal::BodyTooLarge(_) => self.stats.limit_fired(Limit::BodySize),
            Refusal::Malformed(_) | Refusal::Unsupported(..) => {}
        }
        Error::with_status(refusal.status(), refusal)
    }
}

enum Start {
    Complete,
    Receiving(Box<RequestBody>),
    Refused,
}

/// Gives the exchange what a callback may need once the request and its connection are out of reach.
#[inline(never)]
#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
fn keep_for_later(lent: Lent, carrier: &Carrier) {
    let Lent { head, route, exchange, .. } = lent;
    if head.may_upgrade {
        exchange.hold(MayUpgrade);
    }
    if route.cancels_on_disconnect {
        exchange.cancel_on_disconnect();
    }
    #[cfg(feature = "files")]
    if head.is_conditional {
        crate::message::Conditions::keep(head, exchange);
    }
    #[cfg(feature = "tls")]
    if let Some(certificate) = &carrier.certificate {
        exchange.attach(crate::message::ClientCertificate::clone(certificate));
    }
    #[cfg(feature = "cookies")]
    Request::new(lent).note_scheme();
}
