//! A request that waits for its buffered body.
//!
//! If the body is large, or the client is waiting for `100 Continue`, the middleware runs first, so
//! that a guard can refuse before the body is taken. Middleware that reads the body cannot run then.
//! It shows itself by trying: that attempt is ignored, and the step runs again once the body is there.
//! The route remembers this, so it happens once.

use crate::message::{AwaitedBody, Stage};
use crate::routing::{Endpoint, OwnStep};
use crate::{Error, Request, Response};
use bytes::Bytes;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub(super) struct HeldRequest {
    request: Request<'static>,
    endpoint: Rc<Endpoint>,
    /// A step of the server's own, which runs as soon as the body has come.
    first_step: Option<OwnStep>,
    early: Option<Early>,
}

/// Middleware that has been started ahead of the body.
struct Early {
    /// The index of the step that is to get the body.
    position: Rc<Cell<usize>>,
    body: Rc<AwaitedBody>,
}

impl HeldRequest {
    pub fn new(request: &Request, endpoint: &Rc<Endpoint>, first_step: Option<OwnStep>) -> Self {
        Self { request: request.to_owned(), endpoint: endpoint.clone(), first_step, early: None }
    }

    pub fn run_now(request: &Request, endpoint: &Rc<Endpoint>, first_step: Option<OwnStep>) {
        match first_step {
            Some(step) => Rc::new(endpoint.after(step)).run(request),
            None => endpoint.run(request),
        }
    }

    /// Runs the middleware, and stops short of the handler.
    pub fn run_middleware(&mut self) {
        let handler_index = self.endpoint.middleware_count();
        let reads_body = self.endpoint.route.middleware_reads_body.clone();
        if handler_index == 0 || reads_body.get() {
            return;
        }
        let exchange = self.request.exchange().clone();
        let cancels = self.endpoint.route.cancels_on_disconnect;
        let has_read = Cell::new(false);
        let body = Rc::new(AwaitedBody::new(move || {
            // A close callback may ask for a body that never came. That says nothing of the middleware.
            if exchange.is_unanswered() && !has_read.replace(true) {
                reads_body.set(true);
                exchange.suspend();
                exchange.disown_callbacks();
                if cancels {
                    // Work is tracked by the id, which has just changed.
                    exchange.cancel_on_disconnect();
                }
            }
        }));
        let position = Rc::new(Cell::new(0));
        let reached = position.clone();
        let wait_for_body = move |request: &Request, _: Response| {
            reached.set(handler_index);
            request.exchange().suspend();
            Ok(())
        };
        let endpoint = self.endpoint.tracking(&position).with_handler(wait_for_body);
        Rc::new(endpoint).run(&self.request.with_awaited_body(body.clone()));
        self.early = Some(Early { position, body });
    }

    /// False while middleware has yet to decide, and once it has refused.
    pub fn wants_body(&self) -> bool {
        self.early.is_none() || self.request.exchange().stage.get() == Stage::Suspended
    }

    /// The body will never come, so no more of the middleware may run.
    pub fn abandon(self) {
        let exchange = self.request.exchange();
        if exchange.is_unanswered() {
            exchange.suspend();
        }
    }

    /// Runs all that has not run.
    pub fn resume(self, body: Bytes) {
        let mut endpoint = self.endpoint;
        if let Some(early) = self.early {
            early.body.fill(body.clone());
            self.request.exchange().reopen();
            endpoint = Rc::new(endpoint.starting_at(early.position.get()));
        }
        if self.request.exchange().stage.get() == Stage::Open {
            Self::run_now(&self.request.with_body(body), &endpoint, self.first_step);
        }
    }

    /// Passes the request through its middleware, with `error` in place of the handler. The response
    /// then has CORS headers, an id and a log line like any other.
    pub fn refuse(self, error: Error) {
        let exchange = self.request.exchange().clone();
        if self.early.is_some() {
            if exchange.is_unanswered() {
                exchange.refuse(error);
            }
            return;
        }
        let error = RefCell::new(Some(error));
        let refuse = Rc::new(move || {
            if exchange.is_unanswered()
                && let Some(error) = error.take()
            {
                exchange.refuse(error);
            }
        });
        // Middleware that reads the body must not answer as though it were empty.
        let on_read = refuse.clone();
        let body = Rc::new(AwaitedBody::new(move || on_read()));
        let endpoint = self.endpoint.with_handler(move |_, _| {
            refuse();
            Ok(())
        });
        Rc::new(endpoint).run(&self.request.with_awaited_body(body));
    }
}
