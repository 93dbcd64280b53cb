//! A file's contents and validators, kept in memory for as long as a fresh stat agrees.

use crate::lock;
use bytes::Bytes;
use rondel_reactor::plumbing::Version;
use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Seek};
use std::ops::RangeInclusive;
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

/// How often a small file is read before it is given up for changing all the time.
const READ_TRIES: u32 = 4;
const DAY: i64 = 24 * 60 * 60;
/// Times that build tools give every file, so that their output is reproducible: the Unix epoch (Nix,
/// ko, Docker), the start of 1980 (zip, buildpacks, Gradle) and npm's day in 1985.
const FIXED_TIMES: [RangeInclusive<i64>; 3] =
    [i64::MIN..=DAY, 3651 * DAY..=3684 * DAY, 499_162_500..=499_162_500];

/// One version of a file.
pub(super) struct Snapshot {
    pub contents: Contents,
    pub length: u64,
    pub etag: String,
    /// In whole seconds, and as `Last-Modified`. `None` if the file's time says nothing of its age.
    pub modified: Option<(SystemTime, String)>,
}

pub(super) enum Contents {
    Memory(Bytes),
    Disk(Arc<File>, Version),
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
    mut file: File,
    mut metadata: Metadata,
    now: SystemTime,
) -> io::Result<Arc<Snapshot>> {
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    for _ in 0..READ_TRIES {
        let (version, length) = (Version::of(&metadata), metadata.len());
        let mut cache = lock(&CACHE);
        if let Some(entry) = cache.entries.get_mut(&version) {
            entry.used = true;
            return Ok(entry.snapshot.clone());
        }
        let is_settled = metadata.ctime() < now - SETTLE;
        let keep = is_settled && length <= CACHEABLE && cache.has_room(length + OVERHEAD);
        if !keep && length > SMALL {
            let file = cache.share(version, file);
            return Ok(Snapshot::new(Contents::Disk(file, version), &metadata, now));
        }
        drop(cache);

        let mut contents = Vec::with_capacity(length as usize);
        (&file).take(length).read_to_end(&mut contents)?;
        metadata = file.metadata()?;
        if Version::of(&metadata) == version {
            let snapshot = Snapshot::new(Contents::Memory(contents.into()), &metadata, now);
            if keep {
                lock(&CACHE).insert(version, snapshot.clone());
            }
            return Ok(snapshot);
        }
        file.rewind()?;
    }
    Err(io::Error::new(io::ErrorKind::ResourceBusy, "it changes whenever it is read"))
}

impl Cache {
    fn has_room(&mut self, cost: u64) -> bool {
        let may_sweep = || self.last_sweep.is_none_or(|last| last.elapsed() >= SWEEP_INTERVAL);
        if self.size + cost > CAPACITY && may_sweep() {
            self.last_sweep = Some(Instant::now());
            // Contents that an answer still holds would stay in memory anyway, uncounted.
            self.entries
                .retain(|_, entry| std::mem::take(&mut entry.used) || entry.snapshot.is_shared());
            self.size = self.entries.values().map(|entry| entry.snapshot.length + OVERHEAD).sum();
        }
        self.size + cost <= CAPACITY
    }

    fn insert(&mut self, version: Version, snapshot: Arc<Snapshot>) {
        let cost = snapshot.length + OVERHEAD;
        if self.entries.insert(version, Entry { snapshot, used: true }).is_none() {
            self.size += cost;
        }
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
    fn new(contents: Contents, metadata: &Metadata, now: i64) -> Arc<Self> {
        let has_real_time = !FIXED_TIMES.iter().any(|fixed| fixed.contains(&metadata.mtime()));
        let mut hasher = DefaultHasher::new();
        match &contents {
            Contents::Memory(bytes) if metadata.len() <= SMALL => hasher.write(bytes),
            // Copies on other machines have the same tag, so a download can be resumed from any.
            _ if has_real_time => {
                (metadata.len(), metadata.mtime(), metadata.mtime_nsec()).hash(&mut hasher);
            }
            _ => Version::of(metadata).hash(&mut hasher),
        }
        let length = match &contents {
            Contents::Memory(bytes) => bytes.len() as u64,
            Contents::Disk(..) => metadata.len(),
        };
        let modified = has_real_time.then(|| {
            // Last-Modified cannot be after Date.
            let time = UNIX_EPOCH + Duration::from_secs(metadata.mtime().min(now) as u64);
            (time, httpdate::fmt_http_date(time))
        });
        Arc::new(Self { contents, length, etag: format!("\"{:016x}\"", hasher.finish()), modified })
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
            snapshot(file.reopen().unwrap(), file.path().metadata().unwrap(), now).unwrap()
        };
        std::fs::write(&file, "one").unwrap();
        assert!(!Arc::ptr_eq(&look(0), &look(0)));
        let kept = look(10);
        assert!(Arc::ptr_eq(&kept, &look(10)));

        std::fs::write(&file, "three").unwrap();
        assert!(matches!(&look(10).contents, Contents::Memory(bytes) if bytes == "three"));
    }

    #[test]
    fn a_file_that_changes_after_its_stat_is_read_again() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "one").unwrap();
        let before = file.path().metadata().unwrap();
        std::fs::write(&file, "three").unwrap();
        let found = snapshot(file.reopen().unwrap(), before, SystemTime::now()).unwrap();
        assert!(matches!(&found.contents, Contents::Memory(bytes) if bytes == "three"));
    }
}
