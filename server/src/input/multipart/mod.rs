mod parser;

use super::text::{decode, encoding_of};
use crate::stream::{Reader, Writer, pipe};
use crate::{Error, Promise, Request, Result, spawn};
use bytes::Bytes;
use mediatype::{MediaType, names};
use parser::{Parser, PartHead, Piece};
use serde::de::DeserializeOwned;

/// The text fields of a streamed form together, which are held in memory.
const TEXT_LIMIT: usize = 1 << 20;

/// A file in a multipart form, as it arrives.
#[non_exhaustive]
pub struct Upload {
    /// The name of its form field.
    pub field: String,
    /// What the client calls it, without folders, leading dots or control characters.
    pub file_name: String,
    /// The type that the client claims for it.
    pub content_type: Option<String>,
    /// Its contents. Drop this to skip the file.
    pub body: Reader,
}

/// A multipart form that has been read to its end.
pub struct Multipart<T> {
    /// What became of each file, in the order sent.
    pub files: Vec<T>,
    fields: String,
}

impl<T> Multipart<T> {
    /// The text fields, as [`Request::form`] gives them.
    #[track_caller]
    pub fn fields<F: DeserializeOwned>(&self) -> Result<F> {
        super::form::from_fields(&self.fields)
    }
}

impl Request<'_> {
    /// Reads a multipart form, giving each file to `on_file` as a stream, one after another.
    ///
    /// On a route that [streams](crate::Route::stream_body) its body, no file is held in memory.
    /// A form may have 1,000 parts and 1 MiB of text. File inputs that were left empty are skipped.
    ///
    /// ```
    /// # let mut app = rondel::App::new();
    /// app.post("/photos", |req, res| {
    ///     req.multipart(|file| rondel::fs::save(format!("photos/{}", file.file_name), file.body))
    ///         .on_ok(|form| res.json(&form.files));
    /// })
    /// .stream_body(1 << 30);
    /// ```
    ///
    /// # Errors
    /// 415 for another type; 400 if it is malformed; 413 past a limit; or the error of a file.
    #[track_caller]
    pub fn multipart<T: 'static>(
        &self,
        on_file: impl FnMut(Upload) -> Promise<T> + 'static,
    ) -> Promise<Multipart<T>> {
        let parser = match self.media_type().filter(is_form_data) {
            Some(media_type) => self.check_not_compressed().and_then(|()| Parser::new(&media_type)),
            None => Err(self.wrong_type("multipart/form-data")),
        };
        match parser {
            Ok(parser) => spawn(read_form(parser, self.stream(), on_file)),
            Err(error) => Promise::ready(Err(error)),
        }
    }
}

pub(super) fn is_form_data(media_type: &MediaType) -> bool {
    media_type.ty == names::MULTIPART && media_type.subty == names::FORM_DATA
}

async fn read_form<T: 'static>(
    mut parser: Parser,
    mut body: Reader,
    mut on_file: impl FnMut(Upload) -> Promise<T>,
) -> Result<Multipart<T>> {
    let (mut fields, mut files) = (Fields::new(TEXT_LIMIT), Vec::new());
    let mut file: Option<(Writer, Promise<T>)> = None;
    loop {
        let piece = match parser.next() {
            Ok(Piece::Hungry) => {
                body.next().await.map(|chunk| parser.feed(chunk)).map(|()| Piece::Hungry)
            }
            piece => piece,
        };
        match (piece, file.take()) {
            // The file's consumer reports the error, once it has cleaned up.
            (Err(error), Some((writer, outcome))) if !writer.is_closed() => {
                writer.fail(error);
                outcome.await?;
                return Err(Error::with_status(400, "a file of the form was cut short"));
            }
            (Err(error), _) => return Err(error),
            (Ok(Piece::Done), _) => {
                // Reading past the last boundary lets the connection be used again.
                while body.next().await?.is_some() {}
                return Ok(Multipart { files, fields: fields.encoded });
            }
            (Ok(Piece::Begin(PartHead { name, file_name: Some(sent), content_type })), _)
                if !sent.is_empty() =>
            {
                let (writer, body) = pipe();
                let upload =
                    Upload { field: name, file_name: base_name(&sent), content_type, body };
                file = Some((writer, on_file(upload)));
            }
            (Ok(Piece::Data(data)), Some((writer, outcome))) => {
                if writer.write(data) || writer.ready().await.is_ok() {
                    file = Some((writer, outcome));
                } else {
                    // The consumer has stopped. If it failed, there is no need to read on.
                    files.push(outcome.await?);
                }
            }
            (Ok(Piece::End), Some((writer, outcome))) => {
                writer.end();
                files.push(outcome.await?);
            }
            (Ok(piece), current) => {
                file = current;
                fields.take(piece)?;
            }
        }
    }
}

/// The text fields of a form that is all here, URL-encoded.
pub(super) fn text_fields(media_type: &MediaType, body: Bytes) -> Result<String> {
    let (mut parser, mut fields) = (Parser::new(media_type)?, Fields::new(usize::MAX));
    let mut body = Some(body);
    loop {
        match parser.next()? {
            Piece::Hungry => parser.feed(body.take()),
            Piece::Done => return Ok(fields.encoded),
            piece => fields.take(piece)?,
        }
    }
}

/// Gathers text fields in URL-encoded form, so that both kinds of form fill a type alike.
struct Fields {
    encoded: String,
    current: Option<(PartHead, Vec<u8>)>,
    room: usize,
}

impl Fields {
    fn new(room: usize) -> Self {
        Self { encoded: String::new(), current: None, room }
    }

    fn take(&mut self, piece: Piece) -> Result<()> {
        match (piece, self.current.take()) {
            (Piece::Begin(head), _) if head.file_name.is_none() => {
                self.reserve(head.name.len())?;
                self.current = Some((head, Vec::new()));
            }
            (Piece::Data(data), Some((head, mut value))) => {
                self.reserve(data.len())?;
                value.extend_from_slice(&data);
                self.current = Some((head, value));
            }
            (Piece::End, Some((head, value))) => {
                let media_type =
                    head.content_type.as_deref().and_then(|text| MediaType::parse(text).ok());
                let what = format!("the field {:?}", head.name);
                let value = decode(encoding_of(media_type.as_ref())?, &value, &what)?;
                form_urlencoded::Serializer::new(&mut self.encoded).append_pair(&head.name, &value);
            }
            (_, current) => self.current = current,
        }
        Ok(())
    }

    fn reserve(&mut self, length: usize) -> Result<()> {
        let too_much =
            || Error::with_status(413, format!("the form has over {TEXT_LIMIT} bytes of text"));
        self.room = self.room.checked_sub(length).ok_or_else(too_much)?;
        Ok(())
    }
}

/// A name that cannot lead out of a folder, or hide in it.
fn base_name(sent: &str) -> String {
    let name = sent.rsplit(['/', '\\']).next().unwrap_or_default().replace(char::is_control, "");
    match name.trim_start_matches('.') {
        "" => "file".into(),
        name => name.into(),
    }
}
