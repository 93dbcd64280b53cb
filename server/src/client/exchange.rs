//! One request and its answer on one connection.

use super::Answer;
use super::call::Call;
use super::plan::Outgoing;
use crate::codec::{
    BodyDecoder, Framing, HeadDecoder, Method, ReceivedHead, list, with_field_space,
};
use crate::input::coding::Coding;
use crate::message::{Headers, read_data_directly, write_chunk, write_end};
use crate::stream::Reader;
use crate::{Error, Result};
use rondel_reactor::plumbing::{Socket, WriteQueue, with_read_buffer};
use std::io;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

const HEAD_SIZE: usize = 64 << 10;
const HEAD_FIELDS: usize = 128;
/// With this much unsent, no more of a stream is taken.
const OUTPUT_HIGH_WATER: usize = 128 << 10;

pub(super) struct Exchange {
    call: Rc<Call>,
    method: Method,
    upload: Option<(Reader, Framing)>,
    is_on_reused: bool,
    /// The upstream may have answered before it stopped reading, so this is not yet the outcome.
    write_failure: Option<io::Error>,
    has_heard: bool,
    heads: HeadDecoder,
    partial_head: Vec<u8>,
    incoming: Option<Incoming>,
}

/// An answer whose head has come.
struct Incoming {
    decoder: BodyDecoder,
    ends_at_close: bool,
    body: Vec<u8>,
    keep_for: Option<Duration>,
    is_redirect: bool,
    /// An upstream that says yes at once may still be reading the request's body.
    is_success: bool,
}

pub(super) enum End {
    /// With how long the connection may then be kept, if it can be used again.
    Answered {
        keep_for: Option<Duration>,
    },

    Failed(Error),
}

impl Exchange {
    pub fn new(call: Rc<Call>, output: &mut WriteQueue, is_on_reused: bool) -> Self {
        let mut plan = call.plan.borrow_mut();
        let framing = plan.encode_head(output.tail());
        let upload = match &mut plan.body {
            Outgoing::Whole(body) => {
                output.push_shared(body);
                None
            }
            Outgoing::Stream(stream) => stream.take().zip(framing),
        };
        let method = Method::of(&plan.method);
        drop(plan);
        Self {
            call,
            method,
            is_on_reused,
            upload,
            write_failure: None,
            has_heard: false,
            heads: HeadDecoder::default(),
            partial_head: Vec::new(),
            incoming: None,
        }
    }

    /// Does a turn's work, and says how the exchange has ended, if it has.
    pub fn serve(&mut self, socket: &mut Socket, output: &mut WriteQueue) -> Option<End> {
        if self.call.is_over() {
            return Some(End::Failed(Error::new("nobody waits for the answer")));
        }
        if self.call.is_late.get() {
            socket.assume_ready();
        }
        let was_answered = self.answer().is_some();
        if self.call.wants_more()
            && let Err(end) = self.receive(socket)
        {
            return Some(if was_answered { End::Answered { keep_for: None } } else { end });
        }
        if self.answer().is_none_or(|answer| answer.is_success) {
            self.send(socket, output);
        }
        if let Some(answer) = self.answer() {
            let has_failed = self.write_failure.is_some();
            let is_all_sent = self.upload.is_none() && output.is_empty() && !has_failed;
            if is_all_sent || has_failed || !answer.is_success || self.call.is_late.get() {
                let is_clean = is_all_sent && answer.decoder.is_done();
                return Some(End::Answered { keep_for: answer.keep_for.filter(|_| is_clean) });
            }
            self.call.end_stream_early();
        }
        if socket.is_readable() && self.call.wants_more() {
            socket.waker().wake();
        }
        None
    }

    /// Whether its response has begun and is read as a stream, which may go on for any time.
    pub fn is_open_stream(&self) -> bool {
        self.incoming.is_some() && self.call.is_streamed()
    }

    /// The answer, once all that is wanted of it has come.
    fn answer(&self) -> Option<&Incoming> {
        self.incoming.as_ref().filter(|it| it.decoder.is_done() || it.is_redirect)
    }

