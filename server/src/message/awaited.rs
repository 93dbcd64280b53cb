//! The body of a request that middleware sees before that body has come.

use bytes::Bytes;
use std::cell::OnceCell;

/// All the copies of such a request share this, so that those that are kept get the body too.
pub(crate) struct AwaitedBody {
    content: OnceCell<Bytes>,
    on_early_read: Box<dyn Fn()>,
}

impl AwaitedBody {
    pub fn new(on_early_read: impl Fn() + 'static) -> Self {
        Self { content: OnceCell::new(), on_early_read: Box::new(on_early_read) }
    }

    pub fn fill(&self, content: Bytes) {
        self.content.get_or_init(|| content);
    }

    /// The body. If it has not come, whoever made this is told that it was wanted.
    pub fn read(&self) -> Option<&Bytes> {
        let content = self.content.get();
        if content.is_none() {
            (self.on_early_read)();
        }
        content
    }
}
