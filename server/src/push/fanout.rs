//! One message to many subscribers, on any loops. Event streams and WebSockets share this.
//!
//! A message is framed once, and left in the inbox of each loop that has a subscriber. That loop
//! joins those that have gathered, so that a burst costs a subscriber one write.

use crate::stats::{Limit, LoopStats};

use crate::{Remote, lock};
use bytes::Bytes;
use foldhash::HashMap;
use rondel_reactor::plumbing::memory::{self, Level};
use slab::Slab;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

/// How far behind a subscriber may be. One that takes nothing meets the write timeout too.
const BACKLOG_CEILING: usize = 16 << 20;
/// The same for what is sent to it alone, where the sender is told to wait and may not listen.
const DIRECT_CEILING: usize = 64 << 20;
/// What may wait for a loop that is stuck. Past it, the subscribers that would miss a message are cut.
const INBOX_LIMIT: usize = 64 << 20;
/// Messages under this size are joined.
const SMALL: usize = 16 << 10;

thread_local! {
    static INBOX: Arc<Inbox> = Arc::default();
    static AUDIENCES: RefCell<HashMap<TopicId, Slab<Member>>> = RefCell::default();
}

/// None of these may run a user's code.
pub(crate) trait Subscriber {
    /// How many bytes it has yet to send.
    fn backlog(&self) -> usize;
    fn deliver(&self, frames: &Bytes);
    fn cut(&self);
}

struct Member {
    subscriber: Rc<dyn Subscriber>,
    is_cut: bool,
}

type TopicId = u64;

/// Topics by name. One exists while it has subscribers.
#[derive(Default)]
pub(crate) struct Hub(Mutex<HashMap<Arc<str>, Topic>>);

struct Topic {
    id: TopicId,
    loops: Vec<Audience>,
}

/// A topic's subscribers on one loop.
struct Audience {
    inbox: Arc<Inbox>,
    remote: Remote,
    size: usize,
}

#[derive(Default)]
struct Inbox {
    deliveries: Mutex<(Vec<(TopicId, Delivery)>, usize)>,
    is_due: AtomicBool,
    /// Spares a direct message the lock.
    has_deliveries: AtomicBool,
}

enum Delivery {
    Frame(Bytes),
    Missed,
    HubDropped,
}

/// Dropping it unsubscribes.
pub(crate) struct Subscription {
    hub: Weak<Hub>,
    name: Arc<str>,
    topic: TopicId,
    key: usize,
}

impl Hub {
    pub fn subscribe(self: &Arc<Self>, name: &str, subscriber: Rc<dyn Subscriber>) -> Subscription {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        catch_up();
        let (mut topics, name, inbox) = (lock(&self.0), Arc::from(name), INBOX.with(Arc::clone));
        let new = || Topic { id: LAST_ID.fetch_add(1, Relaxed), loops: Vec::new() };
        let Topic { id, loops } = topics.entry(Arc::clone(&name)).or_insert_with(new);
        match loops.iter_mut().find(|audience| Arc::ptr_eq(&audience.inbox, &inbox)) {
            Some(audience) => audience.size += 1,
            None => loops.push(Audience { inbox, remote: Remote::new(), size: 1 }),
        }
        let member = Member { subscriber, is_cut: false };
        let key = AUDIENCES.with_borrow_mut(|all| all.entry(*id).or_default().insert(member));
        Subscription { hub: Arc::downgrade(self), name, topic: *id, key }
    }

    /// The lock is held throughout, so that every loop sees a topic's messages in one order.
    pub fn publish(&self, name: &str, frame: &Bytes) {
        if let Some(Topic { id, loops }) = lock(&self.0).get(name) {
            loops.iter().for_each(|audience| audience.send(*id, Delivery::Frame(frame.clone())));
        }
    }

    pub fn subscribers(&self, name: &str) -> usize {
        lock(&self.0).get(name).map_or(0, |topic| topic.loops.iter().map(|it| it.size).sum())
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        for Topic { id, loops } in lock(&self.0).values() {
            loops.iter().for_each(|audience| audience.send(*id, Delivery::HubDropped));
        }
    }
}

