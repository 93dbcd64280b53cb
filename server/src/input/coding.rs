//! Bodies that are not simply the content: compressed ones, and parts of a resource.

use crate::http::list;
use crate::message::Decoded;
use crate::stream::Reader;
use crate::{Error, Next, Request, Response, Result};

/// What `Content-Encoding` says was done to a body.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Coding {
    Identity,
    #[cfg(feature = "compression")]
    Gzip,
    Unsupported,
}

impl Coding {
    /// Reads the values of `Content-Encoding`.
    pub fn of<'a>(values: impl Iterator<Item = &'a [u8]>) -> Self {
        let is = |coding: &[u8], name: &str| coding.eq_ignore_ascii_case(name.as_bytes());
        let mut codings = values.flat_map(list).filter(|coding| !is(coding, "identity"));
        match (codings.next(), codings.next()) {
            (None, _) => Self::Identity,
            #[cfg(feature = "compression")]
            (Some(only), None) if is(only, "gzip") || is(only, "x-gzip") => Self::Gzip,
            (Some(_), _) => Self::Unsupported,
        }
    }
}

/// The first step for a request that has `Content-Encoding` or `Content-Range`. It gives the
/// middleware and the handler the content itself, or refuses the request in the handler's place.
pub(crate) fn prepare_body(req: &Request, res: Response, next: Next) -> Result<()> {
    let coding = req.coding_to_undo();
    if req.route_info().streams_body {
        if coding == Coding::Identity && !req.is_unwanted_part() {
            next.run(req, res);
        } else {
            // The handler may forward the body as it is, so nothing is done until it is read.
            next.run(&req.with_decoded(Decoded::Stream(decode_stream)), res);
        }
        return Ok(());
    }
    match coding {
        _ if req.is_unwanted_part() => next.refuse(req, res, partial_put()),
        Coding::Identity => next.run(req, res),
        _ if req.body().is_empty() => next.run(req, res),
        Coding::Unsupported => next.refuse(req, res, req.unsupported_coding()),
        #[cfg(feature = "compression")]
        Coding::Gzip => {
            let req = req.to_owned();
            let content = crate::gzip::decompress(req.bytes(), req.route_info().body_limit);
            content.then(move |content| match content {
                Ok(content) => next.run(&req.with_decoded(Decoded::Whole(content)), res),
                Err(error) => next.refuse(&req, res, error),
            });
        }
    }
    Ok(())
}

fn decode_stream(sent: &Request) -> Reader {
    match sent.coding_to_undo() {
        _ if sent.is_unwanted_part() => Reader::failed(partial_put()),
        Coding::Identity => sent.stream(),
        Coding::Unsupported => Reader::failed(sent.unsupported_coding()),
        #[cfg(feature = "compression")]
        Coding::Gzip => {
            crate::gzip::decompress_stream(sent.stream(), sent.route_info().body_limit, 400)
        }
    }
}

/// A handler that did not expect a part would store it as the whole (RFC 9110 14.5).
fn partial_put() -> Error {
    Error::with_status(400, "this route cannot take a PUT with Content-Range: send all of the body")
}

impl Request<'_> {
    fn is_unwanted_part(&self) -> bool {
        self.method() == "PUT"
            && !self.route_info().allows_content_range
            && self.header("content-range").is_some()
    }

    fn coding_to_undo(&self) -> Coding {
        if self.route_info().takes_raw_body {
            return Coding::Identity;
        }
        Coding::of(self.header_values("content-encoding"))
    }

    /// Gives the error for this request's coding, and has the response say what would do instead.
    pub(super) fn unsupported_coding(&self) -> Error {
        let can_decompress = cfg!(feature = "compression") && !self.route_info().takes_raw_body;
        let accepted = if can_decompress { "gzip" } else { "identity" };
        let added = self.exchange().reply.borrow_mut().set_header("accept-encoding", accepted);
        added.expect("the field is valid");
        let coding = self.header("content-encoding").unwrap_or_default();
        Error::with_status(
            415,
            format!("Content-Encoding {coding:?} is not supported: use {accepted}"),
        )
    }
}
