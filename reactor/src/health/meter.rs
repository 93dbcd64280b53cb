//! The loop's own side of its health: timing each callback and each iteration.

use super::stall::{CallbackTime, Stall, blame, quick_limit};
use super::watchdog::Watchdog;
use super::{Handles, Phase, SECOND, Shared};

use crate::origin::{Kind, Origin};
use crate::time::real_nanos;
use crate::{Error, Result, lock, log};
use rustix::time::{ClockId, clock_gettime};
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

const MILLISECOND: u64 = 1_000_000;
/// Bounds the memory of an iteration that never ends.
const SUSPECT_LIMIT: usize = 1 << 16;

type StallListener = Rc<dyn Fn(&Stall) -> Result<()>>;

#[derive(Default)]
pub(crate) struct Meter {
    pub(super) shared: Arc<Shared>,

    watchdog: OnceCell<Watchdog>,

    began: Cell<u64>,
    phase_began: Cell<u64>,
    phases: [Cell<u64>; 7],
    callbacks: Cell<u64>,
    /// A callback that took no longer than this is neither the longest nor a suspect.
    unremarkable: Cell<u64>,
    longest: Cell<Option<(Origin, u64)>>,
    suspects: RefCell<Vec<CallbackTime>>,
    /// When the thread's CPU time was last read, and what it was.
    cpu: Cell<(u64, Duration)>,
    previous_busy: Cell<u64>,

    pub(super) longest_ever: Cell<Option<CallbackTime>>,
    pub(super) stall_listeners: RefCell<Vec<(Origin, StallListener)>>,
    /// The time that they took in this iteration.
    listening: Rc<Cell<u64>>,
    log_quiet_until: Cell<u64>,
    unlogged: Cell<u64>,
}

impl Meter {
    pub fn start(&self) -> Result<()> {
        if self.watchdog.get().is_none() {
            let watchdog = Watchdog::start(self.shared.clone())
                .map_err(|error| Error::new(error).context("cannot start the watchdog thread"))?;
            self.watchdog.get_or_init(|| watchdog);
        }
        Ok(())
    }

    #[inline]
    pub fn mark(&self) -> u64 {
        self.shared.beacon.mark()
    }

    #[inline]
    pub fn enter(&self, origin: Origin) {
        self.callbacks.update(|count| count + 1);
        self.publish(origin);
    }

    #[inline]
    pub fn publish(&self, origin: Origin) {
        self.shared.beacon.publish(origin);
    }

    /// Charges the time since the last mark to the running callback. A callback's end is the next one's start,
    /// so each costs one reading.
    #[inline]
    pub fn lap(&self) -> u64 {
        let elapsed = self.take_own_time();
        if elapsed > self.unremarkable.get() {
            self.note(Origin::current(), elapsed);
        }
        elapsed
    }

    /// Gives the running callback's own time so far, for `resume` once a nested one is over.
    #[inline(never)]
    pub fn suspend(&self) -> u64 {
        self.take_own_time()
    }

    #[inline(always)]
    fn take_own_time(&self) -> u64 {
        let (beacon, now) = (&self.shared.beacon, real_nanos());
        let elapsed = now - beacon.mark() + beacon.carried();
        beacon.set_carried(0);
        beacon.set_mark(now);
        elapsed
    }

    pub fn resume(&self, own_time: u64) {
        self.shared.beacon.set_carried(own_time);
    }

    #[inline(never)]
    fn note(&self, origin: Origin, elapsed: u64) {
        if origin.kind == Kind::Main {
            return;
        }
        let quick = quick_limit(self.shared.beacon.threshold());
        if self.longest.get().is_none_or(|(_, longest)| elapsed > longest) {
            self.longest.set(Some((origin, elapsed)));
            self.unremarkable.set(elapsed.min(quick));
        }
        let mut suspects = self.suspects.borrow_mut();
        if elapsed > quick && suspects.len() < SUSPECT_LIMIT {
            suspects.push(CallbackTime::single(origin, elapsed));
        }
    }

