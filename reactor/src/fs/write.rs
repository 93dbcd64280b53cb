use super::Operation;
use crate::pool::Admission;
use crate::stream::Reader;
use crate::{Promise, Result, spawn};
use bytes::Bytes;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

/// Writes a stream to a file at the pace of the disk, and gives the number of bytes.
///
/// The bytes go to a hidden file beside `path`, which takes its name once the stream has ended. If
/// the stream fails, whatever was at `path` stays as it was. Once the promise resolves, the file
/// is synced to the disk.
#[track_caller]
pub fn save(path: impl AsRef<Path>, stream: impl Into<Reader>) -> Promise<u64> {
    copy(Operation::new("write", path), Output::replacing, stream.into())
}

/// Writes text, bytes or a stream to the end of a file, which is created if need be, and gives the
/// number of bytes. Each chunk can be read from the file as soon as it is written.
///
/// Calls that overlap may land in any order. To keep lines in order, append one
/// [`pipe`](crate::stream::pipe), and write them all to that.
#[track_caller]
pub fn append(path: impl AsRef<Path>, stream: impl Into<Reader>) -> Promise<u64> {
    copy(Operation::new("append to", path), Output::appending, stream.into())
}

pub(super) fn whole(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut output = Output::replacing(path)?;
    output.file.write_all(contents)?;
    output.commit()
}

#[track_caller]
fn copy(
    operation: Operation,
    open: fn(&Path) -> io::Result<Output>,
    mut stream: Reader,
) -> Promise<u64> {
    let output = operation.begin(open);
    spawn(async move {
        let (mut output, mut written) = (output.await?, 0);
        let end = loop {
            let chunks = match next_chunks(&mut stream).await {
                Ok(chunks) if !chunks.is_empty() => chunks,
                end => break end,
            };
            written += chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
            let write = move |_: &Path| {
                chunks.iter().try_for_each(|chunk| output.file.write_all(chunk))?;
                Ok(output)
            };
            output = operation.run(Admission::Always, write).await?;
        };
        let whole = end.is_ok();
        let close = move |_: &Path| if whole { output.commit() } else { Ok(()) };
        operation.run(Admission::Always, close).await?;
        end.map(|_| written)
    })
}

/// All the chunks that have come, so that small ones share a trip to the pool; none at the end.
async fn next_chunks(stream: &mut Reader) -> Result<Vec<Bytes>> {
    Ok(stream.next().await?.into_iter().chain(stream.take_ready(1 << 20)).collect())
}

/// A file being written. Unless committed, a draft is removed on drop.
struct Output {
    file: File,
    draft_and_target: Option<(PathBuf, PathBuf)>,
}

impl Output {
    fn appending(path: &Path) -> io::Result<Self> {
        let file = File::options().append(true).create(true).open(path)?;
        Ok(Self { file, draft_and_target: None })
    }

    fn replacing(path: &Path) -> io::Result<Self> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            // A device or a pipe is written to, not replaced.
            return Self::appending(path);
        }
        let target = if existing.is_some() { path.canonicalize()? } else { path.into() };
        let (file, draft) = loop {
            let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
            let draft = target.with_file_name(format!(".{}-{number}.part", std::process::id()));
            match File::create_new(&draft) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                file => break (file?, draft),
            }
        };
        let output = Self { file, draft_and_target: Some((draft, target)) };
        if let Some(existing) = existing {
            output.file.set_permissions(existing.permissions())?;
        }
        Ok(output)
    }

    fn commit(mut self) -> io::Result<()> {
        if let Some((draft, target)) = &self.draft_and_target {
            // Without this, a power cut could leave the name on an empty file, and the old one gone.
            self.file.sync_all()?;
            fs::rename(draft, target)?;
        }
        let Some((_, target)) = self.draft_and_target.take() else { return Ok(()) };
        // A folder may allow writing and not opening.
        File::open(target.with_file_name(".")).map_or(Ok(()), |folder| folder.sync_all())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some((draft, _)) = &self.draft_and_target {
            // The failure that left the draft behind is the one to report.
            let _ = fs::remove_file(draft);
        }
    }
}
