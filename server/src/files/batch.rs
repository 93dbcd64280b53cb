//! Lets the file requests of one turn share their trip to the pool.

use super::answer::answer;
use super::lookup::{Lookup, look_up_all};
use crate::{Files, Next, Request, Response, set_immediate};
use rondel_reactor::origin::{Kind, Origin};
use rondel_reactor::plumbing::offload_transfer;
use std::cell::RefCell;
use std::collections::BTreeMap;

/// Distinct files in one job, so that many can be read side by side and none waits for all.
const LOOKUPS_PER_JOB: usize = 32;

/// A request that waits for a look-up.
pub(super) struct Wanted {
    pub response: Response,
    pub files: Files,
    /// The `Cache-Control` to send unless `files` has one.
    pub default_policy: &'static str,
    /// Where to redirect if the path is a folder.
    pub with_slash: Option<String>,
    /// Where the request goes if there is no such file.
    pub fallback: Option<(Request<'static>, Next)>,
}

type Waiting = Vec<(Origin, Wanted)>;

thread_local! {
    static THIS_TURN: RefCell<BTreeMap<Lookup, Waiting>> = const { RefCell::new(BTreeMap::new()) };
}

/// The job starts after every request in it came, which is what keeps its answers fresh.
#[track_caller]
pub(super) fn request(lookup: Lookup, wanted: Wanted) {
    let origin = Origin::here(Kind::Pool);
    let is_first = THIS_TURN.with_borrow_mut(|batch| {
        let is_first = batch.is_empty();
        batch.entry(lookup).or_default().push((origin, wanted));
        is_first
    });
    if is_first {
        Origin::detached(Kind::Immediate).call(|| {
            set_immediate(submit);
        });
    }
}

fn submit() {
    let mut batch = THIS_TURN.take().into_iter().peekable();
    while batch.peek().is_some() {
        let (lookups, waiting): (Vec<_>, Vec<_>) = batch.by_ref().take(LOOKUPS_PER_JOB).unzip();
        offload_transfer(move || Ok(look_up_all(&lookups))).then(|findings| {
            for (finding, waiting) in findings?.iter().zip(waiting) {
                for (origin, wanted) in waiting {
                    origin.call(|| answer(finding, wanted));
                }
            }
            Ok(())
        });
    }
}