    pub fn send(&mut self, socket: &mut Socket, output: &mut WriteQueue) {
        if self.write_failure.is_some() {
            return;
        } else if let Err(error) = self.take_upload(output) {
            return self.call.fail(error);
        }
        let waker = socket.waker();
        match output.flush(socket, false) {
            Ok(1..) => self.call.note_progress(),
            Ok(_) => {}
            Err(error) => {
                (self.write_failure, self.upload) = (Some(error), None);
                socket.assume_ready();
                waker.wake();
            }
        }
        if let Some((stream, _)) = self.upload.as_ref().filter(|_| output.is_empty()) {
            stream.notify_when_ready(move || waker.wake());
        }
    }

    fn take_upload(&mut self, output: &mut WriteQueue) -> Result<()> {
        while output.len() < OUTPUT_HIGH_WATER
            && let Some((stream, framing)) = &mut self.upload
            && let Poll::Ready(next) = stream.try_read()
        {
            match next? {
                Some(chunk) => write_chunk(output, framing, chunk)?,
                None => {
                    write_end(output, *framing)?;
                    self.upload = None;
                }
            }
        }
        Ok(())
    }

    /// Reads once.
    fn receive(&mut self, socket: &mut Socket) -> Result<(), End> {
        let is_streamed = self.call.is_streamed();
        let direct = self.incoming.as_mut().and_then(|Incoming { decoder, body, .. }| {
            read_data_directly(socket, decoder, body, is_streamed)
        });
        let count = match direct {
            Some(count) => count.map_err(lost)?,
            None => with_read_buffer(|buffer| {
                let count = socket.read(buffer).map_err(lost)?;
                self.take_input(&buffer[..count.unwrap_or(0)]).map_err(End::Failed).map(|()| count)
            })?,
        };
        // A write that met a reset leaves the next read looking like a clean end.
        let was_reset = self
            .write_failure
            .as_ref()
            .is_some_and(|it| it.kind() == io::ErrorKind::ConnectionReset);
        match (count, &mut self.incoming) {
            (Some(0), Some(Incoming { ends_at_close: true, .. })) if !was_reset => {
                Err(End::Answered { keep_for: None })
            }
            (Some(0), _) => Err(self.write_failure.take().map_or_else(cut_short, lost)),
            (Some(_), Some(incoming)) if !incoming.is_redirect => {
                self.call.note_progress();
                self.call.pass_on(&mut incoming.body);
                let limit = self.call.plan.borrow().answer_limit;
                if incoming.body.len() as u64 > limit {
                    Err(End::Failed(too_large(limit)))
                } else {
                    Ok(())
                }
            }
            _ => Ok(()),
        }
    }

    fn take_input(&mut self, input: &[u8]) -> Result<()> {
        if input.is_empty() {
            return Ok(());
        }
        self.has_heard = true;
        let mut kept = std::mem::take(&mut self.partial_head);
        let is_continued = !kept.is_empty();
        if is_continued {
            kept.extend_from_slice(input);
        }
        let mut input = if is_continued { &kept[..] } else { input };
        while self.incoming.is_none() {
            if !self.take_head(&mut input)? {
                let is_all_kept = is_continued && input.len() == kept.len();
                self.partial_head = if is_all_kept { kept } else { input.into() };
                return Ok(());
            }
        }
        if let Some(Incoming { decoder, body, keep_for, .. }) = &mut self.incoming {
            decoder.decode(&mut input, body)?;
            // Bytes beyond the answer would be taken for the next one.
            *keep_for = keep_for.filter(|_| input.is_empty());
        }
        Ok(())
    }

