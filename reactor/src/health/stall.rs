//! The record of a slow iteration, and the rule that decides who is to blame.

use super::Place;
use crate::origin::Origin;
use std::fmt;
use std::time::{Duration, SystemTime};

/// An iteration that took longer than the threshold.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// When it began.
    pub began: SystemTime,
    /// How long it took.
    pub duration: Duration,
    /// The thread's CPU time, to within a millisecond. Far below `duration`, it shows a blocking
    /// call or a machine short of CPU; close to it, computation.
    pub cpu: Duration,
    /// Its time by [`Phase`](super::Phase).
    pub phases: [Duration; 7],
    /// How many callbacks ran.
    pub callbacks: u64,
    /// The longest of them, to blame or not.
    pub longest: Option<CallbackTime>,
    /// The places to blame, worst first; none when the cause is a great many quick callbacks.
    ///
    /// Only callbacks that ran for a tenth of the threshold or more count against a place. It is
    /// to blame if they add up to more than the threshold, or to a third of the iteration.
    pub culprits: Vec<CallbackTime>,
}

/// Time spent in the callbacks of one origin.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CallbackTime {
    /// Their kind, line and context.
    pub origin: Origin,
    /// Their total time.
    pub duration: Duration,
    /// How many there were.
    pub calls: u64,
}

impl CallbackTime {
    pub(super) fn single(origin: Origin, nanos: u64) -> Self {
        Self { origin, duration: Duration::from_nanos(nanos), calls: 1 }
    }

    /// Where these callbacks are in the program.
    pub fn place(&self) -> Place {
        let Origin { kind, site, context } = self.origin;
        Place { label: context.label, kind, file: site.file(), line: site.line() }
    }
}

/// The time under which a callback is quick, and so never blamed.
pub(super) fn quick_limit(threshold: u64) -> u64 {
    threshold / 10
}

/// Picks the culprits from an iteration's callbacks that were not quick.
pub(super) fn blame(
    suspects: &[CallbackTime],
    iteration: Duration,
    threshold: Duration,
) -> Vec<CallbackTime> {
    // A program has few places, and fewer still that are slow.
    let mut places: Vec<CallbackTime> = Vec::new();
    for call in suspects {
        match places.iter_mut().find(|total| total.place() == call.place()) {
            Some(total) => {
                total.duration += call.duration;
                total.calls += 1;
            }
            None => places.push(*call),
        }
    }
    let mut culprits: Vec<CallbackTime> = Vec::new();
    for place in
        places.into_iter().filter(|it| it.duration > threshold || it.duration >= iteration / 3)
    {
        culprits.insert(culprits.partition_point(|worse| worse.duration >= place.duration), place);
    }
    culprits
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the loop was blocked for {:.0?} ({:.0?} of CPU): ", self.duration, self.cpu)?;
        if self.culprits.is_empty() {
            return write!(f, "{} callbacks ran, and none stands out", self.callbacks);
        }
        let culprits: Vec<_> = self.culprits.iter().map(ToString::to_string).collect();
        f.write_str(&culprits.join("; "))
    }
}

impl fmt::Display for CallbackTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} took {:.0?}", self.origin, self.duration)?;
        if self.calls > 1 { write!(f, " in {} calls", self.calls) } else { Ok(()) }
    }
}

/// An iteration that has passed the threshold and has not ended.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OngoingStall {
    /// How long it has lasted.
    pub duration: Duration,
    /// The running callback, unless that has so far been quick.
    pub culprit: Option<CallbackTime>,
}

impl fmt::Display for OngoingStall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the loop has been blocked for {:.0?} and still is: ", self.duration)?;
        match self.culprit {
            Some(culprit) => write!(f, "{} has run for {:.0?}", culprit.origin, culprit.duration),
            None => f.write_str("it is running many quick callbacks"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::origin::Kind;

    fn culprits(calls: &[(Kind, u64)], iteration: u64) -> Vec<(Kind, u64)> {
        let call = |&(kind, ms)| CallbackTime::single(Origin::detached(kind), ms * 1_000_000);
        let suspects: Vec<_> = calls.iter().map(call).collect();
        let [iteration, threshold] = [iteration, 100].map(Duration::from_millis);
        let culprits = blame(&suspects, iteration, threshold);
        culprits.iter().map(|culprit| (culprit.origin.kind, culprit.calls)).collect()
    }

    #[test]
    fn a_bystander_in_a_long_iteration_is_not_blamed() {
        assert_eq!(culprits(&[(Kind::Timer, 30)], 400), []);
        assert_eq!(culprits(&[(Kind::Timer, 12), (Kind::Task, 95)], 110), [(Kind::Task, 1)]);
    }

    #[test]
    fn calls_of_one_place_add_up() {
        assert_eq!(culprits(&[(Kind::Handler, 20); 64], 1300), [(Kind::Handler, 64)]);
    }

    #[test]
    fn every_place_over_the_threshold_is_blamed_worst_first() {
        let calls = [(Kind::Timer, 110), (Kind::Task, 900)];
        assert_eq!(culprits(&calls, 1020), [(Kind::Task, 1), (Kind::Timer, 1)]);
    }
}
