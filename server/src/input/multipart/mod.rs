//! Multipart forms (RFC 7578), with their files as streams.

mod disposition;
mod parser;
mod parts;
mod upload;

pub use upload::{SavedFile, Upload};

use super::fields::from_form;
use super::media_type::Mime;
use crate::stream::{Reader, Writer, pipe};
use crate::{Error, Promise, Request, Result, spawn};
use bytes::Bytes;
use parser::Piece;
use parts::Parts;
use serde::de::DeserializeOwned;
use upload::Saved;

/// The text fields of a streamed form together, which are held in memory.
const TEXT_LIMIT: usize = 1 << 20;

/// A multipart form that has been read to its end.
pub struct Multipart<T> {
    /// What became of each file, in the order sent.
    pub files: Vec<T>,
    fields: Vec<(String, String)>,
}

opaque_debug!(Multipart<T>);

impl<T> Multipart<T> {
    /// The text fields, as [`Request::form`] gives them.
    #[track_caller]
    pub fn fields<F: DeserializeOwned>(&self) -> Result<F> {
        from_form(self.fields.iter().map(|(name, text)| (name.into(), Some(text.into()))).collect())
    }
}

impl Request<'_> {
    /// Reads a multipart form, giving each file to `on_file` as a stream, one after another.
    ///
    /// A part is a file if it has a file name, or is not text. File inputs that were left empty are
    /// skipped. On a route that [streams](crate::Route::stream_body) its body, no file is held in
    /// memory. A form may have 1,000 parts and 1 MiB of text.
    ///
    /// ```
    /// # let mut app = rondel::App::new();
    /// app.post("/photos", |req, res| {
    ///     req.multipart(|file| file.save_in("photos")).on_ok(|form| {
    ///         res.json(&Vec::from_iter(form.files.iter().map(|file| &file.path)));
    ///     });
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
        let parts = match self.media_type().filter(|media| media.matches("multipart", "form-data"))
        {
            Some(media) => {
                self.check_not_compressed().and_then(|()| Parts::new(&media, TEXT_LIMIT))
            }
            None => Err(self.wrong_type("multipart/form-data")),
        };
        let parts = match parts {
            Ok(parts) => parts,
            Err(error) => return Promise::ready(Err(error)),
        };
        let body = self.stream();
        spawn(async move {
            let saved = Saved::default();
            let form = read_form(parts, body, on_file, &saved).await;
            if form.is_err() {
                saved.remove().await;
            }
            form
        })
    }
}

async fn read_form<T: 'static>(
    mut parts: Parts,
    mut body: Reader,
    mut on_file: impl FnMut(Upload) -> Promise<T>,
    saved: &Saved,
) -> Result<Multipart<T>> {
    let mut files = Vec::new();
    loop {
        match next_piece(&mut parts, &mut body).await? {
            Piece::Begin(head) => {
                let (writer, reader) = pipe();
                let outcome = on_file(Upload::new(head, reader, saved.clone()));
                match copy_file(&mut parts, &mut body, &writer).await {
                    Ok(()) => writer.end(),
                    Err(error) if writer.is_closed() => {
                        outcome.await?;
                        return Err(error);
                    }
                    Err(error) => {
                        // The file's consumer reports the error, once it has cleaned up.
                        writer.fail(error);
                        outcome.await?;
                        return Err(Error::with_status(400, "a file of the form was cut short"));
                    }
                }
                files.push(outcome.await?);
            }
            Piece::Done => {
                // Reading past the last boundary lets the connection be used again.
                while body.next().await?.is_some() {}
                return Ok(Multipart { files, fields: parts.fields });
            }
            // The rest of a file whose consumer has stopped.
            Piece::Data(_) | Piece::End | Piece::Hungry => {}
        }
    }
}

/// Copies the current file until it ends, or its consumer stops reading.
async fn copy_file(parts: &mut Parts, body: &mut Reader, file: &Writer) -> Result<()> {
    while let Piece::Data(data) = next_piece(parts, body).await? {
        if !file.write(data) && file.ready().await.is_err() {
            break;
        }
    }
    Ok(())
}

async fn next_piece(parts: &mut Parts, body: &mut Reader) -> Result<Piece> {
    loop {
        match parts.next()? {
            Piece::Hungry => parts.parser.feed(body.next().await?),
            piece => return Ok(piece),
        }
    }
}

/// The text fields of a form that is all here.
pub(super) fn text_fields(media_type: &Mime, body: Bytes) -> Result<Vec<(String, String)>> {
    let mut parts = Parts::new(media_type, usize::MAX)?;
    let mut body = Some(body);
    // Some clients call any value `application/octet-stream`, and here nothing takes it as a file.
    let mut unnamed = None;
    loop {
        match parts.next()? {
            Piece::Hungry => parts.parser.feed(body.take()),
            Piece::Begin(head) if head.file_name.is_none() => {
                unnamed = Some((head.name, Vec::new()))
            }
            Piece::Begin(_) => {}
            Piece::Data(data) => {
                if let Some((_, value)) = &mut unnamed {
                    value.extend_from_slice(&data);
                }
            }
            Piece::End => {
                if let Some((name, value)) = unnamed.take()
                    && let Ok(text) = String::from_utf8(value)
                {
                    parts.fields.push((name, text));
                }
            }
            Piece::Done => return Ok(parts.fields),
        }
    }
}
