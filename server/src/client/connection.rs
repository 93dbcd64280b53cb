//! One connection to an upstream, from request to request.

use super::call::Call;
use super::round_trip::{End, RoundTrip};
use crate::time::Time;
use crate::transport::{Arrival, Wire};
use crate::{Result, Timer, set_timeout};
use rondel_reactor::origin::{Kind, Origin};
use rondel_reactor::plumbing::{Readiness, Socket, Watcher, WriteQueue};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

/// After this long unused, a connection may have been closed without the loop having heard yet.
const SUSPECT_AFTER: Duration = Duration::from_millis(50);

/// A connection's place within its origin's limit, which it gives up on drop.
pub(super) trait Place {
    /// Lets another connection have the place. A stream may stay open for hours, and a few hundred of
    /// them must not keep every other request waiting.
    fn vacate(&mut self);
    /// Takes a place again if it was vacated, and returns whether the connection now has one.
    fn retake(&mut self) -> bool;
    /// The request that has waited longest for a connection to this origin.
    fn next_waiting(&self) -> Option<Rc<Call>>;
    /// Keeps `connection` for a later request, and returns whether there was room.
    fn park(&self, connection: &Rc<Connection>) -> bool;
    fn unpark(&self, connection: &Connection);
}

pub(super) struct Connection {
    /// It serves many requests, and so inherits no context.
    origin: Origin,
    open: RefCell<Option<Open>>,
}

struct Open {
    socket: Socket,
    output: WriteQueue,
    place: Box<dyn Place>,
    trip: Option<RoundTrip>,
    /// Since when it has been unused, and the timer that will close it.
    idle: Option<(Time, Timer)>,
    is_reused: bool,
}

impl Connection {
    pub fn new(mut socket: Socket, place: Box<dyn Place>) -> Result<Rc<Self>> {
        let connection =
            Rc::new(Self { origin: Origin::detached(Kind::Io), open: RefCell::default() });
        socket.hand_to(connection.clone(), 0)?;
        socket.assume_ready();
        let output = WriteQueue::default();
        connection.open.replace(Some(Open {
            socket,
            output,
            place,
            trip: None,
            idle: None,
            is_reused: false,
        }));
        Ok(connection)
    }

    /// Closes an idle connection that turns out to be dead.
    pub fn is_fit(&self) -> bool {
        let is_fit = self.open.borrow_mut().as_mut().is_some_and(|open| {
            let is_suspect =
                open.idle.is_some_and(|(since, _)| Time::now().since(since) > SUSPECT_AFTER);
            if is_suspect {
                open.socket.assume_ready();
            }
            open.is_quiet()
        });
        if !is_fit {
            self.close();
        }
        is_fit
    }

    /// Writes the request now. All else waits for the connection's turn.
    pub fn begin(&self, call: Rc<Call>) {
        if let Some(open) = &mut *self.open.borrow_mut() {
            open.begin(call);
        }
    }

    pub fn close(&self) {
        if let Some(open) = self.open.take() {
            if let Some((_, timer)) = open.idle {
                timer.clear();
            }
            open.place.unpark(self);
        }
    }

    /// Gives the connection to the next request, or keeps it for at most `patience`.
    fn release(self: &Rc<Self>, open: &mut Open, patience: Duration) -> bool {
        open.is_reused = true;
        if !open.place.retake() {
            return false;
        } else if let Some(call) = open.place.next_waiting() {
            open.begin(call);
        } else if !patience.is_zero() && open.place.park(self) {
            let connection = self.clone();
            open.idle =
                Some((Time::recent(), set_timeout(patience, move || connection.close()).unref()));
            open.socket.hold_loop(false);
            if open.output.tail().capacity() > 16 << 10 {
                open.output = WriteQueue::default();
            }
        } else {
            return false;
        }
        true
    }
}

impl Open {
    fn begin(&mut self, call: Rc<Call>) {
        if let Some((_, timer)) = self.idle.take() {
            timer.clear();
            self.socket.hold_loop(true);
        }
        // One that was given up meanwhile must not be sent.
        if call.is_over() {
            return self.socket.waker().wake();
        }
        call.connection.set(Some(self.socket.waker()));
        let trip = self.trip.insert(RoundTrip::new(call, &mut self.output, self.is_reused));
        trip.send(&mut Wire::new(&mut self.socket), &mut self.output);
    }

    /// Between requests, whatever comes is the end.
    fn is_quiet(&mut self) -> bool {
        !self.socket.is_readable()
            || matches!(Wire::new(&mut self.socket).discard(), Arrival::Nothing)
    }
}

impl Watcher for Connection {
    fn ready(self: Rc<Self>, _: u32, readiness: Readiness) {
        let mut guard = self.open.borrow_mut();
        let Some(open) = guard.as_mut() else { return };
        open.socket.update(readiness);
        let Some(trip) = &mut open.trip else {
            let stays = open.idle.is_some() && open.is_quiet();
            drop(guard);
            if !stays {
                self.close();
            }
            return;
        };
        if trip.is_late() {
            open.socket.assume_ready();
        }
        let Some(end) = trip.serve(&mut Wire::new(&mut open.socket), &mut open.output) else {
            if trip.is_open_stream() {
                open.place.vacate();
            }
            return;
        };

        let trip = open.trip.take().expect("it has just been served");
        let keep_for = if let End::Answered { keep_for, .. } = end { keep_for } else { None };
        let stays =
            keep_for.is_some_and(|patience| open.is_quiet() && self.release(open, patience));
        drop(guard);
        if !stays {
            self.close();
        }
        trip.conclude(end);
    }

    fn origin(&self) -> Origin {
        self.origin
    }
}
