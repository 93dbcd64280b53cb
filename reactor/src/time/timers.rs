//! The timers phase.

use super::alarms::Alarms;
use super::{Time, nanos};
use crate::callback::panics::drop_contained;
use crate::callback::thunk::Thunk;
use crate::event_loop::Loop;
use crate::event_loop::threads::require_loop;
use crate::origin::{Kind, Origin};
use crate::{Outcome, Promise, Result};
use slotmap::SlotMap;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::time::Duration;

slotmap::new_key_type! { struct TimerKey; }

enum Action {
    Once(Thunk),
    Repeat(Box<dyn FnMut(Timer) -> Result<()>>),
}

struct Entry {
    origin: Origin,
    /// Absent while it runs.
    action: Option<Action>,
    delay: u64,
    /// The serial number of the one alarm that counts for this timer.
    serial: u64,
    holds_loop: bool,
}

/// Ordered by deadline, then by start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Alarm {
    deadline: Time,
    serial: u64,
    key: TimerKey,
}

#[derive(Default)]
pub(crate) struct Timers(RefCell<Table>);

#[derive(Default)]
struct Table {
    entries: SlotMap<TimerKey, Entry>,
    /// Clearing and refreshing leave stale alarms here, which makes both constant-time.
    alarms: Alarms<Alarm>,
    last_serial: u64,
    holding: usize,
}

impl Table {
    fn arm(&mut self, key: TimerKey, start: Time) -> Option<()> {
        // Sweeping only when most alarms are stale keeps its cost constant for each.
        if self.alarms.len() > 2 * self.entries.len() + 64 {
            let entries = &self.entries;
            self.alarms.retain(|alarm| is_live(entries, alarm));
        }
        let entry = self.entries.get_mut(key)?;
        self.last_serial += 1;
        entry.serial = self.last_serial;
        let deadline = Time(start.0.saturating_add(entry.delay));
        self.alarms.push(Alarm { deadline, serial: entry.serial, key });
        Some(())
    }

    fn remove(&mut self, key: TimerKey) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        self.holding -= usize::from(entry.holds_loop);
        if self.entries.is_empty() {
            self.alarms.clear();
        }
        Some(entry)
    }

    fn next(&mut self) -> Option<Alarm> {
        loop {
            let alarm = self.alarms.peek()?;
            if is_live(&self.entries, &alarm) {
                return Some(alarm);
            }
            self.alarms.pop();
        }
    }

    fn take_due(&mut self, now: Time) -> Option<(Alarm, Origin, Action)> {
        let alarm = self.next().filter(|alarm| alarm.deadline <= now)?;
        self.alarms.pop();
        let entry = &mut self.entries[alarm.key];
        let (origin, action) = (entry.origin, entry.action.take()?);
        if matches!(action, Action::Once(_)) {
            self.remove(alarm.key);
        }
        Some((alarm, origin, action))
    }
}

fn is_live(entries: &SlotMap<TimerKey, Entry>, alarm: &Alarm) -> bool {
    entries.get(alarm.key).is_some_and(|entry| entry.serial == alarm.serial)
}

impl Timers {
    pub fn len(&self) -> usize {
        self.0.borrow().entries.len()
    }

    pub fn origins(&self) -> Vec<Origin> {
        self.0.borrow().entries.values().map(|entry| entry.origin).collect()
    }

    pub fn drop_all(&self) {
        self.0.take().entries.into_iter().for_each(drop_contained);
    }

    pub fn hold_loop(&self) -> bool {
        self.0.borrow().holding > 0
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.0.borrow_mut().next().map(|alarm| alarm.deadline)
    }
}

impl Loop {
    pub(crate) fn run_timers(&self) {
        let table = &self.timers.0;
        if self.timers.len() == 0 {
            return;
        }
        // A delay is at least 1 ms, so no timer started from here on can join this pass.
        let now = Time::now();
        let take_due = || table.borrow_mut().take_due(now);
        while let Some((alarm, origin, action)) = take_due() {
            self.meter.timer_fired(Time::recent().nanos_since(alarm.deadline));
            match action {
                Action::Once(mut callback) => origin.call(|| callback.call(())),
                Action::Repeat(callback) => origin.call(|| self.beat(alarm, callback)),
            }
        }
    }

