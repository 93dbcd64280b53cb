//! Which connections wait for their turn, when not all can have one at once.
//!
//! Usually each is served as poll reports it. But TLS handshakes are costly, so they get a share of
//! each iteration, in their order. And while clients are giving up on an overloaded loop, new requests
//! wait on a stack, so that the newest are served while their clients are still there.

use super::connection::{Connection, LAGGING, Phase};
use super::table::Table;
use crate::stats::{Ending, Limit};
use crate::time::Time;
use crate::{health, set_immediate};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

const HANDSHAKE_TIME: Duration = Duration::from_millis(2);
/// How long the stack is served before the loop looks for newer requests.
const STACK_TIME: Duration = Duration::from_millis(20);
/// A gap of this length between two connections' turns may have been a slow handler.
const SLOW_TURN: Duration = Duration::from_millis(1);

pub(super) struct Scheduler {
    table: Rc<Table>,
    handshakes: RefCell<VecDeque<u32>>,
    /// How many handshakes this iteration has had, and how long they took.
    handshakes_done: Cell<(u32, Duration)>,
    stack: RefCell<VecDeque<u32>>,
    is_due: Cell<bool>,
    last_turn: Cell<Time>,
}

impl Scheduler {
    pub fn new(table: Rc<Table>) -> Rc<Self> {
        Rc::new(Self {
            table,
            handshakes: RefCell::default(),
            handshakes_done: Cell::default(),
            stack: RefCell::default(),
            is_due: Cell::new(false),
            last_turn: Cell::default(),
        })
    }

    /// Gives a connection that has news its turn, now or later.
    #[inline]
    pub fn offer(self: &Rc<Self>, connection: &mut Connection, tag: u32) -> Result<(), Ending> {
        let now = Time::recent();
        let follows_slow_turn = now >= self.last_turn.replace(now) + SLOW_TURN;
        if connection.phase == Phase::Handshake {
            return self.offer_handshake(connection, tag, now);
        }
        // What poll said of this client may be seconds old by now.
        if follows_slow_turn && connection.phase == Phase::Idle && health::lag() > LAGGING {
            connection.socket.refresh_peer_state();
        }
        if self.is_overloaded(now) && self.put_on_stack(connection, tag, now) {
            return Ok(());
        }
        self.table.serve(connection)
    }

    #[inline]
    fn is_overloaded(&self, now: Time) -> bool {
        self.table.context.dispatcher.loop_give_ups.show_overload(now)
    }

    /// Returns whether the connection is to wait. One whose request will be refused need not.
    #[cold]
    fn put_on_stack(self: &Rc<Self>, connection: &mut Connection, tag: u32, now: Time) -> bool {
        let socket = &connection.socket;
        let has_request = connection.phase == Phase::Idle && socket.is_readable();
        let has_left = socket.peer_finished() || socket.has_failed();
        if !has_request || has_left || connection.is_surplus || connection.deadline <= now {
            return false;
        }
        if !connection.is_queued {
            connection.is_queued = true;
            self.stack.borrow_mut().push_back(tag);
            self.run_soon();
        }
        true
    }

    #[cold]
    fn offer_handshake(
        self: &Rc<Self>,
        connection: &mut Connection,
        tag: u32,
        now: Time,
    ) -> Result<(), Ending> {
        let stats = &self.table.context.dispatcher.stats;
        if connection.is_queued {
            if connection.deadline <= now {
                stats.limit_fired(Limit::HandshakeTimeout);
                return Err(Ending::HandshakeTimeout);
            }
            return Ok(());
        }
        if !connection.socket.is_readable() {
            return self.table.serve(connection);
        }
        self.run_soon();
        let is_first = self.handshakes.borrow().is_empty();
        if is_first && self.has_time_for_handshake() {
            return self.shake_hands(connection);
        }
        if is_first {
            stats.limit_fired(Limit::HandshakesPerTurn);
        }
        connection.is_queued = true;
        self.handshakes.borrow_mut().push_back(tag);
        Ok(())
    }

    fn has_time_for_handshake(&self) -> bool {
        let (count, time) = self.handshakes_done.get();
        count < self.table.context.dispatcher.limits.handshakes_per_turn && time < HANDSHAKE_TIME
    }

    fn shake_hands(&self, connection: &mut Connection) -> Result<(), Ending> {
        let began = Time::now();
        let served = self.table.serve(connection);
        self.handshakes_done.update(|(count, time)| (count + 1, time + Time::now().since(began)));
        served
    }

    fn run_soon(self: &Rc<Self>) {
        if !self.is_due.replace(true) {
            let this = self.clone();
            set_immediate(move || this.run());
        }
    }

    fn run(self: Rc<Self>) {
        self.is_due.set(false);
        // This comes first, so that a panic below cannot leave the queues unattended.
        if !self.handshakes.borrow().is_empty() || !self.stack.borrow().is_empty() {
            self.run_soon();
        }
        while self.has_time_for_handshake()
            && let Some(tag) = self.next_handshake()
        {
            self.if_still_queued(tag, |connection| self.shake_hands(connection));
        }
        self.handshakes_done.take();

        let until = Time::now() + STACK_TIME;
        while Time::now() < until
            && let Some(tag) = self.next_request()
        {
            self.if_still_queued(tag, |connection| self.table.serve(connection));
        }
        self.forget_those_that_left();
    }

    fn next_handshake(&self) -> Option<u32> {
        self.handshakes.borrow_mut().pop_front()
    }

    /// Once clients have stopped giving up, those that remain are served in their order.
    fn next_request(&self) -> Option<u32> {
        let mut stack = self.stack.borrow_mut();
        if self.is_overloaded(Time::recent()) { stack.pop_back() } else { stack.pop_front() }
    }

    fn if_still_queued(&self, tag: u32, serve: impl FnOnce(&mut Connection) -> Result<(), Ending>) {
        self.table
            .with(tag, |connection| if connection.is_queued { serve(connection) } else { Ok(()) });
    }

    /// The bottom of the stack is never reached while the overload lasts, and the tags there are used
    /// again for newcomers. Only the newest entry of each tag is kept, which bounds the stack.
    fn forget_those_that_left(&self) {
        let mut stack = self.stack.borrow_mut();
        if stack.len() > 2 * self.table.len() {
            let mut seen = std::collections::HashSet::new();
            let newest_first =
                Vec::from_iter(stack.drain(..).rev().filter(|&tag| seen.insert(tag)));
            stack.extend(newest_first.into_iter().rev());
        }
    }
}
