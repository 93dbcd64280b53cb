//! Messages that come before a socket has a callback for them.
//!
//! A handler may wait for something, such as a query, between accepting a socket and calling
//! `on_message`, while its client speaks at once. A socket that only sends never calls it, so
//! messages are not kept for ever.

use super::Message;
use crate::time::Time;
use std::collections::VecDeque;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);
/// What a kept message costs beyond its contents, at most.
const OVERHEAD: usize = 1024;

#[derive(Default)]
pub(super) enum Early {
    #[default]
    None,
    Kept(Box<Kept>),
    /// Nobody listened in time, and so nobody is expected to.
    Discarding,
}

pub(super) struct Kept {
    messages: VecDeque<Message>,
    size: usize,
    until: Time,
}

impl Early {
    pub fn keep(&mut self, message: Message, size_limit: usize) {
        if matches!(self, Self::None) {
            let until = Time::recent() + PATIENCE;
            *self = Self::Kept(Box::new(Kept { messages: VecDeque::new(), size: 0, until }));
        }
        let Self::Kept(kept) = self else { return };
        if kept.size > size_limit.max(64 * OVERHEAD) {
            *self = Self::Discarding;
            return;
        }
        kept.size += message.bytes().len() + OVERHEAD;
        kept.messages.push_back(message);
    }

    pub fn discard_if_overdue(&mut self) {
        if matches!(self, Self::Kept(kept) if kept.until <= Time::recent()) {
            *self = Self::Discarding;
        }
    }

    pub fn take_first(&mut self) -> Option<Message> {
        let Self::Kept(kept) = self else { return None };
        let first = kept.messages.pop_front();
        if kept.messages.is_empty() {
            *self = Self::None;
        }
        first
    }

    pub fn size(&self) -> usize {
        if let Self::Kept(kept) = self { kept.size } else { 0 }
    }
}