    /// Returns whether a whole head was at the front of `input`.
    fn take_head(&mut self, input: &mut &[u8]) -> Result<bool> {
        self.heads.skip_empty_lines(input);
        let bytes = *input;
        with_field_space(HEAD_FIELDS, |space| {
            let Some(head) = self.heads.decode_response(bytes, space, HEAD_SIZE, self.method)?
            else {
                return Ok(false);
            };
            *input = &bytes[head.length..];
            match head.status {
                101 => return Err(Error::new("the upstream switched protocols")),
                100..200 => {}
                // It was sent to an idle connection, as its farewell.
                408 if self.may_retry() => {
                    self.has_heard = false;
                    return Err(Error::new("the connection had timed out"));
                }
                200.. => self.incoming = Some(self.begin_answer(&head)?),
                status => return Err(Error::new(format!("{status} is not a status"))),
            }
            Ok(true)
        })
    }

    fn begin_answer(&self, head: &ReceivedHead) -> Result<Incoming> {
        let (call, headers) = (&self.call, Headers::unfolded(head.fields));
        let mut plan = call.plan.borrow_mut();
        let asked_to_close =
            plan.headers.get("connection").is_some_and(|it| it.eq_ignore_ascii_case("close"));
        let keep_for = patience(&headers).min(call.pool.settings.idle_timeout);
        let keep_for = (head.keep_alive && !asked_to_close).then_some(keep_for);
        let is_redirect = plan.follow(head.status, &headers)?;
        let mut body = Vec::new();
        if !is_redirect {
            if let Framing::Length(length) = head.framing
                && !call.is_streamed()
            {
                if length > plan.answer_limit {
                    return Err(too_large(plan.answer_limit));
                }
                body.try_reserve_exact(length as usize)?;
            }
            let mut answer = Answer::new(head.status, headers, plan.url.clone());
            let has_body = head.framing != Framing::Length(0);
            let is_gzip = plan.decompresses && has_body && answer.take_gzip();
            call.take_head(answer, if is_gzip { Coding::Gzip } else { Coding::Identity });
        }
        let (decoder, ends_at_close) =
            (BodyDecoder::new(head.framing, u64::MAX), head.framing == Framing::UntilClose);
        let is_success = head.status < 300;
        Ok(Incoming { decoder, ends_at_close, body, keep_for, is_redirect, is_success })
    }

    fn may_retry(&self) -> bool {
        self.is_on_reused && self.call.plan.borrow().may_repeat()
    }

    /// Ends the call, or sends it on its way again.
    pub fn conclude(self, end: End) {
        let is_stale = self.may_retry() && !self.has_heard && !self.call.is_over();
        let call = self.call;
        call.connection.set(None);
        match (end, self.incoming) {
            (End::Answered { .. }, Some(Incoming { is_redirect: true, .. })) => {
                call.pool.dispatch(call.clone())
            }
            (End::Answered { .. }, incoming) => {
                call.finish(incoming.map(|it| it.body).unwrap_or_default())
            }
            // The upstream probably closed it as idle, just as it was used.
            (End::Failed(_), _) if is_stale => {
                call.pool.dispatch_afresh(call.clone());
            }
            (End::Failed(error), _) => call.fail(error),
        }
    }
}

/// How long the upstream keeps an idle connection, less a margin for a request on its way.
fn patience(headers: &Headers) -> Duration {
    let seconds = headers.get_all("keep-alive").flat_map(list).find_map(|parameter| {
        let (name, value) = str::from_utf8(parameter).ok()?.split_once('=')?;
        name.eq_ignore_ascii_case("timeout").then(|| value.parse::<u64>().ok())?
    });
    seconds
        .map(Duration::from_secs)
        .map_or(Duration::MAX, |all| all - (all / 2).min(Duration::from_secs(1)))
}

fn lost(error: io::Error) -> End {
    // It is what `openssl req -x509` makes unless told otherwise, and rustls has no words for it.
    let advice = "a certificate that signs itself needs `basicConstraints=critical,CA:FALSE`";
    End::Failed(match error.to_string().contains("CaUsedAsEndEntity") {
        true => Error::new(error).context(advice),
        false => error.into(),
    })
}

fn cut_short() -> End {
    End::Failed(Error::new("the connection closed before the answer was complete"))
}

fn too_large(limit: u64) -> Error {
    Error::new(format!(
        "the answer is larger than {limit} bytes: use `open`, or raise `answer_limit`"
    ))
}
