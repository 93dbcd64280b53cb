//! The loops that serve one service.

use crate::lock;
use crate::stats::LoopStats;
use std::cell::RefCell;

use std::sync::{Arc, Mutex};

thread_local! {
    static GROUP: RefCell<Option<Arc<LoopGroup>>> = const { RefCell::new(None) };
}

/// The loops that serve one service and report together: one, unless `run_loops` starts more.
pub(crate) struct LoopGroup {
    /// `None` for one that has yet to join.
    loops: Mutex<Vec<Option<Arc<LoopStats>>>>,
}

impl LoopGroup {
    pub fn current() -> Arc<Self> {
        let alone = || Arc::new(Self { loops: Mutex::new(vec![Some(LoopStats::current())]) });
        GROUP.with_borrow_mut(|group| group.get_or_insert_with(alone).clone())
    }

    /// Says how many loops there will be.
    pub fn expect(&self, size: usize) {
        let mut loops = lock(&self.loops);
        loops.truncate(1);
        loops.resize(size, None);
    }

    /// Adds this thread's loop.
    pub fn join(self: &Arc<Self>, index: usize) {
        lock(&self.loops)[index] = Some(LoopStats::current());
        GROUP.set(Some(self.clone()));
    }

    pub fn size(&self) -> usize {
        lock(&self.loops).len()
    }

    pub fn loops(&self) -> Vec<(usize, Arc<LoopStats>)> {
        lock(&self.loops)
            .iter()
            .enumerate()
            .filter_map(|(index, stats)| Some((index, stats.clone()?)))
            .collect()
    }

    /// Whether another loop is able to accept, and has clearly fewer connections than `ours`.
    pub fn has_less_busy_than(&self, ours: &LoopStats) -> bool {
        let is_less_busy = |other: &Arc<LoopStats>| {
            let theirs = other.open_connections();
            theirs + theirs / 8 + 4 < ours.open_connections()
                && other.is_ready()
                && other.health.ongoing_stall().is_none()
        };
        let loops = lock(&self.loops);
        loops.len() > 1 && loops.iter().flatten().any(is_less_busy)
    }
}
