//! One request's life, through its redirects and any retry: its deadline, and who takes its answer.

use super::Answer;

use super::plan::Plan;
use super::pool::Pool;
use crate::net::SocketWaker;
use crate::stream::{Reader, Writer, pipe};
use crate::{Error, ErrorKind, Resolver, Timer, set_timeout};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub(super) struct Call {
    pub pool: Rc<Pool>,
    pub plan: RefCell<Plan>,
    taker: RefCell<Taker>,
    deadline: Cell<Option<Timer>>,
    /// The connection that is serving it, which must close if it ends early.
    pub connection: Cell<Option<SocketWaker>>,
}

#[derive(Default)]
pub(super) enum Taker {
    Whole(Resolver<Answer>),
    Gathering(Resolver<Answer>, Box<Answer<()>>),
    Head(Resolver<Answer<Reader>>),
    Stream(Writer),
    #[default]
    Gone,
}

impl Call {
    pub fn start(pool: Rc<Pool>, plan: Plan, taker: Taker) -> Rc<Self> {
        let (plan, taker) = (RefCell::new(plan), RefCell::new(taker));
        let call = Rc::new(Self {
            pool,
            plan,
            taker,
            deadline: Cell::new(None),
            connection: Cell::new(None),
        });
        call.start_deadline();
        call.pool.dispatch(call.clone());
        call
    }

    fn start_deadline(self: &Rc<Self>) {
        let (call, timeout) = (self.clone(), self.plan.borrow().timeout);
        let late = move || match call.wants_more() {
            true => call
                .fail(Error::of_kind(ErrorKind::TimedOut, format!("timed out after {timeout:?}"))),
            false => call.start_deadline(),
        };
        self.deadline.set(Some(set_timeout(timeout, late)));
    }

    pub fn extend_deadline(&self) {
        self.deadline.get().map(Timer::refresh);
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

    pub fn take_head(&self, head: Answer<()>) {
        let next = match self.taker.take() {
            Taker::Whole(resolver) => Taker::Gathering(resolver, Box::new(head)),
            Taker::Head(resolver) => {
                let (writer, reader) = pipe();
                let connection = self.connection.get();
                writer.on_close(move || connection.into_iter().for_each(SocketWaker::wake));
                resolver.resolve(head.with_body(reader));
                Taker::Stream(writer)
            }
            other => other,
        };
        self.taker.replace(next);
    }

    /// Takes what has come of the body, if it is wanted as a stream.
    pub fn pass_on(&self, body: &mut Vec<u8>) {
        let Taker::Stream(writer) = &*self.taker.borrow() else { return };
        self.extend_deadline();
        if !writer.write(std::mem::take(body))
            && let Some(connection) = self.connection.get()
        {
            let deadline = self.deadline.get();
            writer.notify_when_ready(move || {
                deadline.map(Timer::refresh);
                connection.wake();
            });
        }
    }

    pub fn finish(&self, body: Vec<u8>) {
        match self.end() {
            Taker::Gathering(resolver, head) => resolver.resolve(head.with_body(body.into())),
            Taker::Stream(writer) => writer.end(),
            Taker::Whole(_) | Taker::Head(_) | Taker::Gone => {}
        }
    }

    pub fn fail(&self, error: Error) {
        let plan = self.plan.borrow();
        let error = match error.kind() {
            ErrorKind::TimedOut | ErrorKind::Busy | ErrorKind::Closed => error,
            _ => error.into_status(502),
        };
        let error = error.context(&plan).at(plan.site);
        drop(plan);
        self.connection.get().into_iter().for_each(SocketWaker::wake);
        match self.end() {
            Taker::Whole(resolver) | Taker::Gathering(resolver, _) => resolver.settle(Err(error)),
            Taker::Head(resolver) => resolver.settle(Err(error)),
            Taker::Stream(writer) => writer.fail(error),
            Taker::Gone => {}
        }
    }

    fn end(&self) -> Taker {
        self.deadline.take().into_iter().for_each(Timer::clear);
        self.connection.set(None);
        self.taker.take()
    }
}
