//! Replacing a file, so that a failure leaves the old one as it was.
//!
//! The new contents go to a hidden draft, which takes the file's name once it is complete. All of
//! this but [`Drafts::current`] and [`discard_drafts`] runs on the pool.

use crate::lock;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

thread_local! {
    static OF_THIS_LOOP: RefCell<DiscardOnDrop> = RefCell::default();
}

/// Removes the hidden files of this loop's unfinished [`save`](super::save)s, which then fail. It
/// blocks, and is for a program that is ending: Rondel's server calls it when its `run` returns.
pub fn discard_drafts() {
    drop(OF_THIS_LOOP.take());
}

/// The drafts that one loop's jobs have on the disk.
#[derive(Clone, Default)]
pub(super) struct Drafts(Arc<Mutex<Paths>>);

#[derive(Default)]
struct Paths {
    existing: BTreeSet<PathBuf>,
    are_discarded: bool,
}

#[derive(Default)]
struct DiscardOnDrop(Drafts);

impl Drop for DiscardOnDrop {
    fn drop(&mut self) {
        let mut paths = lock(&self.0.0);
        paths.are_discarded = true;
        for path in std::mem::take(&mut paths.existing) {
            // The program is ending, and can do nothing about a failure.
            let _ = fs::remove_file(path);
        }
    }
}

impl Drafts {
    pub fn current() -> Self {
        OF_THIS_LOOP.try_with(|owner| owner.borrow().0.clone()).unwrap_or_default()
    }

    fn create(&self, folder: &Path, mode: u32) -> io::Result<Draft> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(mode);
        loop {
            let number = COUNT.fetch_add(1, Ordering::Relaxed);
            let path = folder.join(format!(".{}-{number}.part", std::process::id()));
            let file = match options.open(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                file => file?,
            };
            let mut paths = lock(&self.0);
            if paths.are_discarded {
                fs::remove_file(path)?;
                return Err(io::Error::other("the program is ending"));
            }
            paths.existing.insert(path.clone());
            return Ok(Draft { file, path, drafts: self.clone() });
        }
    }
}

/// A hidden file, which is removed on drop unless it has been renamed.
struct Draft {
    file: File,
    path: PathBuf,
    drafts: Drafts,
}

impl Draft {
    /// Stops tracking the draft, and returns whether that was still being done.
    fn forget(&self) -> bool {
        lock(&self.drafts.0).existing.remove(&self.path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if lock(&self.drafts.0).existing.contains(&self.path) {
            // The failure that left the draft behind is the one to report.
            let _ = fs::remove_file(&self.path);
            self.forget();
        }
    }
}

/// New contents for a file, on their way.
pub(super) struct Replacement {
    draft: Draft,
    target: PathBuf,
    method: Method,
}

enum Method {
    /// With the folder, to sync the new name. It is `None` if it allows writing and not opening.
    Rename(Option<File>),
    /// The draft could not stand in for the file, so it is copied over it.
    Copy,
}

impl Replacement {
    /// `existing` describes the file at `path`, if there is one.
    pub fn begin(path: &Path, existing: Option<&Metadata>, drafts: &Drafts) -> io::Result<Self> {
        let target = match existing {
            Some(_) => path.canonicalize()?,
            None => std::path::absolute(path)?,
        };
        let folder = target.parent().ok_or(ErrorKind::IsADirectory)?;
        // This comes first, so that a lack of descriptors shows before the old file has gone.
        let opened_folder = match File::open(folder) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
            opened => Some(opened?),
        };
        let Some(existing) = existing else {
            let draft = drafts.create(folder, 0o666)?;
            return Ok(Self { draft, target, method: Method::Rename(opened_folder) });
        };
        let (draft, method) = match drafts.create(folder, 0o600) {
            Ok(draft) => {
                imitate(&draft.file, existing)?;
                (draft, Method::Rename(opened_folder))
            }
            // A file can be writable in a folder that is not, as when it is mounted in a container.
            Err(error) if is_read_only(&error) => {
                File::options().write(true).open(&target)?;
                (drafts.create(&std::env::temp_dir(), 0o600)?, Method::Copy)
            }
            Err(error) => return Err(error),
        };
        Ok(Self { draft, target, method })
    }

    pub fn file(&mut self) -> &mut File {
        &mut self.draft.file
    }

    /// Once this returns, the new contents are on the disk under the file's name.
    pub fn commit(mut self) -> io::Result<()> {
        // Without this, a power cut could leave the name on an empty file, and the old one gone.
        self.draft.file.sync_all()?;
        let Method::Rename(folder) = &self.method else { return self.copy_over() };
        match fs::rename(&self.draft.path, &self.target) {
            // A file that is mounted by itself, as with Docker's `--volume`, cannot be renamed over.
            Err(error) if error.kind() == ErrorKind::ResourceBusy => return self.copy_over(),
            renamed => renamed?,
        }
        self.draft.forget();
        folder.as_ref().map_or(Ok(()), File::sync_all)
    }

    fn copy_over(&mut self) -> io::Result<()> {
        let mut target = File::options().write(true).open(&self.target)?;
        // Two copies at once would leave a mix. The lock ends when the file is closed.
        target.lock()?;
        let old_length = target.metadata()?.len();
        let draft = &mut self.draft.file;
        let new_length = draft.metadata()?.len();
        // What needs new room on the disk goes first, so that a full disk spares the old contents.
        if let Err(error) = copy_range(draft, &mut target, old_length..new_length) {
            target.set_len(old_length)?;
            return Err(error);
        }
        copy_range(draft, &mut target, 0..old_length)?;
        target.set_len(new_length)?;
        target.sync_all()
    }
}

fn copy_range(from: &mut File, to: &mut File, range: Range<u64>) -> io::Result<()> {
    from.seek(SeekFrom::Start(range.start))?;
    to.seek(SeekFrom::Start(range.start))?;
    io::copy(&mut from.take(range.end.saturating_sub(range.start)), to)?;
    Ok(())
}

/// Gives `draft` the owner, group and permissions of the file that it will replace.
fn imitate(draft: &File, existing: &Metadata) -> io::Result<()> {
    // Only root can give a file away, and only a group's members can give it to that group. Writing
    // in place would keep both, but could leave half a file, which is worse than a new owner.
    let _ = fchown(draft, None, Some(existing.gid()));
    let _ = fchown(draft, Some(existing.uid()), None);
    draft.set_permissions(existing.permissions())
}

fn is_read_only(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
}
