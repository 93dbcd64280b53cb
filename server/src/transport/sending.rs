//! The body of an answer that is a stream or a large file.

use super::session::{Link, Session};
use crate::codec::Framing;
use crate::message::{CloseReason, Content, Exchange, write_chunk, write_end};
use crate::metrics::Ending;
use crate::stream::Reader;
use crate::{Error, ErrorKind, Result};
use rondel_reactor::log;
use rondel_reactor::origin::Label;
use rondel_reactor::plumbing::Socket;
#[cfg(target_os = "linux")]
use rondel_reactor::plumbing::{CheckedRange, Splice};
#[cfg(target_os = "linux")]
use std::cell::Cell;
use std::rc::Rc;
use std::task::Poll;

/// An answer whose head is written and whose body is not.
pub(super) struct Sending {
    pub source: Source,
    pub exchange: Rc<Exchange>,
    /// A length counts down.
    pub framing: Framing,
    pub label: Label,
    /// The memory behind the stream, if it was made from a whole body.
    pub held: usize,
}

pub(super) enum Source {
    Stream(Reader),
    #[cfg(target_os = "linux")]
    File(Splice),
    /// There was no pipe for it. Those that are being filled will mostly be free again once the
    /// pool has got through the jobs that it has now, and then the flag is set.
    #[cfg(target_os = "linux")]
    AwaitingPipe(Box<CheckedRange>, Rc<Cell<bool>>),
}

impl Source {
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn of(body: Content, socket: &Socket) -> Self {
        match body {
            #[cfg(target_os = "linux")]
            Content::File(file) => match Splice::new(file, socket) {
                Ok(splice) => Self::File(splice),
                Err(file) if socket.is_plain() => {
                    let (is_due, waker) = (Rc::new(Cell::new(false)), socket.waker());
                    let due = is_due.clone();
                    rondel_reactor::plumbing::offload_transfer(|| Ok(())).then(move |_| {
                        due.set(true);
                        waker.wake();
                    });
                    Self::AwaitingPipe(file, is_due)
                }
                Err(file) => Self::Stream(file.stream()),
            },
            #[cfg(not(target_os = "linux"))]
            Content::File(file) => Self::Stream(file.stream()),
            Content::Stream(stream) => Self::Stream(stream),
            Content::Buffered | Content::Shared(_) => unreachable!("whole bodies go to the output"),
        }
    }

    /// Whether it holds bytes that the client has not taken.
    pub fn awaits_reader(&self) -> bool {
        match self {
            Self::Stream(_) => false,
            #[cfg(target_os = "linux")]
            Self::File(file) => file.awaits_socket(),
            #[cfg(target_os = "linux")]
            Self::AwaitingPipe(..) => false,
        }
    }
}

impl Session {
    /// Returns whether the body is over.
    #[inline(never)]
    pub fn write_stream(&mut self, link: &mut Link) -> Result<bool, Ending> {
        let Some(mut sending) = self.sending.take() else { return Ok(true) };
        #[cfg(target_os = "linux")]
        if let Source::AwaitingPipe(file, is_due) = &sending.source
            && is_due.get()
        {
            sending.source = match Splice::new(file.clone(), link.socket) {
                Ok(splice) => Source::File(splice),
                Err(file) => Source::Stream(file.stream()),
            };
        }
        let is_over = match &mut sending.source {
            #[cfg(target_os = "linux")]
            Source::AwaitingPipe(..) => Ok(false),
            Source::Stream(stream) => {
                self.take_chunks(stream, &mut sending.framing, &sending.exchange, link)
            }
            #[cfg(target_os = "linux")]
            Source::File(file) => self.splice(file, &sending.exchange, link),
        };
        match is_over {
            Ok(false) => self.sending = Some(sending),
            Ok(true) => self.retire(sending.exchange),
            Err(error) => self.cut_stream(sending, &error)?,
        }
        Ok(self.sending.is_none())
    }

    #[cfg(target_os = "linux")]
    fn splice(&mut self, file: &mut Splice, exchange: &Exchange, link: &mut Link) -> Result<bool> {
        // What is in the output comes before the file.
        let flushed = self.output.flush(link.socket, false);
        self.count_sent(flushed.map_err(|error| Error::of_kind(ErrorKind::Closed, error))?, link);
        if self.output.is_empty() {
            let sent = file.send(link.socket)?;
            self.count_sent(sent, link);
            exchange.extras().body_bytes_sent += sent as u64;
        }
        Ok(file.is_done())
    }

    fn take_chunks(
        &mut self,
        stream: &Reader,
        framing: &mut Framing,
        exchange: &Exchange,
        link: &Link,
    ) -> Result<bool> {
        while self.output.len() < self.stream_high_water()
            && link.socket.is_writable()
            && let Poll::Ready(next) = stream.try_read()
        {
            let Some(chunk) = next? else {
                return write_end(&mut self.output, *framing).map(|()| true);
            };
            exchange.extras().body_bytes_sent += chunk.len() as u64;
            write_chunk(&mut self.output, framing, chunk)?;
        }
        Ok(false)
    }

    /// Ends the connection in a way that the client cannot take for the end of the body.
    #[cold]
    fn cut_stream(&mut self, sending: Sending, error: &Error) -> Result<(), Ending> {
        let is_socket_error =
            error.kind() == ErrorKind::Closed && !matches!(sending.source, Source::Stream(_));
        if is_socket_error {
            self.sending = Some(sending);
            return Err(Ending::Reset);
        } else if error.kind() != ErrorKind::Closed {
            log::error(format_args!(
                "an answer for {} was cut short: {error:?}",
                sending.label.text()
            ));
        }
        sending.exchange.close(CloseReason::Cut);
        if sending.framing == Framing::UntilClose {
            return Err(Ending::StreamFailed);
        }
        // The framing shows what is missing, so what was written can still be delivered.
        (self.ending, self.must_linger) = (Some(Ending::StreamFailed), true);
        self.abandon_requests(CloseReason::Cut);
        Ok(())
    }
}
