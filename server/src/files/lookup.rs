//! Finding a file. All of this runs on the pool.

use super::cache::{self, Snapshot};
use super::types;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt as _};
use rustix::fs::OFlags;
use rustix::io::Errno;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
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
    /// The folder that the path must stay inside.
    pub root: Arc<Path>,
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
    pub extension: String,
    pub media_type: String,
    pub coding: Option<&'static str>,
    pub is_fallback: bool,
}

/// Each folder is opened afresh, once for the look-ups that follow each other in it.
pub(super) fn look_up_all(lookups: &[Lookup]) -> Vec<Finding> {
    let mut findings = Vec::with_capacity(lookups.len());
    for group in lookups.chunk_by(|a, b| a.root == b.root) {
        let root = Dir::open_ambient_dir(&group[0].root, cap_std::ambient_authority());
        findings.extend(group.iter().map(|lookup| {
            let finding = match &root {
                Ok(root) => lookup.find(root),
                Err(error) => Err(error
                    .raw_os_error()
                    .map_or(error.kind().into(), io::Error::from_raw_os_error)),
            };
            finding.unwrap_or_else(|error| Finding::Failure(lookup.root.join(&lookup.path), error))
        }));
    }
    findings
}

impl Lookup {
    fn find(&self, root: &Dir) -> io::Result<Finding> {
        match (self.find_at(root, self.path.as_ref(), false)?, &self.fallback) {
            (Finding::Nothing, Some(page)) => self.find_at(root, Path::new(&**page), true),
            (finding, _) => Ok(finding),
        }
    }

    fn find_at(&self, root: &Dir, path: &Path, is_fallback: bool) -> io::Result<Finding> {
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
        let extension = types::extension(path);
        // Such a file is an SVG in gzip, and browsers show it only if they are told so.
        let coding = if extension == "svgz" { coding.or(Some("gzip")) } else { coding };
        let snapshot = cache::snapshot(file, metadata, SystemTime::now())?;
        let (path, media_type) = (self.root.join(path), types::media_type(&extension));
        Ok(Finding::File(Found { snapshot, path, extension, media_type, coding, is_fallback }))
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
fn open(root: &Dir, path: &Path) -> io::Result<Option<(File, Metadata)>> {
    let file = root.open_with(path, OpenOptions::new().read(true).custom_flags(FLAGS));
    match file.map(cap_std::fs::File::into_std) {
        Ok(file) => file.metadata().map(|metadata| Some((file, metadata))),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

fn is_absent(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    match (error.kind(), Errno::from_io_error(error)) {
        (NotFound | NotADirectory | InvalidFilename | InvalidInput, _) => true,
        // This comes from cap-std and not from the system: the path leads outside.
        (PermissionDenied, None) => true,
        // A link that never ends, or a socket.
        (_, Some(Errno::LOOP | Errno::NXIO)) => true,
        _ => false,
    }
}
