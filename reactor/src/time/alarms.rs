//! Timers' deadlines, in order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// A priority queue that is constant-time for items that come in order, as timers of one delay do.
pub(super) struct Alarms<T> {
    ascending: VecDeque<T>,
    /// Those that a sooner item came after.
    overtaken: BinaryHeap<Reverse<T>>,
}

impl<T> Default for Alarms<T> {
    fn default() -> Self {
        Self { ascending: VecDeque::new(), overtaken: BinaryHeap::new() }
    }
}

impl<T: Ord + Copy> Alarms<T> {
    pub fn len(&self) -> usize {
        self.ascending.len() + self.overtaken.len()
    }

    pub fn push(&mut self, item: T) {
        if self.ascending.back().is_some_and(|last| *last > item) {
            let first_later = self.ascending.partition_point(|earlier| *earlier <= item);
            self.ascending
                .drain(first_later..)
                .for_each(|later| self.overtaken.push(Reverse(later)));
        }
        self.ascending.push_back(item);
    }

    pub fn peek(&self) -> Option<T> {
        let overtaken = self.overtaken.peek().map(|Reverse(item)| item);
        self.ascending.front().into_iter().chain(overtaken).min().copied()
    }

    pub fn pop(&mut self) {
        let is_ascending_first = match (self.ascending.front(), self.overtaken.peek()) {
            (Some(first), Some(Reverse(other))) => first < other,
            (_, other) => other.is_none(),
        };
        if is_ascending_first {
            self.ascending.pop_front();
        } else {
            self.overtaken.pop();
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.ascending.retain(&keep);
        self.overtaken.retain(|Reverse(item)| keep(item));
    }

    pub fn clear(&mut self) {
        self.ascending.clear();
        self.overtaken.clear();
    }
}
