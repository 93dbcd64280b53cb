//! When no more requests can be read: the input has ended, or is refused.

use super::reading::Reading;
use super::session::{Link, Pending, Session};
use crate::codec::{Method, Refusal};
use crate::message::Stage;
use crate::metrics::{Ending, Limit};
use crate::{Error, ErrorKind};

impl Session {
    #[cold]
    pub fn end_of_input(&mut self, link: &Link) -> Result<(), Ending> {
        match self.reading {
            Reading::Lingering => return Err(Ending::Client),
            Reading::Head if self.input.is_empty() => self.reading = Reading::Stopped,
            _ => self.refuse_input(Refusal::Malformed("the request was cut short"), link),
        }
        self.ending.get_or_insert(Ending::Client);
        self.must_linger = false;
        Ok(())
    }

    /// Reads no more. A body that was flowing fails, and one that was being gathered is returned.
    pub fn stop_reading(&mut self, why: impl FnOnce() -> Error) -> Option<Pending> {
        (self.input, self.consumed, self.owes_continue) = (Vec::new(), 0, false);
        match std::mem::replace(&mut self.reading, Reading::Stopped) {
            Reading::Buffering(buffering) => return Some(buffering.pending),
            Reading::Streaming(streaming) => streaming.writer.fail(why()),
            _ => {}
        }
        None
    }

    #[cold]
    pub fn refuse_input(&mut self, refusal: Refusal, link: &Link) {
        count_limit(refusal, link);
        self.refuse(Error::with_status(refusal.status(), refusal), Ending::Refused, link);
    }

    /// Answers the request that is being read with `error`, after those before it, and closes.
    #[cold]
    pub fn refuse(&mut self, error: Error, ending: Ending, link: &Link) {
        let is_unanswered = match &self.reading {
            Reading::Streaming(streaming) => {
                matches!(streaming.exchange.stage.get(), Stage::Open | Stage::Dropped)
            }
            Reading::Head => {
                let route = &link.service.table.unmatched().route;
                let pending = self.begin_pending(route, Method::Other, link);
                self.queue.push_back(pending);
                true
            }
            _ => true,
        };
        let why = || Error::of_kind(ErrorKind::Closed, format!("the request was refused: {error}"));
        let unread = self.stop_reading(why);
        self.queue.extend(unread);
        (self.ending, self.must_linger) = (Some(ending), true);
        if let Some(pending) = self.queue.back().filter(|_| is_unanswered) {
            pending.exchange.refuse(error);
            pending.exchange.wake_with(link.socket.waker());
        }
    }
}

fn count_limit(refusal: Refusal, link: &Link) {
    link.service.stats.limit_fired(match refusal {
        Refusal::TargetTooLong | Refusal::HeadTooLarge => Limit::HeadSize,
        Refusal::TooManyFields => Limit::HeadFields,
        Refusal::BodyTooLarge(_) => Limit::BodySize,
        Refusal::Malformed(_) | Refusal::Unsupported(..) => return,
    });
}
