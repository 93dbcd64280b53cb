//! How a response is framed, and its head.

use super::Turn;
use super::codec::{Framing, Persistence, ResponseHead};
use crate::dispatch::Inflight;
use crate::http::{Method, Version};
use crate::message::Reply;

/// What the head says of the body; `None` for a status that has none.
pub(super) fn framing_of(request: &Inflight, version: Version) -> Option<Framing> {
    let reply = request.reply();
    let is_head = request.method == Method::Head;
    Some(match (reply.status(), reply.body(), reply.stated_length) {
        (101 | 204 | 304, ..) => return None,
        (_, Some([]), Some(length)) if is_head => Framing::Length(length),
        (205, ..) => Framing::Length(0),
        _ if version == Version::Http11 && !is_head && request.has_trailers() => Framing::Chunked,
        (_, Some(body), _) => Framing::Length(body.len() as u64),
        (_, None, Some(length)) => Framing::Length(length),
        (_, None, None) if version == Version::Http10 => Framing::UntilClose,
        (_, None, None) => Framing::Chunked,
    })
}

#[inline(always)]
pub(super) fn write_head(
    request: &Inflight,
    reply: &Reply,
    framing: Option<Framing>,
    persistence: Persistence,
    turn: &mut Turn,
) {
    let (status, fields) = (reply.status(), reply.fields(framing.is_some()));
    ResponseHead { status, fields, date: turn.date, framing, persistence }
        .encode(turn.output.tail());
    request.on_head_sent(status, turn.carrier, &turn.dispatcher.stats);
}
