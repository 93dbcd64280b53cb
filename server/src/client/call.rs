//! One request's life, through its redirects and any retry: its deadline, and who takes its answer.

use super::Answer;

use super::plan::{Outgoing, Plan};
use super::pool::Pool;
use crate::codec::Method;
use crate::errand::Errand;
use crate::input::coding::Coding;
use crate::stream::{Reader, Writer, pipe};
use crate::time::Time;
use crate::{Error, ErrorKind, Resolver, Timer, gzip, set_immediate, set_timeout};
use rondel_reactor::log;
use rondel_reactor::plumbing::SocketWaker;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

const BAD_GATEWAY: u16 = 502;

pub(super) struct Call {
    pub pool: Rc<Pool>,
    pub plan: RefCell<Plan>,
    taker: RefCell<Taker>,
    /// With when it was last started.
    deadline: Cell<Option<(Timer, Time)>>,
    has_stream: bool,
    /// The deadline has passed, and the socket gets one more try whatever poll has said.
    pub is_late: Cell<bool>,
    /// It has had to wait for a free connection.
    pub was_queued: Cell<bool>,
    /// One that only reads loses nothing at shutdown, and may be a long poll.
    errand: Cell<Option<Errand>>,
    /// The connection that is serving it, which must close if it ends early.
    pub connection: Cell<Option<SocketWaker>>,
}

#[derive(Default)]
pub(super) enum Taker {
    Whole(Resolver<Answer>),
    Gathering(Resolver<Answer>, Box<Answer<()>>, Coding),
    Head(Resolver<Answer<Reader>>),
    Stream(Writer),
    /// It has had all of its stream, and the request's body is still being sent.
    Served,
    #[default]
    Gone,
}

impl Call {
    pub fn start(pool: Rc<Pool>, plan: Plan, taker: Taker) -> Rc<Self> {
        let has_stream =
            matches!(taker, Taker::Head(_)) || matches!(plan.body, Outgoing::Stream(_));
        let errand = (!Method::of(&plan.method).is_safe()).then(Errand::begin).into();
        let (plan, taker) = (RefCell::new(plan), RefCell::new(taker));
        let call = Rc::new(Self {
            pool,
            plan,
            taker,
            deadline: Cell::new(None),
            has_stream,
            is_late: Cell::new(false),
            was_queued: Cell::new(false),
            errand,
            connection: Cell::new(None),
        });
        call.start_deadline();
        call.pool.dispatch(call.clone());
        call
    }

    fn start_deadline(self: &Rc<Self>) {
        let (call, timeout) = (self.clone(), self.plan.borrow().timeout);
        let timer = set_timeout(timeout, move || {
            call.is_late.set(true);
            call.wake_connection();
            set_immediate(move || call.time_out(timeout));
        });
        self.deadline.set(Some((timer, Time::recent())));
    }

    fn time_out(self: Rc<Self>, timeout: Duration) {
        let is_reader_behind =
            matches!(&*self.taker.borrow(), Taker::Stream(writer) if writer.buffered() > 0);
        if (!self.is_late.take() || is_reader_behind) && !self.is_over() {
            self.start_deadline();
        } else {
            let queue =
                if self.was_queued.get() { ", with its wait for a free connection" } else { "" };
            self.fail(Error::of_kind(
                ErrorKind::TimedOut,
                format!("timed out after {timeout:?}{queue}"),
            ));
        }
    }

    fn wake_connection(&self) {
        self.connection.get().into_iter().for_each(SocketWaker::wake);
    }

    /// A stream may last as long as it likes, so long as it moves.
    pub fn note_progress(&self) {
        if self.has_stream
            && let Some((timer, _)) = self.deadline.get()
        {
            timer.refresh();
            self.deadline.set(Some((timer, Time::recent())));
            self.is_late.set(false);
        }
    }

    pub fn time_left(&self) -> Duration {
        let spent =
            self.deadline.get().map_or(Duration::MAX, |(_, started)| Time::recent().since(started));
        self.plan.borrow().timeout.saturating_sub(spent)
    }

    /// Whether nobody waits for it any more.
    pub fn is_over(&self) -> bool {
        match &*self.taker.borrow() {
            Taker::Stream(writer) => writer.is_closed(),
            taker => matches!(taker, Taker::Gone),
        }
    }

