//! The body of a request, unless it came whole with its head.

use super::reading::Reading;
use super::session::{Link, Pending, Session};
use crate::Request;
use crate::codec::{BodyDecoder, Framing, Head, Refusal};
use crate::message::{Exchange, read_data_directly};
use crate::metrics::Ending;
use crate::routing::Endpoint;
use crate::stream::{Writer, pipe};
use crate::time::Time;
use std::rc::Rc;

/// The most that is reserved for a body on the word of its `Content-Length`.
const RESERVE_LIMIT: u64 = 1 << 20;

pub(super) struct Buffering {
    decoder: BodyDecoder,
    pub body: Vec<u8>,
    request: Request<'static>,
    endpoint: Rc<Endpoint>,
    pub pending: Pending,
}

pub(super) struct Streaming {
    decoder: BodyDecoder,
    /// What has been read in this turn.
    data: Vec<u8>,
    pub writer: Writer,
    pub exchange: Rc<Exchange>,
    pub keep_alive: bool,
}

impl Session {
    #[inline(never)]
    pub fn begin_body(
        &mut self,
        head: &Head,
        request: &Request,
        endpoint: &Rc<Endpoint>,
        pending: Pending,
        link: &Link,
    ) -> Result<(), Refusal> {
        let decoder = BodyDecoder::new(head.framing, pending.route.body_limit);
        let is_allowed = decoder.check_length();
        self.owes_continue = head.expects_continue;
        if pending.route.streams_body && is_allowed.is_ok() {
            let (writer, reader) = pipe();
            pending.exchange.extras().body = Some(reader);
            let (exchange, keep_alive) = (pending.exchange.clone(), head.keep_alive);
            self.reading = Reading::Streaming(Box::new(Streaming {
                decoder,
                data: Vec::new(),
                writer,
                exchange,
                keep_alive,
            }));
            // A body of no bytes is over already.
            self.read_body(&mut &[][..], link)?;
            endpoint.run(request);
            self.await_answer(pending, link);
        } else {
            let expected = if let Framing::Length(length) = head.framing { length } else { 0 };
            let body = Vec::with_capacity(expected.min(RESERVE_LIMIT) as usize);
            let (request, endpoint) = (request.to_owned(), endpoint.clone());
            self.reading = Reading::Buffering(Box::new(Buffering {
                decoder,
                body,
                request,
                endpoint,
                pending,
            }));
        }
        is_allowed
    }

    #[inline(never)]
    pub fn read_body(&mut self, input: &mut &[u8], link: &Link) -> Result<(), Refusal> {
        let keep_alive = match &mut self.reading {
            Reading::Buffering(buffering) => {
                buffering.decoder.decode(input, &mut buffering.body)?;
                buffering.decoder.is_done().then_some(buffering.pending.keep_alive)
            }
            Reading::Streaming(streaming) => {
                if let Some(pending) = self.queue.back_mut() {
                    pending.heard = Time::recent();
                }
                streaming.pass_on(input, link)?;
                streaming.decoder.is_done().then_some(streaming.keep_alive)
            }
            _ => {
                *input = &[];
                None
            }
        };
        let Some(keep_alive) = keep_alive else { return Ok(()) };
        self.owes_continue = false;
        let finished = std::mem::take(&mut self.reading);
        self.end_request(keep_alive);
        match finished {
            Reading::Buffering(buffering) => {
                let Buffering { body, request, endpoint, mut pending, .. } = *buffering;
                pending.heard = Time::recent();
                endpoint.run(&request.with_body(body.into()));
                self.await_answer(pending, link);
            }
            Reading::Streaming(streaming) => streaming.writer.end(),
            _ => {}
        }
        Ok(())
    }

    /// Reads into a large body's own buffer, if that is possible now.
    #[inline(never)]
    pub fn read_data_directly(&mut self, link: &mut Link) -> Option<Result<(), Ending>> {
        let outcome = match &mut self.reading {
            _ if !self.input.is_empty() => return None,
            Reading::Buffering(it) => {
                read_data_directly(link.socket, &mut it.decoder, &mut it.body, false)?
            }
            Reading::Streaming(it) => {
                read_data_directly(link.socket, &mut it.decoder, &mut it.data, true)?
            }
            _ => return None,
        };
        let Ok(Some(count @ 1..)) = outcome else { return Some(self.read_nothing(outcome, link)) };
        self.count_received(count, link);
        if let Err(refusal) = self.read_body(&mut &[][..], link) {
            self.refuse_input(refusal, link);
        }
        Some(Ok(()))
    }
}

impl Streaming {
    /// Gives the handler all the data in `input` as one chunk, however it was framed.
    fn pass_on(&mut self, input: &mut &[u8], link: &Link) -> Result<(), Refusal> {
        let mut data = std::mem::take(&mut self.data);
        self.decoder.decode(input, &mut data)?;
        if !self.writer.write(data) && !self.writer.is_closed() {
            let waker = link.socket.waker();
            self.writer.notify_when_ready(move || waker.wake());
        }
        Ok(())
    }
}
