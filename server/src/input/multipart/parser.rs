//! multer, which reads from an async stream, turned round to be fed by hand.

use super::disposition::Disposition;
use crate::input::media_type::Mime;
use crate::{Error, Result, lock};
use bytes::Bytes;
use futures_core::Stream;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

const PART_LIMIT: usize = 1000;
/// multer holds a preamble or a part's headers until they end, and searches them again at each chunk.
const HEAD_LIMIT: usize = 16 << 10;

pub(super) enum Piece {
    /// Call `feed`.
    Hungry,
    Begin(PartHead),
    Data(Bytes),
    End,
    Done,
}

pub(super) struct PartHead {
    pub name: String,
    pub file_name: Option<String>,
    pub content_type: Option<String>,
}

pub(super) struct Parser {
    multipart: multer::Multipart<'static>,
    field: Option<multer::Field<'static>>,
    input: Input,
    /// What has been fed since the last piece came out.
    undigested: usize,
}

/// multer needs its source to be `Send`.
#[derive(Clone, Default)]
struct Input(Arc<Mutex<Supply>>);

#[derive(Default)]
enum Supply {
    #[default]
    Empty,
    /// multer has asked for more, and there was none.
    Exhausted,
    Chunk(Bytes),
    Ended,
}

impl Stream for Input {
    type Item = Result<Bytes, Infallible>;

    fn poll_next(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut supply = lock(&self.0);
        match std::mem::take(&mut *supply) {
            Supply::Chunk(chunk) => Poll::Ready(Some(Ok(chunk))),
            Supply::Ended => Poll::Ready(None),
            Supply::Empty | Supply::Exhausted => {
                *supply = Supply::Exhausted;
                Poll::Pending
            }
        }
    }
}

impl Parser {
    pub fn new(media_type: &Mime) -> Result<Self> {
        let Some(boundary) = media_type.get_parameter("boundary").filter(|it| !it.is_empty())
        else {
            return Err(Error::with_status(400, "Content-Type has no multipart boundary"));
        };
        let input = Input::default();
        let multipart = multer::Multipart::new(input.clone(), boundary);
        Ok(Self { multipart, field: None, input, undigested: 0 })
    }

    /// Gives the parser the next chunk, or the end.
    pub fn feed(&mut self, chunk: Option<Bytes>) {
        self.undigested += chunk.as_ref().map_or(0, Bytes::len);
        *lock(&self.input.0) = chunk.map_or(Supply::Ended, Supply::Chunk);
    }

    pub fn next(&mut self) -> Result<Piece> {
        let piece = self.poll()?;
        if !matches!(piece, Piece::Hungry) {
            self.undigested = 0;
        } else if self.undigested > HEAD_LIMIT {
            let why = format!("no boundary or end of headers came within {HEAD_LIMIT} bytes");
            return Err(malformed_because(&why, " (its lines must end with CRLF)"));
        }
        Ok(piece)
    }

    fn poll(&mut self) -> Result<Piece> {
        let cx = &mut Context::from_waker(Waker::noop());
        loop {
            match &mut self.field {
                Some(field) => match Pin::new(field).poll_next(cx) {
                    Poll::Ready(Some(data)) => return data.map(Piece::Data).map_err(malformed),
                    Poll::Ready(None) => {
                        self.field = None;
                        return Ok(Piece::End);
                    }
                    Poll::Pending => {}
                },
                None => match self.multipart.poll_next_field(cx).map_err(malformed)? {
                    Poll::Ready(Some(field)) => {
                        return head_of(self.field.insert(field)).map(Piece::Begin);
                    }
                    Poll::Ready(None) => return Ok(Piece::Done),
                    Poll::Pending => {}
                },
            }
            if matches!(*lock(&self.input.0), Supply::Exhausted) {
                return Ok(Piece::Hungry);
            }
        }
    }
}

fn head_of(field: &multer::Field) -> Result<PartHead> {
    if field.index() >= PART_LIMIT {
        return Err(Error::with_status(413, format!("the form has more than {PART_LIMIT} parts")));
    }
    let header = |name| field.headers().get(name).map(|value| value.as_bytes());
    let Disposition { name, file_name } =
        header("content-disposition").map(Disposition::parse).unwrap_or_default();
    let Some(name) = name else {
        return Err(Error::with_status(400, "a part of the form has no name"));
    };
    // Forms have no use for these codings (RFC 7578 4.7), but one must not pass for the contents.
    let coding = header("content-transfer-encoding").unwrap_or_default().to_ascii_lowercase();
    if !matches!(&*coding, b"" | b"7bit" | b"8bit" | b"binary") {
        let coding = String::from_utf8_lossy(&coding);
        let why =
            format!("the part {name:?} has Content-Transfer-Encoding {coding:?}: send it as it is");
        return Err(Error::with_status(400, why));
    }
    let content_type = header("content-type").map(|value| String::from_utf8_lossy(value).into());
    Ok(PartHead { name, file_name, content_type })
}

fn malformed(error: multer::Error) -> Error {
    use multer::Error::{IncompleteFieldData, IncompleteHeaders, IncompleteStream};
    let advice = match error {
        IncompleteFieldData { .. } | IncompleteHeaders | IncompleteStream => {
            " (its lines must end with CRLF, and it must end with the boundary and `--`)"
        }
        _ => "",
    };
    malformed_because(&error.to_string(), advice)
}

fn malformed_because(why: &str, advice: &str) -> Error {
    Error::with_status(400, format!("the multipart form is malformed: {why}{advice}"))
}
