use crate::pool::offload_transfer;
use crate::stream::{Flow, Reader, Writer, pipe};
use crate::{Next, Reply, Request, Response, Result, health};
use bytes::Bytes;
use flate2::{Compress, Compression, FlushCompress};
use mediatype::{MediaType, names};
use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

/// Under this size, a body fits in one packet as it is.
const WORTHWHILE: usize = 1024;
/// A piece up to this size takes less time to compress than to send to the pool and back.
const ON_LOOP: usize = 16 << 10;
/// Once the loop is this busy, all compression goes to the pool.
const LAG_LIMIT: Duration = Duration::from_millis(20);
/// No one job holds a pool thread for long.
const PIECE: usize = 256 << 10;
/// Most of level 6's saving, in about half its time.
const LEVEL: Compression = Compression::new(3);

thread_local! {
    /// A compressor is a third of a megabyte, which costs more to allocate than a small body does
    /// to compress.
    static SPARE: Cell<Option<Compress>> = const { Cell::new(None) };
}

/// Compresses text, JSON, XML and the like with gzip, for clients that accept it.
///
/// Large bodies are compressed on the pool. Each piece of a stream can be decoded as it arrives.
/// Bodies under 1 KiB, ranges, and answers with `Content-Encoding` or `no-transform` are left alone.
pub fn compression() -> impl Fn(&Request, Response, Next) {
    |req, res, next| {
        let accepted = req.accepts_encoding("gzip");
        let has_weak_tag = req.header("if-none-match").is_some_and(|tags| tags.contains("W/"));
        res.on_send(move |reply| {
            let revalidated = reply.status() == 304 && has_weak_tag;
            if !revalidated && !is_compressible(reply) {
                return Ok(());
            }
            reply.vary("accept-encoding");
            if !accepted {
                return Ok(());
            }
            // The bytes differ from the plain ones, so the tag can no longer be strong.
            if let Some(tag) = reply.header("etag").filter(|tag| tag.starts_with('"')) {
                reply.set_header("etag", &format!("W/{tag}"))?;
            }
            if revalidated { Ok(()) } else { compress(reply) }
        });
        next.run(req, res);
    }
}

fn is_compressible(reply: &Reply) -> bool {
    let is_text = |media: MediaType| {
        let textual = [names::JSON, names::XML, names::JAVASCRIPT, names::WASM];
        media.ty == names::TEXT
            || textual.contains(&media.suffix.unwrap_or(media.subty))
            || media.subty == "x-ndjson"
    };
    reply.body().is_none_or(|body| body.len() >= WORTHWHILE)
        && !matches!(reply.status(), 204..=206 | 304)
        && reply.header("content-encoding").is_none()
        && !reply.has_token("cache-control", "no-transform")
        && reply
            .header("content-type")
            .and_then(|text| MediaType::parse(text).ok())
            .is_some_and(is_text)
}

fn compress(reply: &mut Reply) -> Result<()> {
    reply.remove_header("accept-ranges");
    match reply.body().filter(|body| fits_on_loop(body)) {
        Some(body) => {
            let mut gzip = Gzip::new();
            let compressed = gzip.push(body, FlushCompress::Finish)?;
            gzip.recycle();
            reply.set_body(compressed);
        }
        None => {
            let compressed = compress_stream(reply.take_body());
            reply.set_body(compressed);
        }
    }
    reply.set_header("content-encoding", "gzip")
}

fn fits_on_loop(piece: &[u8]) -> bool {
    piece.len() <= ON_LOOP && health::lag() < LAG_LIMIT
}

struct Gzip(Compress);

impl Gzip {
    fn new() -> Self {
        Self(SPARE.take().unwrap_or_else(|| Compress::new_gzip(LEVEL, 15)))
    }

    fn push(&mut self, mut input: &[u8], flush: FlushCompress) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        // Room left over shows that everything has been flushed.
        while output.len() == output.capacity() || !input.is_empty() {
            output.reserve(input.len() / 2 + 64);
            let before = self.0.total_in();
            self.0.compress_vec(input, &mut output, flush)?;
            input = &input[(self.0.total_in() - before) as usize..];
        }
        Ok(output)
    }

    fn recycle(mut self) {
        self.0.reset();
        SPARE.set(Some(self.0));
    }
}

fn compress_stream(plain: Reader) -> Reader {
    let (output, compressed) = pipe();
    let pump = Rc::new(Pump { output: output.clone(), gzip: Cell::new(None) });
    let last = pump.clone();
    let flow = plain.on_data(move |chunk, flow| {
        flow.pause();
        pump.clone().push(chunk, flow.clone())
    });
    flow.on_end(move |end| last.output.finish(end.and_then(|()| last.finish())));
    output.on_close(move || flow.close());
    compressed
}

struct Pump {
    output: Writer,
    /// Absent before the first chunk, and while it is on the pool.
    gzip: Cell<Option<Gzip>>,
}

impl Pump {
    /// Compresses `rest` piece by piece, at the client's pace, and then resumes `flow`.
    fn push(self: Rc<Self>, mut rest: Bytes, flow: Flow) -> Result<()> {
        if rest.is_empty() || self.output.is_closed() {
            flow.resume();
            return Ok(());
        }
        let piece = rest.split_to(rest.len().min(PIECE));
        let on_loop = fits_on_loop(&piece);
        let mut gzip = self.gzip.take().unwrap_or_else(Gzip::new);
        let job = move || Ok((gzip.push(&piece, FlushCompress::Sync)?, gzip));
        let done = move |result: Result<(Vec<u8>, Gzip)>| {
            let (compressed, gzip) = result?;
            self.gzip.set(Some(gzip));
            if self.output.write(compressed) {
                return self.push(rest, flow);
            }
            self.output.ready().then(|_| self.push(rest, flow));
            Ok(())
        };
        if on_loop {
            return done(job());
        }
        offload_transfer(job).then(done);
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        let mut gzip = self.gzip.take().unwrap_or_else(Gzip::new);
        self.output.write(gzip.push(&[], FlushCompress::Finish)?);
        gzip.recycle();
        Ok(())
    }
}