    #[inline]
    pub fn end_phase(&self, phase: Phase) {
        let mark = self.mark();
        self.phases[phase as usize].update(|time| time + (mark - self.phase_began.replace(mark)));
    }

    pub fn timer_fired(&self, lateness: u64) {
        self.shared.timer_lateness.record(lateness);
    }

    pub fn lag(&self) -> u64 {
        self.previous_busy.get() + (self.mark() - self.began.get())
    }

    pub fn begin_iteration(&self) {
        let (last_mark, now) = (self.mark(), real_nanos());
        if now - last_mark > MILLISECOND {
            self.previous_busy.set(0);
        }
        self.began.set(now);
        self.phase_began.set(now);
        self.unremarkable.set(0);
        self.longest.set(None);
        self.suspects.borrow_mut().clear();
        self.shared.beacon.set_mark(now);
        self.shared.beacon.set_carried(0);
        self.shared.beacon.set_busy(now);
        if let Some(watchdog) = self.watchdog.get() {
            watchdog.rouse();
        }
        // This is a real system call, so brief iterations share a reading.
        if now >= self.cpu.get().0 {
            self.cpu.set((now + MILLISECOND, thread_cpu_time()));
        }
    }

    pub fn end_iteration(&self, handles: Handles) {
        let now = self.mark();
        let busy = now - self.began.get();
        let phases = self.phases.each_ref().map(Cell::take);
        let callbacks = self.callbacks.take();
        let longest = self.longest.get().map(|(origin, nanos)| CallbackTime::single(origin, nanos));
        if longest.map(|call| call.duration) > self.longest_ever.get().map(|call| call.duration) {
            self.longest_ever.set(longest);
        }
        self.previous_busy.set(busy);
        let stall = (busy > self.shared.beacon.threshold())
            .then(|| self.report_stall(busy, phases, callbacks, longest));

        self.listening.set(0);

        let mut ledger = lock(&self.shared.ledger);
        ledger.add_iteration(now, busy, &phases);
        ledger.callbacks += callbacks;
        ledger.handles = handles;
        if let Some(stall) = stall {
            ledger.add_stall(stall);
        }
        self.shared.beacon.set_resting();
    }

    #[cold]
    fn report_stall(
        &self,
        busy: u64,
        phases: [u64; 7],
        callbacks: u64,
        longest: Option<CallbackTime>,
    ) -> Stall {
        let [duration, threshold] =
            [busy, self.shared.beacon.threshold()].map(Duration::from_nanos);
        let stall = Stall {
            began: SystemTime::now() - duration,
            duration,
            cpu: thread_cpu_time().saturating_sub(self.cpu.get().1).min(duration),
            phases: phases.map(Duration::from_nanos),
            callbacks,
            longest,
            culprits: blame(&self.suspects.borrow(), duration, threshold),
        };
        self.log(&stall);
        // A stall of the listeners' own making would call them for ever.
        let is_news = busy.saturating_sub(self.listening.get()) > self.shared.beacon.threshold();
        if is_news && !self.stall_listeners.borrow().is_empty() {
            let listeners = self.stall_listeners.borrow().clone();
            let (stall, time) = (stall.clone(), self.listening.clone());
            let tell = move || {
                let began = real_nanos();
                listeners.iter().for_each(|(origin, listener)| origin.call(|| listener(&stall)));
                time.set(real_nanos() - began);
            };
            Origin::detached(Kind::Immediate).queue_immediate(tell);
        }
        stall
    }

    /// At most one line a second.
    fn log(&self, stall: &Stall) {
        if self.mark() < self.log_quiet_until.get() {
            return self.unlogged.update(|count| count + 1);
        }
        self.log_quiet_until.set(self.mark() + SECOND);
        match self.unlogged.take() {
            0 => log::warn(format_args!("{stall}")),
            others => log::warn(format_args!("{stall} ({others} more since the last such line)")),
        }
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
