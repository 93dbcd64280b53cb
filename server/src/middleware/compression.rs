//! Which responses are compressed.

use crate::input::media_type;
use crate::{Next, Reply, Request, Response, Result, gzip};

/// Under this size, a body fits in one packet as it is.
const WORTHWHILE: usize = 1024;

/// Compresses text, JSON, XML and the like with gzip, for clients that accept it.
///
/// Large bodies are compressed on threads of the pool that do nothing else, and are sent as they are
/// while those are far behind. Each piece of a stream can be decoded as it arrives. Bodies under
/// 1 KiB, ranges, and responses with `Content-Encoding` or `no-transform` are left alone.
pub fn compression() -> impl Fn(&Request, Response, Next) {
    |req, res, next| {
        let is_accepted = req.accepts_encoding("gzip");
        let has_weak_tag = req.header("if-none-match").is_some_and(|tags| tags.contains("W/"));
        res.on_send(move |reply| {
            if reply.status() == 304 {
                // It has no type or body by which to tell whether the full response was compressed.
                reply.vary("accept-encoding");
                if is_accepted && has_weak_tag {
                    weaken_tag(reply)?;
                }
            } else if is_compressible(reply) {
                reply.vary("accept-encoding");
                if is_accepted {
                    compress(reply)?;
                }
            }
            Ok(())
        });
        next.run(req, res);
    }
}

fn is_compressible(reply: &Reply) -> bool {
    reply.body().is_none_or(|body| body.len() >= WORTHWHILE)
        && !matches!(reply.status(), 204..=206)
        && reply.header("content-encoding").is_none()
        && !reply.has_token("cache-control", "no-transform")
        && reply.header("content-type").and_then(media_type::parse).is_some_and(|media| {
            let format = media_type::format(&media);
            media.type_ == "text"
                || ["json", "xml", "javascript", "wasm", "x-ndjson"].contains(&format)
        })
}

fn compress(reply: &mut Reply) -> Result<()> {
    if let Some(body) = reply.body().filter(|body| gzip::fits_on_loop(body)) {
        let compressed = gzip::compress(body)?;
        reply.set_body(compressed);
    } else if gzip::is_backlogged() {
        return Ok(());
    } else {
        let compressed = gzip::compress_stream(reply.take_body());
        reply.set_body(compressed);
    }
    reply.remove_header("accept-ranges");
    weaken_tag(reply)?;
    reply.set_header("content-encoding", "gzip")
}

/// The bytes differ from the plain ones, so the tag can no longer be strong.
fn weaken_tag(reply: &mut Reply) -> Result<()> {
    match reply.header("etag").filter(|tag| tag.starts_with('"')) {
        Some(tag) => reply.set_header("etag", &format!("W/{tag}")),
        None => Ok(()),
    }
}
