//! A file's contents and validators, kept in memory for as long as a fresh stat agrees.

use crate::lock;
use bytes::Bytes;
use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// A file up to this size is always read whole, and its tag is a hash of its contents.
const SMALL: u64 = 64 << 10;
/// A larger one up to this size is read whole if the cache has room for it. Beyond that, copying
/// from memory costs more than splicing from the file.
const CACHEABLE: u64 = 256 << 10;
const CAPACITY: u64 = 64 << 20;
/// What an entry costs beyond its contents.
const OVERHEAD: u64 = 512;
/// File times can be as coarse as two seconds, so a second change within that could go unseen.
const SETTLE: i64 = 2;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// One version of a file.
pub(super) struct Snapshot {
    pub contents: Contents,
    pub length: u64,
    pub etag: String,
    /// In whole seconds, as HTTP has it.
    pub modified: SystemTime,
    pub last_modified: String,
}

pub(super) enum Contents {
    Memory(Bytes),
    Disk(Arc<File>),
}

/// Changes whenever the file does: its change time cannot be set back, as its modification time can.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Version {
    inode: (u64, u64),
    length: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

struct Entry {
    snapshot: Arc<Snapshot>,
    used: bool,
}

struct Cache {
    entries: BTreeMap<Version, Entry>,
    size: u64,
    /// Large files being sent, so that any number of downloads of one share a descriptor.
    open: BTreeMap<Version, Weak<File>>,
    open_after_pruning: usize,
    last_sweep: Option<Instant>,
}

static CACHE: Mutex<Cache> = Mutex::new(Cache {
    entries: BTreeMap::new(),
    size: 0,
    open: BTreeMap::new(),
    open_after_pruning: 0,
    last_sweep: None,
});

pub(super) fn snapshot(
    file: File,
    metadata: &Metadata,
    now: SystemTime,
) -> io::Result<Arc<Snapshot>> {
    let version = Version {
        inode: (metadata.dev(), metadata.ino()),
        length: metadata.len(),
        modified: (metadata.mtime(), metadata.mtime_nsec()),
        changed: (metadata.ctime(), metadata.ctime_nsec()),
    };
    let mut cache = lock(&CACHE);
    if let Some(entry) = cache.entries.get_mut(&version) {
        entry.used = true;
        return Ok(entry.snapshot.clone());
    }
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    let is_settled = version.changed.0 < now - SETTLE;
    let keep =
        is_settled && version.length <= CACHEABLE && cache.has_room(version.length + OVERHEAD);
    if !keep && version.length > SMALL {
        let file = cache.share(version, file);
        return Ok(Snapshot::new(Contents::Disk(file), version, now));
    }
    drop(cache);

    let mut contents = Vec::with_capacity(version.length as usize);
    file.take(version.length).read_to_end(&mut contents)?;
    let snapshot = Snapshot::new(Contents::Memory(contents.into()), version, now);
    if keep {
        let mut cache = lock(&CACHE);
        if cache.entries.insert(version, Entry { snapshot: snapshot.clone(), used: true }).is_none()
        {
            cache.size += version.length + OVERHEAD;
        }
    }
    Ok(snapshot)
}

impl Cache {
    fn has_room(&mut self, cost: u64) -> bool {
        let may_sweep = || self.last_sweep.is_none_or(|last| last.elapsed() >= SWEEP_INTERVAL);
        if self.size + cost > CAPACITY && may_sweep() {
            self.last_sweep = Some(Instant::now());
            // Contents that an answer still holds would stay in memory anyway, uncounted.
            self.entries
                .retain(|_, entry| std::mem::take(&mut entry.used) || entry.snapshot.is_shared());
            self.size = self.entries.keys().map(|version| version.length + OVERHEAD).sum();
        }
        self.size + cost <= CAPACITY
    }

    fn share(&mut self, version: Version, file: File) -> Arc<File> {
        self.open.get(&version).and_then(Weak::upgrade).unwrap_or_else(|| {
            if self.open.len() > 2 * self.open_after_pruning {
                self.open.retain(|_, file| file.strong_count() > 0);
                self.open_after_pruning = self.open.len();
            }
            let file = Arc::new(file);
            self.open.insert(version, Arc::downgrade(&file));
            file
        })
    }
}

impl Snapshot {
    fn new(contents: Contents, version: Version, now: i64) -> Arc<Self> {
        let mut hasher = DefaultHasher::new();
        let length = match &contents {
            Contents::Memory(bytes) => bytes.len() as u64,
            Contents::Disk(_) => version.length,
        };
        match &contents {
            Contents::Memory(bytes) if version.length <= SMALL => hasher.write(bytes),
            _ => version.hash(&mut hasher),
        }
        // An HTTP date cannot be before 1970, nor Last-Modified after Date.
        let modified = UNIX_EPOCH + Duration::from_secs(version.modified.0.clamp(0, now) as u64);
        let (etag, last_modified) =
            (format!("\"{:016x}\"", hasher.finish()), httpdate::fmt_http_date(modified));
        Arc::new(Self { contents, length, etag, modified, last_modified })
    }

    fn is_shared(&self) -> bool {
        matches!(&self.contents, Contents::Memory(bytes) if !bytes.is_empty() && !bytes.is_unique())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_settled_file_is_kept_and_only_until_it_changes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let look = |seconds_on| {
            let now = SystemTime::now() + Duration::from_secs(seconds_on);
            snapshot(file.reopen().unwrap(), &file.path().metadata().unwrap(), now).unwrap()
        };
        std::fs::write(&file, "one").unwrap();
        assert!(!Arc::ptr_eq(&look(0), &look(0)));
        let kept = look(10);
        assert!(Arc::ptr_eq(&kept, &look(10)));

        std::fs::write(&file, "three").unwrap();
        assert!(matches!(&look(10).contents, Contents::Memory(bytes) if bytes == "three"));
    }
}
