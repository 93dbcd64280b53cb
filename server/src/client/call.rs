//! One request's life, through its redirects and any retry: its deadline, and who takes its answer.

use super::Answer;

use super::plan::{Outgoing, Plan};
use crate::dispatch::ShutdownDelay;
use crate::http::Method;
use crate::input::coding::Coding;
use crate::message::BodyBuffer;
use crate::stream::{Reader, Writer, pipe};
use crate::time::Time;
use crate::{Error, ErrorKind, Resolver, Timer, gzip, set_immediate, set_timeout};
use bytes::Bytes;
use rondel_reactor::log;
use rondel_reactor::plumbing::SocketWaker;
use rondel_reactor::plumbing::cancel::{self, Cancel};
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

const BAD_GATEWAY: u16 = 502;

/// What finds a call its connection.
pub(super) trait Sender {
    fn send(self: Rc<Self>, call: Rc<Call>);
    /// Passes over idle connections, which may be as stale as the one that has just failed.
    fn send_afresh(self: Rc<Self>, call: Rc<Call>);
    /// How long it keeps a connection that is not in use.
    fn idle_timeout(&self) -> Duration;
}

pub(super) struct Call {
    pub sender: Rc<dyn Sender>,
    pub plan: RefCell<Plan>,
    consumer: RefCell<Consumer>,
    /// With when it was last started.
    deadline: Cell<Option<(Timer, Time)>>,
    has_stream: bool,
    /// The deadline has passed, and the socket gets one more try whatever poll has said.
    pub is_late: Cell<bool>,
    /// It has had to wait for a free connection.
    pub was_queued: Cell<bool>,
    /// One that only reads loses nothing at shutdown, and may be a long poll.
    delay: Cell<Option<ShutdownDelay>>,
    /// The connection that is serving it, which must close if it ends early.
    pub connection: Cell<Option<SocketWaker>>,
}

#[derive(Default)]
pub(super) enum Consumer {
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
    pub fn start(sender: Rc<dyn Sender>, plan: Plan, consumer: Consumer) -> Rc<Self> {
        let has_stream =
            matches!(consumer, Consumer::Head(_)) || matches!(plan.body, Outgoing::Stream(_));
        let delay = (!Method::of(&plan.method).is_safe()).then(ShutdownDelay::begin).into();
        let (plan, consumer) = (RefCell::new(plan), RefCell::new(consumer));
        let call = Rc::new(Self {
            sender,
            plan,
            consumer,
            deadline: Cell::new(None),
            has_stream,
            is_late: Cell::new(false),
            was_queued: Cell::new(false),
            delay,
            connection: Cell::new(None),
        });
        call.start_deadline();
        cancel::track(|| Rc::downgrade(&call) as Weak<dyn Cancel>);
        call.sender.clone().send(call.clone());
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
            matches!(&*self.consumer.borrow(), Consumer::Stream(writer) if writer.buffered() > 0);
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
        if let Some(connection) = self.connection.get() {
            connection.wake();
        }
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
        match &*self.consumer.borrow() {
            Consumer::Stream(writer) => writer.is_closed(),
            consumer => matches!(consumer, Consumer::Gone),
        }
    }

    pub fn is_streamed(&self) -> bool {
        matches!(*self.consumer.borrow(), Consumer::Head(_) | Consumer::Stream(_))
    }

    /// False while the answer's reader is behind.
    pub fn wants_more(&self) -> bool {
        !matches!(&*self.consumer.borrow(), Consumer::Stream(writer) if !writer.has_room())
    }

    pub fn take_head(&self, head: Answer<()>, coding: Coding) {
        let next = match self.consumer.take() {
            Consumer::Whole(resolver) => Consumer::Gathering(resolver, Box::new(head), coding),
            Consumer::Head(resolver) => {
                let (writer, reader) = pipe();
                let connection = self.connection.get();
                writer.on_close(move || {
                    if let Some(connection) = connection {
                        connection.wake();
                    }
                });
                let body = match coding {
                    Coding::Gzip => gzip::decompress_stream(reader, u64::MAX, BAD_GATEWAY),
                    _ => reader,
                };
                resolver.resolve(head.with_body(body));
                Consumer::Stream(writer)
            }
            other => other,
        };
        self.consumer.replace(next);
    }

    /// Takes what has come of the body, if it is wanted as a stream.
    pub fn pass_on(self: &Rc<Self>, body: &mut BodyBuffer) {
        let Consumer::Stream(writer) = &*self.consumer.borrow() else { return };

        if !writer.write(body.take())
            && let Some(connection) = self.connection.get()
        {
            let call = Rc::downgrade(self);
            writer.notify_when_ready(move || {
                if let Some(call) = call.upgrade() {
                    call.note_progress();
                }
                connection.wake();
            });
        }
    }

    /// The answer has come ahead of the end of the request. A stream ends now, and whatever its consumer
    /// does next, the request goes on.
    pub fn end_stream_early(&self) {
        if self.is_streamed()
            && let Consumer::Stream(writer) = self.consumer.replace(Consumer::Served)
        {
            writer.end();
        }
    }

    /// Ends a stream that would not end by itself. One that responds to a change, such as a POST,
    /// could not be asked for again, and goes on.
    pub fn end_endless_stream(&self) {
        if Method::of(&self.plan.borrow().method).is_safe() {
            self.wake_connection();
            self.finish(Bytes::new());
        }
    }

    pub fn abandon(&self, why: &'static str) {
        if !matches!(*self.consumer.borrow(), Consumer::Served) {
            self.fail(Error::of_kind(ErrorKind::Closed, why));
        }
    }

    pub fn finish(&self, body: Bytes) {
        match self.end() {
            Consumer::Gathering(resolver, head, Coding::Gzip) if !body.is_empty() => {
                let Plan { answer_limit, site, .. } = *self.plan.borrow();
                gzip::decompress(body, answer_limit).then(move |content| match content {
                    Ok(content) => resolver.resolve(head.with_body(content)),
                    Err(error) => resolver.settle(Err(head.fault(error).at(site))),
                });
            }
            Consumer::Gathering(resolver, head, _) => resolver.resolve(head.with_body(body)),
            Consumer::Stream(writer) => writer.end(),
            Consumer::Whole(_) | Consumer::Head(_) | Consumer::Served | Consumer::Gone => {}
        }
    }

    pub fn fail(&self, error: Error) {
        let plan = self.plan.borrow();
        let error = match error.kind() {
            ErrorKind::TimedOut | ErrorKind::Busy | ErrorKind::Closed | ErrorKind::Cancelled => {
                error
            }
            _ => error.into_status(BAD_GATEWAY),
        };
        let error = error.context(&plan).at(plan.site);
        drop(plan);
        self.wake_connection();
        match self.end() {
            Consumer::Whole(resolver) | Consumer::Gathering(resolver, ..) => {
                resolver.settle(Err(error))
            }
            Consumer::Head(resolver) => resolver.settle(Err(error)),
            Consumer::Stream(writer) => writer.fail(error),
            Consumer::Served => {
                log::warn(format_args!("a request was cut short after its answer: {error:?}"))
            }
            Consumer::Gone => {}
        }
    }

    fn end(&self) -> Consumer {
        if let Some((timer, _)) = self.deadline.take() {
            timer.clear();
        }
        self.connection.set(None);
        self.delay.set(None);
        self.consumer.take()
    }
}

impl Cancel for Call {
    fn cancel(&self) {
        self.fail(Error::of_kind(ErrorKind::Cancelled, "the request was cancelled"));
    }
}
