//! Writing and appending, from bytes that are all here or from a stream.

use super::Operation;
use super::draft::{Drafts, Replacement};
use super::order::{self, Pace};
use crate::budget::descriptors::{Permit, Use};
use crate::origin::{Kind, Origin};
use crate::pool::Admission;
use crate::stream::Reader;
use crate::{Promise, Result};
use bytes::Bytes;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::Path;

/// Creates or replaces a file. As with [`save`], a failure leaves the old one as it was.
///
/// Calls for one path take effect in their order.
#[track_caller]
pub fn write(path: impl AsRef<Path>, contents: impl Into<Bytes>) -> Promise<()> {
    save(path, contents.into()).map(|_| Ok(()))
}

/// Writes text, bytes or a stream to a file at the pace of the disk, and gives the number of bytes.
///
/// The bytes go to a hidden file beside `path`, which takes its name once the stream has ended. If
/// the stream fails, whatever was at `path` stays as it was. Once the promise resolves, the file
/// is synced to the disk.
///
/// A file keeps its permissions, and its owner if the process may give it back. If another could
/// not take its place, as when it is mounted by itself, the complete contents are copied into it
/// instead. A reader can see that copy half done, and a crash can leave it so.
///
/// It is ordered among other changes to the path as [`append`] is.
#[track_caller]
pub fn save(path: impl AsRef<Path>, stream: impl Into<Reader>) -> Promise<u64> {
    let (operation, stream) = (Operation::new("write", path), stream.into());
    let drafts = Drafts::current();
    let open = move |path: &Path| Output::replacing(path, &drafts);
    if stream.is_complete() {
        return write_whole(operation, Pace::Slow, open, &stream);
    }
    match Permit::ask(Use::Work) {
        Ok(for_folder) => write_stream(operation, open, stream, vec![for_folder]),
        Err(error) => Promise::ready(Err(operation.explain(error))),
    }
}

/// Writes text, bytes or a stream to the end of a file, which is created if need be, and gives the
/// number of bytes. Each chunk can be read from the file as soon as it is written.
///
/// A loop's calls for one path land in their order. A stream that you are still writing may be
/// endless, so later calls do not wait for it: its chunks land among theirs, as they come.
#[track_caller]
pub fn append(path: impl AsRef<Path>, stream: impl Into<Reader>) -> Promise<u64> {
    let (operation, stream) = (Operation::new("append to", path), stream.into());
    if stream.is_complete() {
        return write_whole(operation, Pace::Quick, Output::appending, &stream);
    }
    write_stream(operation, Output::appending, stream, Vec::new())
}

#[track_caller]
fn write_stream(
    operation: Operation,
    open: impl FnOnce(&Path) -> io::Result<Output> + Send + 'static,
    stream: Reader,
    mut permits: Vec<Permit>,
) -> Promise<u64> {
    let (promise, resolver) = Promise::pending();
    let origin = Origin::here(Kind::Task);
    order::stream(&operation.path.clone(), move |turn| {
        origin.spawn(async move {
            permits.push(Permit::count());
            let output = operation.run(Admission::Always, open);
            if stream.is_of_file() {
                resolver.settle(copy(operation, output, stream).await);
                turn.end();
            } else {
                turn.end();
                resolver.settle(copy(operation, output, stream).await);
            }
        });
    });
    promise
}

#[track_caller]
fn write_whole(
    operation: Operation,
    pace: Pace,
    open: impl FnOnce(&Path) -> io::Result<Output> + Send + 'static,
    complete: &Reader,
) -> Promise<u64> {
    let chunks = Vec::from_iter(complete.take_ready(usize::MAX));
    order::whole(operation, pace, length_of(&chunks), move |path| {
        let mut output = open(path)?;
        output.write(&chunks)?;
        output.finish()
    })
}

async fn copy(operation: Operation, output: Promise<Output>, mut stream: Reader) -> Result<u64> {
    let mut output = output.await?;
    let mut written = 0;
    loop {
        let chunks = match next_chunks(&mut stream).await {
            Ok(chunks) => chunks,
            Err(error) => {
                // Dropping it removes its draft, which is work for the pool.
                let discard = move |_: &Path| {
                    drop(output);
                    Ok(())
                };
                operation.run(Admission::Always, discard).await?;
                return Err(error);
            }
        };
        if chunks.is_empty() {
            operation.run(Admission::Always, move |_| output.finish()).await?;
            return Ok(written);
        }
        written += length_of(&chunks) as u64;
        let write = move |_: &Path| output.write(&chunks).map(|()| output);
        output = operation.run(Admission::Always, write).await?;
    }
}

/// All the chunks that have come, so that small ones share a trip to the pool; none at the end.
async fn next_chunks(stream: &mut Reader) -> Result<Vec<Bytes>> {
    Ok(stream.next().await?.into_iter().chain(stream.take_ready(1 << 20)).collect())
}

fn length_of(chunks: &[Bytes]) -> usize {
    chunks.iter().map(Bytes::len).sum()
}

/// A file that is being written, on the pool.
enum Output {
    Appending(File),
    Replacing(Replacement),
}

impl Output {
    fn appending(path: &Path) -> io::Result<Self> {
        File::options().append(true).create(true).open(path).map(Self::Appending)
    }

    fn replacing(path: &Path, drafts: &Drafts) -> io::Result<Self> {
        let existing = match fs::metadata(path) {
            // A device or a pipe is written to, not replaced.
            Ok(existing) if !existing.is_file() => return Self::appending(path),
            Ok(existing) => Some(existing),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        Replacement::begin(path, existing.as_ref(), drafts).map(Self::Replacing)
    }

    fn write(&mut self, chunks: &[Bytes]) -> io::Result<()> {
        for chunk in chunks {
            match self {
                Self::Appending(file) => append_all_or_nothing(file, chunk)?,
                Self::Replacing(replacement) => replacement.file().write_all(chunk)?,
            }
        }
        Ok(())
    }

    fn finish(self) -> io::Result<()> {
        match self {
            Self::Appending(_) => Ok(()),
            Self::Replacing(replacement) => replacement.commit(),
        }
    }
}

/// If the disk fills in the middle of a line, the next one must not be joined to its first half.
fn append_all_or_nothing(file: &mut File, chunk: &[u8]) -> io::Result<()> {
    let mut written = 0;
    while written < chunk.len() {
        let error = match file.write(&chunk[written..]) {
            Ok(0) => ErrorKind::WriteZero.into(),
            Ok(count) => {
                written += count;
                continue;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => error,
        };
        if written > 0 {
            // The failure to write is the one to report.
            let _ = take_back(file, written as u64);
        }
        return Err(error);
    }
    Ok(())
}

/// Removes the last `count` bytes that were written, unless another writer has added to them.
fn take_back(file: &mut File, count: u64) -> io::Result<()> {
    let end = file.stream_position()?;
    if file.metadata()?.len() == end {
        file.set_len(end.saturating_sub(count))?;
    }
    Ok(())
}