impl Audience {
    fn send(&self, topic: TopicId, delivery: Delivery) {
        let (deliveries, size) = &mut *lock(&self.inbox.deliveries);
        match delivery {
            Delivery::Frame(_) if *size > INBOX_LIMIT => {
                let mut markers = deliveries.iter().rev().take_while(|(_, it)| !it.is_frame());
                if !markers.any(|(other, _)| *other == topic) {
                    deliveries.push((topic, Delivery::Missed));
                }
            }
            delivery => {
                *size += size_of::<(TopicId, Delivery)>() + delivery.frame().map_or(0, Bytes::len);
                deliveries.push((topic, delivery));
            }
        }
        self.inbox.has_deliveries.store(true, Relaxed);
        if !self.inbox.is_due.swap(true, Relaxed) {
            let deliver = || {
                INBOX.with(|inbox| inbox.is_due.store(false, Relaxed));
                deliver_inbox();
            };
            // If the loop's queue is full, the next message tries again.
            if self.remote.post(deliver).is_err() {
                self.inbox.is_due.store(false, Relaxed);
            }
        }
    }
}

impl Delivery {
    fn frame(&self) -> Option<&Bytes> {
        if let Self::Frame(frame) = self { Some(frame) } else { None }
    }

    fn is_frame(&self) -> bool {
        self.frame().is_some()
    }
}

/// Delivers what has been published so far, so that nothing sent directly overtakes it.
#[inline]
pub(crate) fn catch_up() {
    if INBOX.try_with(|inbox| inbox.has_deliveries.load(Relaxed)) == Ok(true) {
        deliver_inbox();
    }
}

/// Whether more may be sent to `subscriber` directly. If not, it is cut.
#[inline]
pub(crate) fn admits_more(subscriber: &impl Subscriber) -> bool {
    let backlog = subscriber.backlog();
    // One callback can send to many, and the evictor gets no turn until it returns.
    let has_room =
        backlog < SMALL || (backlog < DIRECT_CEILING && memory::level() < Level::Critical);
    if !has_room {
        cut(subscriber);
    }
    has_room
}

#[cold]
fn cut(subscriber: &dyn Subscriber) {
    subscriber.cut();
    LoopStats::current().limit_fired(Limit::SlowSubscriber);
}

fn deliver_inbox() {
    let (deliveries, _) = INBOX.with(|inbox| {
        let mut deliveries = lock(&inbox.deliveries);
        inbox.has_deliveries.store(false, Relaxed);
        std::mem::take(&mut *deliveries)
    });
    let is_small = |delivery: &Delivery| delivery.frame().is_some_and(|frame| frame.len() < SMALL);
    for run in deliveries.chunk_by(|a, b| a.0 == b.0 && is_small(&a.1) && is_small(&b.1)) {
        match run {
            [(topic, Delivery::HubDropped)] => {
                drop(AUDIENCES.with_borrow_mut(|all| all.remove(topic)))
            }
            [(topic, Delivery::Missed)] => for_each_member(*topic, Member::cut),
            _ => {
                let frames = run.iter().filter_map(|(_, delivery)| Some(&delivery.frame()?[..]));
                // The subscribers share this copy, so it is charged here and not to each of them.
                let joined = memory::charged_however_small(Vec::from_iter(frames).concat());
                for_each_member(run[0].0, |member| member.deliver(&joined));
            }
        }
    }
}

fn for_each_member(topic: TopicId, mut act: impl FnMut(&mut Member)) {
    AUDIENCES.with_borrow_mut(|all| {
        let Some(members) = all.get_mut(&topic) else { return };
        for (_, member) in members.iter_mut().filter(|(_, member)| !member.is_cut) {
            act(member);
        }
    });
}

impl Member {
    fn deliver(&mut self, frames: &Bytes) {
        if self.subscriber.backlog() < BACKLOG_CEILING {
            self.subscriber.deliver(frames);
        } else {
            self.cut();
        }
    }

    fn cut(&mut self) {
        self.is_cut = true;
        cut(&*self.subscriber);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // Both tables are gone if the thread is ending.
        let _member = AUDIENCES.try_with(|all| {
            let mut all = all.borrow_mut();
            let members = all.get_mut(&self.topic)?;
            let member = members.try_remove(self.key);
            if members.is_empty() {
                all.remove(&self.topic);
            }
            member
        });
        let (Some(hub), Ok(inbox)) = (self.hub.upgrade(), INBOX.try_with(Arc::clone)) else {
            return;
        };
        let mut topics = lock(&hub.0);
        let Some(Topic { loops, .. }) = topics.get_mut(&self.name) else { return };
        loops.retain_mut(|audience| {
            audience.size -= usize::from(Arc::ptr_eq(&audience.inbox, &inbox));
            audience.size > 0
        });
        if loops.is_empty() {
            topics.remove(&self.name);
        }
    }
}
