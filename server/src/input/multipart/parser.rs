//! multra, which reads from an async stream, turned round to be fed by hand.

use crate::{Error, Result, lock};
use bytes::Bytes;
use futures_core::Stream;
use mediatype::{MediaType, ReadParams, names};
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

const PART_LIMIT: usize = 1000;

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
    multipart: multra::Multipart<'static>,
    field: Option<multra::Field<'static>>,
    input: Input,
}

/// multra needs its source to be `Send`.
#[derive(Clone, Default)]
struct Input(Arc<Mutex<Supply>>);

#[derive(Default)]
enum Supply {
    #[default]
    Empty,
    /// multra has asked for more, and there was none.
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
    pub fn new(media_type: &MediaType) -> Result<Self> {
        let Some(boundary) = media_type.get_param(names::BOUNDARY) else {
            return Err(Error::with_status(400, "Content-Type has no multipart boundary"));
        };
        let input = Input::default();
        let multipart = multra::Multipart::try_new(input.clone(), boundary.unquoted_str());
        Ok(Self { multipart: multipart.map_err(malformed)?, field: None, input })
    }

    /// Gives the parser the next chunk, or the end.
    pub fn feed(&mut self, chunk: Option<Bytes>) {
        *lock(&self.input.0) = chunk.map_or(Supply::Ended, Supply::Chunk);
    }

    pub fn next(&mut self) -> Result<Piece> {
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

fn head_of(field: &multra::Field) -> Result<PartHead> {
    if field.index() >= PART_LIMIT {
        return Err(Error::with_status(413, format!("the form has more than {PART_LIMIT} parts")));
    }
    let Some(name) = field.name() else {
        return Err(Error::with_status(400, "a part of the form has no name in UTF-8"));
    };
    Ok(PartHead {
        name: name.into(),
        file_name: field.file_name().map(String::from),
        content_type: field.content_type().map(ToString::to_string),
    })
}

fn malformed(error: multra::Error) -> Error {
    use multra::Error::{IncompleteFieldData, IncompleteHeaders, IncompleteStream};
    let advice = match error {
        IncompleteFieldData { .. } | IncompleteHeaders | IncompleteStream => {
            " (its lines must end with CRLF, and it must end with the boundary and `--`)"
        }
        _ => "",
    };
    Error::with_status(400, format!("the multipart form is malformed: {error}{advice}"))
}
