//! A file of a form, and saving it.

use super::parser::PartHead;
use crate::stream::Reader;
use crate::{Error, Promise, Result, fs};
use rondel_reactor::plumbing::offload_transfer;
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// A file in a multipart form, as it arrives.
#[non_exhaustive]
pub struct Upload {
    /// The name of its form field.
    pub field: String,
    /// What the client calls it, without folders, leading dots or control characters; `file` if that
    /// leaves nothing. Other uploads may have the same name, so do not save it under this one.
    pub file_name: String,
    /// The type that the client claims for it.
    pub content_type: Option<String>,
    /// Its contents. Drop this to skip the file.
    pub body: Reader,
    saved: Saved,
}

opaque_debug!(Upload);

/// An [`Upload`] that is on the disk.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SavedFile {
    /// Where it is.
    pub path: PathBuf,
    /// Its length in bytes.
    pub length: u64,
    /// The name of its form field.
    pub field: String,
    /// What the client [calls it](Upload::file_name).
    pub file_name: String,
    /// The type that the client claims for it.
    pub content_type: Option<String>,
}

impl Upload {
    pub(super) fn new(head: PartHead, body: Reader, saved: Saved) -> Self {
        let file_name = base_name(head.file_name.as_deref().unwrap_or_default());
        Self { field: head.name, file_name, content_type: head.content_type, body, saved }
    }

    /// Saves the file in `folder` under a new random name, so that it can replace no other. If the
    /// rest of the form then fails, the file is removed again.
    #[track_caller]
    pub fn save_in(self, folder: impl AsRef<Path>) -> Promise<SavedFile> {
        let Self { field, file_name, content_type, body, saved } = self;
        let path = match random_name() {
            Ok(name) => folder.as_ref().join(name),
            Err(error) => return Promise::ready(Err(error)),
        };
        fs::save(&path, body).map(move |length| {
            saved.0.borrow_mut().push(path.clone());
            Ok(SavedFile { path, length, field, file_name, content_type })
        })
    }
}

fn random_name() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::new(error).context("cannot name the file"))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// A name that cannot lead out of a folder, or hide in it.
fn base_name(sent: &str) -> String {
    let name = sent.rsplit(['/', '\\']).next().unwrap_or_default().replace(char::is_control, "");
    match name.trim_start_matches('.') {
        "" => "file".into(),
        name => name.into(),
    }
}

/// The files that [`Upload::save_in`] has made for one form.
#[derive(Clone, Default)]
pub(super) struct Saved(Rc<RefCell<Vec<PathBuf>>>);

impl Saved {
    /// The handler never learns the names of a failed form's files, so nobody else could remove them.
    pub async fn remove(self) {
        for path in self.0.take() {
            // The form's own failure is the one to report.
            let _ = offload_transfer(move || Ok(std::fs::remove_file(path)?)).await;
        }
    }
}
