//! One request and its answer on one connection.

use super::Answer;
use super::call::Call;
use super::plan::Outgoing;
use crate::http::{Method, list};
use crate::input::coding::Coding;
use crate::message::{BodyBuffer, BodyStream, Headers};
use crate::proto::Stopped;
use crate::proto::h1::{
    BodyDecoder, BodyEncoder, Framing, HeadDecoder, OUTPUT_HIGH_WATER, Pumped, ReceivedHead,
    decode_body, with_field_space,
};
use crate::transport::{Arrival, Input, Wire};
use crate::{Error, ErrorKind, Result, Trailers};
use rondel_reactor::plumbing::WriteQueue;
use rondel_reactor::plumbing::memory::{self, Level};
use std::io;
use std::rc::Rc;
use std::time::Duration;

const HEAD_SIZE: usize = 64 << 10;
const HEAD_FIELDS: usize = 128;
/// A response up to this size is still gathered while memory is short.
const SMALL_BODY: usize = 64 << 10;

pub(super) struct RoundTrip {
    call: Rc<Call>,
    method: Method,
    upload: Option<BodyEncoder>,
    is_on_reused: bool,
    /// The upstream may have answered before it stopped reading, so this is not yet the outcome.
    write_failure: Option<io::Error>,
    has_heard: bool,
    heads: HeadDecoder,
    input: Input,
    incoming: Option<Incoming>,
}

/// An answer whose head has come.
struct Incoming {
    decoder: BodyDecoder,
    ends_at_close: bool,
    body: BodyBuffer,
    /// Present if it is chunked.
    trailers: Option<Trailers>,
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

impl RoundTrip {
    pub fn new(call: Rc<Call>, output: &mut WriteQueue, is_on_reused: bool) -> Self {
        let mut plan = call.plan.borrow_mut();
        let framing = plan.encode_head(output.tail());
        let reader = match &mut plan.body {
            Outgoing::Whole(body) if framing == Some(Framing::Chunked) => Some(body.clone().into()),
            Outgoing::Whole(body) => {
                output.push_shared(body);
                None
            }
            Outgoing::Stream(stream) => stream.take(),
        };
        let upload = reader.zip(framing).map(|(reader, framing)| {
            let mut stream = BodyStream::new(reader);
            if let Some(trailers) = plan.trailers_to_send() {
                stream.end_with(trailers);
            }
            BodyEncoder::new(stream, framing)
        });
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
            input: Input::default(),
            incoming: None,
        }
    }

