//! Finding a file. All of this runs on the pool.

use super::cache::{self, Snapshot};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt as _};
use rustix::fs::OFlags;
use rustix::io::Errno;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// Opening a FIFO would otherwise hold the thread until it had a writer.
const FLAGS: i32 = OFlags::NONBLOCK.union(OFlags::NOCTTY).bits() as i32;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Codings {
    pub br: bool,
    pub gzip: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lookup {
    /// The folder that the path must stay inside, if any.
    pub root: Option<Arc<Path>>,
    pub path: std::ffi::OsString,
    pub fallback: Option<Arc<str>>,
    pub codings: Codings,
}

pub(super) enum Finding {
    File(Found),
    Folder,
    Nothing,
    Failure(PathBuf, io::Error),
}

pub(super) struct Found {
    pub snapshot: Arc<Snapshot>,
    pub path: PathBuf,
    pub media_type: String,
    pub coding: Option<&'static str>,
    pub is_fallback: bool,
}

/// Each folder is opened afresh, once for the look-ups that follow each other in it.
pub(super) fn look_up_all(lookups: &[Lookup]) -> Vec<Finding> {
    let mut findings = Vec::with_capacity(lookups.len());
    for group in lookups.chunk_by(|a, b| a.root == b.root) {
        let open_root = |root: &Path| Dir::open_ambient_dir(root, cap_std::ambient_authority());
        let root = group[0].root.as_deref().map(open_root).transpose();
        findings.extend(group.iter().map(|lookup| {
            let finding = match &root {
                Ok(root) => lookup.find(root.as_ref()),
                Err(error) => Err(error
                    .raw_os_error()
                    .map_or(error.kind().into(), io::Error::from_raw_os_error)),
            };
            finding.unwrap_or_else(|error| {
                Finding::Failure(lookup.full_path(lookup.path.as_ref()), error)
            })
        }));
    }
    findings
}

impl Lookup {
    fn full_path(&self, path: &Path) -> PathBuf {
        self.root.as_ref().map_or_else(|| path.into(), |root| root.join(path))
    }

    fn find(&self, root: Option<&Dir>) -> io::Result<Finding> {
        match (self.find_at(root, self.path.as_ref(), false)?, &self.fallback) {
            (Finding::Nothing, Some(page)) => self.find_at(root, Path::new(&**page), true),
            (finding, _) => Ok(finding),
        }
    }

    fn find_at(&self, root: Option<&Dir>, path: &Path, is_fallback: bool) -> io::Result<Finding> {
        let mut chosen = match open(root, path)? {
            Some((_, metadata)) if metadata.is_dir() => return Ok(Finding::Folder),
            Some((file, metadata)) if metadata.is_file() => (file, metadata, None),
            _ => return Ok(Finding::Nothing),
        };
        for (accepted, extension, coding) in
            [(self.codings.br, "br", "br"), (self.codings.gzip, "gz", "gzip")]
        {
            // One that is older than the file was made from an earlier version of it.
            if accepted
                && let Some((file, metadata)) = open(root, &path.with_added_extension(extension))?
                && metadata.is_file()
                && is_up_to_date(&metadata, &chosen.1)
            {
                chosen = (file, metadata, Some(coding));
                break;
            }
        }
        let (file, metadata, coding) = chosen;
        let snapshot = cache::snapshot(file, &metadata, SystemTime::now())?;
        let (path, media_type) = (self.full_path(path), media_type(path));
        Ok(Finding::File(Found { snapshot, path, media_type, coding, is_fallback }))
    }
}

/// Compressors copy the original's time, some of them only to the second.
fn is_up_to_date(compressed: &Metadata, original: &Metadata) -> bool {
    match compressed.mtime_nsec() {
        0 => compressed.mtime() >= original.mtime(),
        nanos => (compressed.mtime(), nanos) >= (original.mtime(), original.mtime_nsec()),
    }
}

/// `None` if the path names nothing that may be served.
fn open(root: Option<&Dir>, path: &Path) -> io::Result<Option<(File, Metadata)>> {
    let file = match root {
        Some(root) => root
            .open_with(path, OpenOptions::new().read(true).custom_flags(FLAGS))
            .map(cap_std::fs::File::into_std),
        None => File::options().read(true).custom_flags(FLAGS).open(path),
    };
    match file {
        Ok(file) => file.metadata().map(|metadata| Some((file, metadata))),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

fn is_absent(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    // cap-std reports a path that leads outside as denied; a socket cannot be opened at all.
    matches!(
        error.kind(),
        NotFound | NotADirectory | PermissionDenied | InvalidFilename | InvalidInput
    ) || matches!(Errno::from_io_error(error), Some(Errno::LOOP | Errno::NXIO))
}

fn media_type(path: &Path) -> String {
    match mime_guess::from_path(path).first_raw() {
        Some(text) if text.starts_with("text/") => format!("{text}; charset=utf-8"),
        Some(other) => other.into(),
        None => "application/octet-stream".into(),
    }
}
