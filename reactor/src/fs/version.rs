//! Noticing that a file was written to while it was being read.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// One state of a file's contents, as far as its metadata shows. It differs after any write, since
/// the time of a change cannot be set back, as the time of modification can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    inode: (u64, u64),
    length: u64,
    modified: (i64, i64),
    changed: (i64, i64),
    /// What also moves the time of a change: the number of links, the mode and the owners.
    attributes: (u32, u32, u32, u32),
}

impl Version {
    /// The version that `metadata` describes.
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: (metadata.dev(), metadata.ino()),
            length: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
            attributes: (metadata.nlink() as u32, metadata.mode(), metadata.uid(), metadata.gid()),
        }
    }

    /// Fails if `file`, which was opened at `path`, has been written to since this version. One that
    /// was only moved, removed or replaced by another still has its contents, and passes.
    pub(super) fn check(self, file: &File, path: &Path) -> io::Result<()> {
        let now = Self::of(&file.metadata()?);
        let is_at_path = || fs::metadata(path).is_ok_and(|it| Self::of(&it).inode == self.inode);
        let is_rewritten = (now.length, now.modified) != (self.length, self.modified)
            || (now.changed != self.changed && now.attributes == self.attributes && is_at_path());
        if is_rewritten {
            return Err(io::Error::other("the file changed while it was being read"));
        }
        Ok(())
    }
}
