//! Notes in SQLite, and their attachments in files. All of it blocks, and so runs on the pool.
//!
//! A change is on the disk before it is acknowledged. A file is complete before a row names it, so
//! a crash leaves at worst a file that no row names, and the next start removes that.

use rondel::{Error, Result};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};

/// The exclusive lock keeps a second copy of the service out of the folder.
const SCHEMA: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA foreign_keys = ON;
    CREATE TABLE IF NOT EXISTS notes (
        id INTEGER PRIMARY KEY AUTOINCREMENT, title TEXT NOT NULL, body TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS attachments (
        note INTEGER NOT NULL REFERENCES notes ON DELETE CASCADE, name TEXT NOT NULL,
        file TEXT NOT NULL UNIQUE, size INTEGER NOT NULL, PRIMARY KEY (note, name));";

#[derive(Deserialize)]
pub struct Draft {
    title: String,
    #[serde(default)]
    body: String,
}

impl Draft {
    pub fn checked(self) -> Result<Self> {
        if !(1..=200).contains(&self.title.trim().chars().count()) {
            Err(Error::with_status(422, "title: it must have from 1 to 200 characters"))
        } else if self.body.chars().count() > 10_000 {
            Err(Error::with_status(422, "body: it may have at most 10000 characters"))
        } else {
            Ok(self)
        }
    }
}

/// The latest `limit` notes whose ids are below `before`.
#[derive(Deserialize)]
#[serde(default)]
pub struct Page {
    before: i64,
    limit: u32,
}

impl Default for Page {
    fn default() -> Self {
        Self { before: i64::MAX, limit: 20 }
    }
}

impl Page {
    pub fn checked(self) -> Result<Self> {
        match self.limit {
            1..=100 => Ok(self),
            _ => Err(Error::with_status(400, "limit: it must be from 1 to 100")),
        }
    }
}

#[derive(Serialize)]
pub struct Listing {
    notes: Vec<Note>,
    /// The `before` of the next page, if there is one.
    next: Option<i64>,
}

#[derive(Serialize)]
pub struct Note {
    pub id: i64,
    title: String,
    body: String,
    attachments: Vec<Attachment>,
}

#[derive(Serialize)]
struct Attachment {
    name: String,
    size: i64,
}

/// An attachment on its way. The client's name for it is never part of a path.
pub struct Upload {
    pub path: PathBuf,
    file: String,
    note: i64,
    name: String,
}

pub struct Store {
    database: Connection,
    files: PathBuf,
}

pub fn random_name() -> Result<String> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}

/// Whether a file has such a name, or is one that `save` was still writing.
fn is_ours(name: &str) -> bool {
    let is_random = name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_random || (name.starts_with('.') && name.ends_with(".part"))
}

fn no_such(what: &str) -> Error {
    Error::with_status(404, format!("there is no such {what}"))
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let open = || {
            let files = folder.join("attachments");
            fs::create_dir_all(&files)?;
            let database = folder.join("notes.sqlite");
            if !database.exists() && fs::read_dir(&files)?.next().is_some() {
                return Err(Error::new(
                    "it has attachments and no notes.sqlite: restore that, or move them",
                ));
            }
            let store = Self { database: Connection::open(database)?, files };
            store.database.execute_batch(SCHEMA)?;
            store.remove_stray_files().map(|()| store)
        };
        open().map_err(|error| {
            error.context(format!("cannot open the notes in {}", folder.display()))
        })
    }

    fn remove_stray_files(&self) -> Result<()> {
        let mut named = self.database.prepare("SELECT 1 FROM attachments WHERE file = ?")?;
        for entry in fs::read_dir(&self.files)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_ours(&name) && !named.exists([name])? {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    pub fn list(&self, Page { before, limit }: Page) -> Result<Listing> {
        let mut notes =
            self.select("id < ? ORDER BY id DESC LIMIT ?", params![before, limit + 1])?;
        let has_more = notes.len() > limit as usize;
        notes.truncate(limit as usize);
        Ok(Listing { next: notes.last().filter(|_| has_more).map(|last| last.id), notes })
    }

    pub fn note(&self, id: i64) -> Result<Note> {
        self.select("id = ?", [id])?.pop().ok_or_else(|| no_such("note"))
    }

    fn select(&self, condition: &'static str, values: impl rusqlite::Params) -> Result<Vec<Note>> {
        let mut notes = self
            .database
            .prepare_cached(&format!("SELECT id, title, body FROM notes WHERE {condition}"))?;
        let mut attached = self
            .database
            .prepare_cached("SELECT name, size FROM attachments WHERE note = ? ORDER BY name")?;
        let found = notes.query_map(values, |row| {
            let id = row.get(0)?;
            let attachments = attached
                .query_map([id], |row| Ok(Attachment { name: row.get(0)?, size: row.get(1)? }))?;
            Ok(Note {
                id,
                title: row.get(1)?,
                body: row.get(2)?,
                attachments: attachments.collect::<Result<_, _>>()?,
            })
        })?;
        Ok(found.collect::<Result<_, _>>()?)
    }

    pub fn add(&self, Draft { title, body }: Draft) -> Result<Note> {
        self.database
            .execute("INSERT INTO notes (title, body) VALUES (?, ?)", [title.trim(), &body])?;
        self.note(self.database.last_insert_rowid())
    }

    pub fn replace(&self, id: i64, Draft { title, body }: Draft) -> Result<Note> {
        self.database.execute(
            "UPDATE notes SET title = ?, body = ? WHERE id = ?",
            params![title.trim(), body, id],
        )?;
        self.note(id)
    }

    pub fn remove(&self, id: i64) -> Result<()> {
        let attachments = self.note(id)?.attachments;
        let paths: Vec<_> =
            attachments.iter().map(|it| self.attachment(id, &it.name)).collect::<Result<_>>()?;
        self.database.execute("DELETE FROM notes WHERE id = ?", [id])?;
        Ok(paths.iter().try_for_each(fs::remove_file)?)
    }

    /// The folder of the attachments' files.
    pub fn files(&self) -> &Path {
        &self.files
    }

    fn attachment(&self, note: i64, name: &str) -> Result<PathBuf> {
        Ok(self.files.join(self.attachment_file(note, name)?))
    }

    /// The name of an attachment's file within [that folder](Self::files).
    pub fn attachment_file(&self, note: i64, name: &str) -> Result<String> {
        let query = "SELECT file FROM attachments WHERE note = ? AND name = ?";
        let file: Option<String> =
            self.database.query_row(query, params![note, name], |row| row.get(0)).optional()?;
        file.ok_or_else(|| no_such("attachment"))
    }

    pub fn begin_upload(&self, note: i64, name: String) -> Result<Upload> {
        if name.len() > 255 || name.contains(char::is_control) {
            return Err(Error::with_status(
                422,
                "name: it may have 255 bytes, and no control character",
            ));
        }
        let file = self.note(note).and_then(|_| random_name())?;
        Ok(Upload { path: self.files.join(&file), file, note, name })
    }

    /// Records a file that is complete, in place of any of the same name.
    pub fn attach(&self, Upload { path, file, note, name }: Upload, size: u64) -> Result<Note> {
        let replaced = self.attachment(note, &name).ok();
        let insert =
            "INSERT OR REPLACE INTO attachments SELECT id, ?, ?, ? FROM notes WHERE id = ?";
        let added =
            self.database.execute(insert, params![name, file, i64::try_from(size)?, note])?;
        // The note may have been deleted during the upload.
        let unwanted = if added == 0 { Some(path) } else { replaced };
        unwanted.iter().try_for_each(fs::remove_file)?;
        self.note(note)
    }
}
