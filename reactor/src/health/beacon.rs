//! What the loop is doing at this moment, for other threads to read.
//!
//! This is the crate's only `unsafe`. Publishing a callback's line as a bare pointer is one store;
//! a lock around it would cost a locked instruction or two for every callback.

#![allow(unsafe_code)]

use super::stall::{CallbackTime, OngoingStall, quick_limit};
use crate::origin::{Context, Kind, Label, Origin};
use crate::time::real_nanos;
use std::panic::Location;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::time::Duration;

const RESTING: u64 = u64::MAX;

pub(super) struct Beacon {
    threshold: AtomicU64,
    busy_since: AtomicU64,
    /// When the running callback began, which is when the one before it ended.
    mark: AtomicU64,
    /// The running callback's time from before it ran others inside itself.
    carried: AtomicU64,
    site: AtomicPtr<Location<'static>>,
    label_and_kind: AtomicU64,
}

impl Default for Beacon {
    fn default() -> Self {
        Self {
            threshold: AtomicU64::new(100_000_000),
            busy_since: AtomicU64::new(RESTING),
            mark: AtomicU64::new(real_nanos()),
            carried: AtomicU64::default(),
            site: AtomicPtr::default(),
            label_and_kind: AtomicU64::default(),
        }
    }
}

impl Beacon {
    #[inline]
    pub fn threshold(&self) -> u64 {
        self.threshold.load(Relaxed)
    }

    pub fn set_threshold(&self, nanos: u64) {
        self.threshold.store(nanos, Relaxed);
    }

    #[inline]
    pub fn mark(&self) -> u64 {
        self.mark.load(Relaxed)
    }

    #[inline]
    pub fn set_mark(&self, now: u64) {
        self.mark.store(now, Relaxed);
    }

    #[inline]
    pub fn carried(&self) -> u64 {
        self.carried.load(Acquire)
    }

    #[inline]
    pub fn set_carried(&self, nanos: u64) {
        self.carried.store(nanos, Release);
    }

    pub fn busy_since(&self) -> Option<u64> {
        Some(self.busy_since.load(SeqCst)).filter(|&since| since != RESTING)
    }

    /// Sequentially consistent, to pair with the watchdog's announcement that it will sleep.
    pub fn set_busy(&self, since: u64) {
        self.busy_since.store(since, SeqCst);
    }

    pub fn set_resting(&self) {
        self.busy_since.store(RESTING, Release);
    }

    #[inline]
    pub fn publish(&self, origin: Origin) {
        let packed = origin.context.label.0 << 8 | origin.kind as u64;
        self.site.store(std::ptr::from_ref(origin.site).cast_mut(), Release);
        self.label_and_kind.store(packed, Release);
    }

    pub fn ongoing_stall(&self) -> Option<OngoingStall> {
        let now = real_nanos();
        let busy = now.saturating_sub(self.busy_since()?);
        let threshold = self.threshold();
        (busy > threshold).then(|| {
            // If the loop moves on while this is read, the two readings differ or the time is short.
            let origin = self.running();
            let running = self.carried() + now.saturating_sub(self.mark());
            let is_same = self.running().map(|it| it.site) == origin.map(|it| it.site);
            let culprit = origin.filter(|_| is_same && running >= quick_limit(threshold));
            OngoingStall {
                duration: Duration::from_nanos(busy),
                culprit: culprit.map(|origin| CallbackTime::single(origin, running)),
            }
        })
    }

    fn running(&self) -> Option<Origin> {
        let packed = self.label_and_kind.load(Acquire);
        // SAFETY: `site` is null, or was stored by `publish` from a `&'static Location`.
        let site = unsafe { self.site.load(Acquire).as_ref() }?;
        let kind = Kind::ALL[usize::from(packed as u8)];
        let context = Context { label: Label(packed >> 8), owner: 0 };
        (kind != Kind::Main).then_some(Origin { kind, site, context })
    }
}
