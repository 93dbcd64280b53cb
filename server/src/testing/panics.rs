//! Failing a test when a callback panics, which the server itself would only log.

use rondel_reactor::plumbing::PanicRecorder;
use std::cell::RefCell;

pub(super) struct Panics {
    recorder: PanicRecorder,
    expected: RefCell<Vec<Expected>>,
}

struct Expected {
    text: String,
    has_come: bool,
}

impl Panics {
    pub fn watch() -> Self {
        Self { recorder: PanicRecorder::start(), expected: RefCell::default() }
    }

    pub fn expect(&self, text: &str) {
        self.expected.borrow_mut().push(Expected { text: text.into(), has_come: false });
    }

    /// Panics if a callback has, unless that was expected.
    #[track_caller]
    pub fn check(&self) {
        for panic in self.recorder.take() {
            let mut is_expected = false;
            for expected in &mut *self.expected.borrow_mut() {
                if panic.contains(&expected.text) {
                    expected.has_come = true;
                    is_expected = true;
                }
            }
            assert!(
                is_expected,
                "a callback {panic}\n(if it should, call `TestClient::expect_panic`)"
            );
        }
    }

    /// As [`check`](Self::check), and panics too if one that was expected has not come.
    pub fn conclude(&self) {
        self.check();
        for Expected { text, has_come } in self.expected.take() {
            assert!(has_come, "no callback panicked with {text:?}, though that was expected");
        }
    }
}