    pub fn is_streamed(&self) -> bool {
        matches!(*self.taker.borrow(), Taker::Head(_) | Taker::Stream(_))
    }

    /// False while the answer's reader is behind.
    pub fn wants_more(&self) -> bool {
        !matches!(&*self.taker.borrow(), Taker::Stream(writer) if !writer.has_room())
    }

    pub fn take_head(&self, head: Answer<()>, coding: Coding) {
        let next = match self.taker.take() {
            Taker::Whole(resolver) => Taker::Gathering(resolver, Box::new(head), coding),
            Taker::Head(resolver) => {
                let (writer, reader) = pipe();
                let connection = self.connection.get();
                writer.on_close(move || connection.into_iter().for_each(SocketWaker::wake));
                let body = match coding {
                    Coding::Gzip => gzip::decompress_stream(reader, u64::MAX, BAD_GATEWAY),
                    _ => reader,
                };
                resolver.resolve(head.with_body(body));
                Taker::Stream(writer)
            }
            other => other,
        };
        self.taker.replace(next);
    }

    /// Takes what has come of the body, if it is wanted as a stream.
    pub fn pass_on(self: &Rc<Self>, body: &mut Vec<u8>) {
        let Taker::Stream(writer) = &*self.taker.borrow() else { return };

        if !writer.write(std::mem::take(body))
            && let Some(connection) = self.connection.get()
        {
            let call = Rc::downgrade(self);
            writer.notify_when_ready(move || {
                call.upgrade().inspect(|call| call.note_progress());
                connection.wake();
            });
        }
    }

    /// The answer has come ahead of the end of the request. A stream ends now, and whatever its taker
    /// does next, the request goes on.
    pub fn end_stream_early(&self) {
        if self.is_streamed()
            && let Taker::Stream(writer) = self.taker.replace(Taker::Served)
        {
            writer.end();
        }
    }

    /// Ends a stream that would not end by itself. One that responds to a change, such as a POST,
    /// could not be asked for again, and goes on.
    pub fn end_endless_stream(&self) {
        if Method::of(&self.plan.borrow().method).is_safe() {
            self.wake_connection();
            self.finish(Vec::new());
        }
    }

    pub fn abandon(&self, why: &'static str) {
        if !matches!(*self.taker.borrow(), Taker::Served) {
            self.fail(Error::of_kind(ErrorKind::Closed, why));
        }
    }

    pub fn finish(&self, body: Vec<u8>) {
        match self.end() {
            Taker::Gathering(resolver, head, Coding::Gzip) if !body.is_empty() => {
                let Plan { answer_limit, site, .. } = *self.plan.borrow();
                gzip::decompress(body.into(), answer_limit).then(move |content| match content {
                    Ok(content) => resolver.resolve(head.with_body(content)),
                    Err(error) => resolver.settle(Err(head.fault(error).at(site))),
                });
            }
            Taker::Gathering(resolver, head, _) => resolver.resolve(head.with_body(body.into())),
            Taker::Stream(writer) => writer.end(),
            Taker::Whole(_) | Taker::Head(_) | Taker::Served | Taker::Gone => {}
        }
    }

    pub fn fail(&self, error: Error) {
        let plan = self.plan.borrow();
        let error = match error.kind() {
            ErrorKind::TimedOut | ErrorKind::Busy | ErrorKind::Closed => error,
            _ => error.into_status(BAD_GATEWAY),
        };
        let error = error.context(&plan).at(plan.site);
        drop(plan);
        self.wake_connection();
        match self.end() {
            Taker::Whole(resolver) | Taker::Gathering(resolver, ..) => resolver.settle(Err(error)),
            Taker::Head(resolver) => resolver.settle(Err(error)),
            Taker::Stream(writer) => writer.fail(error),
            Taker::Served => {
                log::warn(format_args!("a request was cut short after its answer: {error:?}"))
            }
            Taker::Gone => {}
        }
    }

    fn end(&self) -> Taker {
        self.deadline.take().into_iter().for_each(|(timer, _)| timer.clear());
        self.connection.set(None);
        self.errand.set(None);
        self.taker.take()
    }
}
