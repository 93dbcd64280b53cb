//! How an error, a panic or a forgotten response becomes an answer.

use super::{Exchange, RequestId, Response, ResponseTrailers, Stage};
use crate::http::reason;

use crate::{Error, ErrorKind, Result};
use rondel_reactor::log;
use rondel_reactor::origin::{Context, Kind, Label, Origin};
use rondel_reactor::plumbing::route_errors;
use std::panic::Location;
use std::rc::Rc;

/// An error on its way to the client, as [`App::on_error`](crate::App::on_error) gets it.
#[derive(Debug)]
pub struct Failure {
    error: Error,
}

impl Failure {
    /// The error's own status if it has one from 400 to 599; 503 for a full queue; 504 for a
    /// timeout; otherwise 500.
    pub fn status(&self) -> u16 {
        status_of(&self.error)
    }

    /// What the client may be told: the error's message below 500, else only the status's name.
    pub fn message(&self) -> String {
        match self.status() {
            ..500 => self.error.to_string(),
            status => reason(status).into(),
        }
    }

    /// The error itself, which may hold internal detail.
    pub fn error(&self) -> &Error {
        &self.error
    }
}

fn status_of(error: &Error) -> u16 {
    match (error.status(), error.kind()) {
        (Some(status @ 400..600), _) => status,
        (_, ErrorKind::Busy) => 503,
        (_, ErrorKind::TimedOut) => 504,
        _ => 500,
    }
}

#[derive(Default)]
pub(super) struct FailureState {
    /// It waits here for the error handler.
    error: Option<Error>,
    count: u8,
    /// The callback that dropped the `Response`.
    pub dropped_in: Option<Origin>,
    /// The handler's own callbacks write the body, so that their errors concern it.
    pub is_live_stream: bool,
    pub is_cut: bool,
    pub is_timeout: bool,
}

type HandleError = dyn Fn(&Failure, Response) -> Result<()>;

pub(crate) struct ErrorHandler {
    pub site: &'static Location<'static>,
    pub run: Box<HandleError>,
}

/// Leads the errors of this loop's callbacks to the requests that they work for.
pub(crate) fn install_error_router() {
    route_errors(|origin, error| match Exchange::find(origin.context.owner) {
        Some(exchange) if exchange.id() == origin.context.owner & !Context::SHIELDED => {
            exchange.fail(origin, error);
        }
        // It comes from an attempt that has been disowned.
        Some(_) => {}
        None => log_late(origin, &error),
    });
}

pub(super) fn log_late(origin: Origin, error: &Error) {
    // Finding that the client has gone, or being cancelled because it has, is no fault.
    if !matches!(error.kind(), ErrorKind::Closed | ErrorKind::Cancelled) {
        log::error(format_args!("{origin} failed after its request was over: {error:?}"));
    }
}

impl Exchange {
    /// Answers with `error` if it is not too late, and logs it if it is the server's fault.
    #[cold]
    pub fn fail(&self, origin: Origin, error: Error) {
        let is_live_stream =
            self.has(|extras| extras.failure.is_live_stream && extras.closed.is_none());
        match self.stage.get() {
            Stage::Open | Stage::Dropped => {}
            Stage::Suspended => return,
            Stage::Answered if is_live_stream => {}
            Stage::Taken if is_live_stream => {
                self.cut();
                return log::failure(origin, &error);
            }
            Stage::Failed | Stage::Answered | Stage::Taken => return log_late(origin, &error),
        }
        // Refusals for lack of room come in floods, and are counted instead.
        if status_of(&error) >= 500 && error.kind() != ErrorKind::Busy {
            let id = self.value::<RequestId>().map(|id| format!(" (request {id})"));
            log::error(format_args!("{origin} failed{}: {error:?}", id.unwrap_or_default()));
        }
        self.refuse(error);
    }

    pub fn time_out(&self, origin: Origin, error: Error) {
        self.extras().failure.is_timeout = true;
        self.reopen();
        self.fail(origin, error);
    }

    /// Replaces whatever answer there is with the one for `error`.
    pub fn refuse(&self, error: Error) {
        let failure = &mut self.extras().failure;
        failure.error = Some(error);
        failure.is_live_stream = false;
        self.ticket.update(|ticket| ticket.wrapping_add(1));
        self.stage.set(Stage::Failed);
        self.wake();
    }

    /// Whether the answer is ready to be written. This runs the error handler and send hooks.
    #[inline]
    pub fn is_ready(self: &Rc<Self>, label: Label, handler: Option<&ErrorHandler>) -> bool {
        match self.stage.get() {
            Stage::Open => false,
            Stage::Answered if !self.has_extras() => true,
            _ => self.make_ready(Context { label, owner: self.id() }, handler),
        }
    }

    #[inline(never)]
    fn make_ready(self: &Rc<Self>, context: Context, handler: Option<&ErrorHandler>) -> bool {
        loop {
            match self.stage.get() {
                Stage::Open | Stage::Suspended | Stage::Taken => return false,
                Stage::Dropped => {
                    let origin = self.extras().failure.dropped_in.unwrap_or(Origin::current());
                    let error = Error::new("the response was dropped without an answer");
                    self.fail(Origin { context, ..origin }, error.at(origin.site));
                }
                Stage::Failed => self.answer_error(context, handler),
                Stage::Answered => {
                    let Some((origin, hook)) = self.extras().hooks.on_send.pop() else {
                        return true;
                    };
                    // While it is open, the hook's own error can still replace the answer.
                    self.stage.set(Stage::Open);
                    Origin { context, ..origin }.call(|| {
                        hook(&mut self.reply.borrow_mut())?;
                        self.stage.set(Stage::Answered);
                        Ok(())
                    });
                }
            }
        }
    }

    fn answer_error(self: &Rc<Self>, context: Context, handler: Option<&ErrorHandler>) {
        let mut extras = self.extras();
        let failure = Failure {
            error: extras.failure.error.take().expect("a failed exchange has its error"),
        };
        extras.failure.count = extras.failure.count.saturating_add(1);
        // An error handler that has failed gets no second try.
        let handler = if extras.failure.count == 1 { handler } else { None };
        drop(extras);

        self.take::<ResponseTrailers>();
        self.reply.borrow_mut().reset_for_error(failure.status());
        if failure.error.kind() == ErrorKind::Busy {
            self.reply.borrow_mut().set_header("retry-after", "1").expect("the field is valid");
        }
        self.stage.set(Stage::Open);
        let response = Response::new(self.clone());
        match handler {
            Some(ErrorHandler { site, run }) => {
                Origin { kind: Kind::Handler, site, context }.call(|| run(&failure, response));
            }
            None => response.send(failure.message()),
        }
    }
}