    /// Does a turn's work, and says how the trip has ended, if it has.
    pub fn serve(&mut self, wire: &mut Wire, output: &mut WriteQueue) -> Option<End> {
        if self.call.is_over() {
            return Some(End::Failed(Error::new("nobody waits for the answer")));
        }
        let was_answered = self.answer().is_some();
        if self.call.wants_more()
            && let Err(end) = self.receive(wire)
        {
            return Some(if was_answered { End::Answered { keep_for: None } } else { end });
        }
        if self.answer().is_none_or(|answer| answer.is_success) {
            self.send(wire, output);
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
        if wire.has_more(&self.input) && self.call.wants_more() {
            wire.waker().wake();
        }
        None
    }

    /// Whether its deadline has passed, so that the socket should be tried whatever poll has said.
    pub fn is_late(&self) -> bool {
        self.call.is_late.get()
    }

    /// Whether its response has begun and is read as a stream, which may go on for any time.
    pub fn is_open_stream(&self) -> bool {
        self.incoming.is_some() && self.call.is_streamed()
    }

    /// The answer, once all that is wanted of it has come.
    fn answer(&self) -> Option<&Incoming> {
        self.incoming.as_ref().filter(|it| it.decoder.is_done() || it.is_redirect)
    }

    pub fn send(&mut self, wire: &mut Wire, output: &mut WriteQueue) {
        if self.write_failure.is_some() {
            return;
        }
        if let Some(upload) = &mut self.upload {
            match upload.pump(output, OUTPUT_HIGH_WATER) {
                Ok(Pumped::Unfinished) => {}
                Ok(Pumped::Finished) => self.upload = None,
                Err(error) => return self.call.fail(error),
            }
        }
        match wire.flush(output, false) {
            Ok(0) => {}
            Ok(_) => self.call.note_progress(),
            Err(error) => {
                self.write_failure = Some(error);
                self.upload = None;
                wire.read_again_soon();
            }
        }
        if let Some(upload) = &self.upload
            && output.is_empty()
        {
            upload.stream.wake_when_ready(wire.waker());
        }
    }

    /// Reads once.
    fn receive(&mut self, wire: &mut Wire) -> Result<(), End> {
        let arrival = if let Some(Incoming { decoder, body, .. }) = &mut self.incoming
            && let Some(arrival) = wire.read_body_data(decoder, body, self.call.is_streamed())
        {
            arrival
        } else {
            let mut kept = std::mem::take(&mut self.input);
            let arrival = wire.read(&mut kept, |input| self.take_input(input));
            self.input = kept;
            arrival.map_err(End::Failed)?
        };
        match arrival {
            Arrival::Nothing => Ok(()),
            Arrival::Data => self.pass_on().map_err(End::Failed),
            Arrival::End => Err(self.end_of_input()),
            Arrival::Failed(error) => Err(lost(error)),
        }
    }

    fn end_of_input(&mut self) -> End {
        let ends_at_close = self.incoming.as_ref().is_some_and(|it| it.ends_at_close);
        match self.write_failure.take() {
            // A write that met a reset leaves the next read looking like a clean end.
            Some(error) if error.kind() == io::ErrorKind::ConnectionReset => lost(error),
            _ if ends_at_close => End::Answered { keep_for: None },
            Some(error) => lost(error),
            None => cut_short(),
        }
    }

    fn pass_on(&mut self) -> Result<()> {
        let Some(incoming) = self.incoming.as_mut().filter(|it| !it.is_redirect) else {
            return Ok(());
        };
        if incoming.decoder.is_done()
            && let Some(trailers) = incoming.trailers.take()
        {
            trailers.receive(incoming.decoder.trailers());
        }
        self.call.note_progress();
        self.call.pass_on(&mut incoming.body);
        let (gathered, limit) =
            (incoming.body.as_slice().len(), self.call.plan.borrow().answer_limit);
        if gathered as u64 > limit {
            return Err(too_large(limit));
        }
        if gathered > SMALL_BODY && memory::level() > Level::Normal {
            return Err(Error::of_kind(ErrorKind::Busy, "there is no memory for the answer"));
        }
        Ok(())
    }

    fn take_input(&mut self, input: &mut &[u8]) -> Result<Stopped> {
        self.has_heard = true;
        while self.incoming.is_none() {
            if !self.take_head(input)? {
                return Ok(Stopped::NeedsMore);
            }
        }
        if let Some(Incoming { decoder, body, keep_for, .. }) = &mut self.incoming {
            decode_body(decoder, input, body, self.call.is_streamed())?;
            // Bytes beyond the answer would be taken for the next one.
            if !input.is_empty() {
                *keep_for = None;
                *input = &[];
            }
        }
        Ok(Stopped::NeedsMore)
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
        let keep_for = patience(&headers).min(call.sender.idle_timeout());
        let keep_for = (head.keep_alive && !asked_to_close).then_some(keep_for);
        let is_redirect = plan.follow(head.status, &headers)?;
        let trailers = (head.framing == Framing::Chunked).then(Trailers::new);
        if !is_redirect {
            if let Framing::Length(length) = head.framing
                && !call.is_streamed()
                && length > plan.answer_limit
            {
                return Err(too_large(plan.answer_limit));
            }
            let mut answer = Answer::new(head.status, headers, plan.url.clone());
            answer.trailers = trailers.clone();
            let has_body = head.framing != Framing::Length(0);
            let is_gzip = plan.decompresses && has_body && answer.take_gzip();
            call.take_head(answer, if is_gzip { Coding::Gzip } else { Coding::Identity });
        }
        let (decoder, ends_at_close) =
            (BodyDecoder::new(head.framing, u64::MAX), head.framing == Framing::UntilClose);
        let is_success = head.status < 300;
        let body = BodyBuffer::default();
        Ok(Incoming { decoder, ends_at_close, body, trailers, keep_for, is_redirect, is_success })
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
                call.sender.clone().send(call)
            }
            (End::Answered { .. }, incoming) => {
                call.finish(incoming.map(|mut it| it.body.take()).unwrap_or_default())
            }
            // The upstream probably closed it as idle, just as it was used.
            (End::Failed(_), _) if is_stale => {
                call.sender.clone().send_afresh(call);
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
    End::Failed(if error.to_string().contains("CaUsedAsEndEntity") {
        Error::new(error).context(advice)
    } else {
        error.into()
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
