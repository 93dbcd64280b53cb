//! Bytes that flow with back-pressure. Files, sockets and HTTP bodies all use these two ends.
//!
//! ```
//! use rondel_reactor::stream::pipe;
//!
//! let (writer, reader) = pipe();
//! let mut lines = 0..100_000;
//! writer.on_drain(move |writer| {
//!     for line in lines.by_ref() {
//!         if !writer.write(format!("{line}\n")) {
//!             return; // called again once the reader has caught up
//!         }
//!     }
//!     writer.end();
//! });
//! let length = reader.fold(0, |length, chunk| Ok(length + chunk.len()));
//! assert_eq!(length.wait()?, 588_890);
//! # Ok::<(), rondel_reactor::Error>(())
//! ```

mod chunks;
mod flow;
mod reader;
mod writer;

pub use flow::Flow;
pub use reader::Reader;
pub use writer::Writer;

use crate::Error;
use crate::callback::Callback;
use chunks::Chunks;
use std::cell::RefCell;
use std::rc::Rc;

/// With this much unread, `write` asks the writer to wait.
const HIGH_WATER: usize = 64 << 10;

/// A stream's two ends.
#[track_caller]
pub fn pipe() -> (Writer, Reader) {
    let pipe = Rc::new(Pipe::default());
    (Writer::new(pipe.clone()), Reader::new(pipe))
}

/// The ends of a stream that a file feeds.
#[track_caller]
pub(crate) fn file_pipe() -> (Writer, Reader) {
    let pipe = Rc::new(Pipe::new(State { is_of_file: true, ..State::default() }));
    (Writer::new(pipe.clone()), Reader::new(pipe))
}

type Pipe = RefCell<State>;

/// Tells a waiting end to look again. It only schedules, and is called with the pipe unborrowed.
type Notify = Box<dyn FnOnce()>;

#[derive(Default)]
struct State {
    chunks: Chunks,
    /// The writer has ended or failed.
    finished: bool,
    failure: Option<Error>,
    /// The failure is only that the writer was dropped, in the ordinary way.
    writer_dropped: bool,
    reader_gone: bool,
    /// It will come to its end without anybody's help.
    is_of_file: bool,
    waiting_reader: Option<Notify>,
    waiting_writers: Vec<Notify>,
    /// A source that produces only when the reader is waiting.
    idle_source: Option<Notify>,
    on_drain: Option<Rc<writer::Drain>>,
    on_close: Vec<Callback>,
}

impl State {
    fn is_closed(&self) -> bool {
        self.finished || self.reader_gone
    }
}

/// Changes the state so that nothing more can be written, and tells everyone who waits.
fn close(pipe: &Pipe, change: impl FnOnce(&mut State)) {
    let mut state = pipe.borrow_mut();
    change(&mut state);
    let waiting = std::mem::take(&mut state.waiting_writers);
    let (reader, on_drain) = (state.waiting_reader.take(), state.on_drain.take());
    let (on_close, source) = (std::mem::take(&mut state.on_close), state.idle_source.take());
    drop(state);
    waiting.into_iter().chain(reader).chain(source).for_each(|notify| notify());
    on_close.into_iter().for_each(Callback::queue_as_close);
    drop(on_drain);
}