    /// Runs an interval and queues it again, ahead of the drain, even if it fails.
    fn beat(&self, alarm: Alarm, mut callback: Box<dyn FnMut(Timer) -> Result<()>>) -> Result<()> {
        let start = Time::now();
        let result = crate::callback::panics::catch(|| callback(Timer(alarm.key, PhantomData)));
        let mut table = self.timers.0.borrow_mut();
        if let Some(entry) = table.entries.get_mut(alarm.key) {
            entry.action = Some(Action::Repeat(callback));
            let refreshed = entry.serial != alarm.serial;
            if !refreshed {
                table.arm(alarm.key, start);
            }
        }
        result
    }
}

/// A timeout or an interval. Dropping the handle leaves it running, and using the handle of a
/// timer that is over does nothing.
#[derive(Clone, Copy, Debug)]
pub struct Timer(TimerKey, PhantomData<*const ()>);

impl Timer {
    fn start(origin: Origin, delay: Duration, action: Action) -> Self {
        const MILLISECOND: u64 = 1_000_000;
        let delay = (nanos(delay) / MILLISECOND).max(1) * MILLISECOND;
        let entry = Entry { origin, action: Some(action), delay, serial: 0, holds_loop: true };
        let key = with_table(|table| {
            let key = table.entries.insert(entry);
            table.holding += 1;
            table.arm(key, Time::now()).map(|()| key)
        });
        Self(key.unwrap_or_default(), PhantomData)
    }

    /// Cancels the timer.
    pub fn clear(self) {
        with_table(|table| table.remove(self.0));
    }

    /// Starts the delay again from now. Returns false if the timer is over, as a timeout is
    /// from the start of its own callback.
    pub fn refresh(self) -> bool {
        with_table(|table| table.arm(self.0, Time::now())).is_some()
    }

    /// Lets the loop end without waiting for this timer. It still fires while the loop runs.
    pub fn unref(self) -> Self {
        self.hold_loop(false)
    }

    /// Undoes [`unref`](Self::unref).
    pub fn reref(self) -> Self {
        self.hold_loop(true)
    }

    fn hold_loop(self, hold: bool) -> Self {
        with_table(|table| {
            let held = std::mem::replace(&mut table.entries.get_mut(self.0)?.holds_loop, hold);
            table.holding = table.holding + usize::from(hold) - usize::from(held);
            Some(())
        });
        self
    }
}

/// Returns what it removes, so that a user's closure is dropped with the table unborrowed.
fn with_table<R>(change: impl FnOnce(&mut Table) -> Option<R>) -> Option<R> {
    Loop::try_with(|this| change(&mut this.timers.0.borrow_mut())).flatten()
}

/// Runs `callback` once `delay` has passed, counted from this call.
///
/// As in Node, a delay is whole milliseconds, and at least one.
#[track_caller]
pub fn set_timeout<O: Outcome>(delay: Duration, callback: impl FnOnce() -> O + 'static) -> Timer {
    let action = Action::Once(Thunk::new(|()| callback().into_result()));
    Timer::start(Origin::here(Kind::Timer), delay, action)
}

/// Runs `callback` every `period`, counted from the start of its last run, until it is cleared.
///
/// An interval outlives whatever started it, so it inherits no context.
#[track_caller]
pub fn set_interval<O: Outcome>(
    period: Duration,
    mut callback: impl FnMut(Timer) -> O + 'static,
) -> Timer {
    require_loop();
    let action = Action::Repeat(Box::new(move |timer| callback(timer).into_result()));
    Timer::start(Origin::detached(Kind::Timer), period, action)
}

/// A promise that resolves once `delay` has passed.
#[track_caller]
pub fn sleep(delay: Duration) -> Promise<()> {
    let (promise, resolver) = Promise::with_origin(Origin::here(Kind::Timer));
    set_timeout(delay, || resolver.resolve(()));
    promise
}
