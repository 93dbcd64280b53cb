//! Reading a file as a stream.

use super::Operation;
use super::version::Version;
use crate::Result;
use crate::budget::descriptors::{DownloadPermit, Permit, Use};
use crate::plumbing::offload_transfer;
use crate::pool::Admission;
use crate::stream::{Reader, Writer, file_pipe};
use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::{pread, read, retry_on_intr};
use std::any::Any;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

/// Large enough that the trip to the pool is a small part of a chunk's cost.
const CHUNK: u64 = 256 << 10;
/// Chunks shrink, down to an eighth, so that those of all transfers stay within this.
const ALL_CHUNKS: u64 = 64 << 20;

thread_local! {
    /// Each transfer holds a clone, which counts them.
    static TRANSFERS: Rc<()> = Rc::new(());
}

/// Reads a file as fast as the stream is read, and no faster.
#[track_caller]
pub fn read_stream(path: impl AsRef<Path>) -> Reader {
    let operation = Operation::new("read", path);
    let (writer, reader) = file_pipe();
    let permit = match Permit::ask(Use::Work) {
        Ok(permit) => Arc::new(permit),
        Err(error) => return Reader::failed(operation.explain(error)),
    };
    operation.begin(|path| File::open(path)).then(|file| match file {
        Ok(file) => {
            let source =
                Source { file: Arc::new(file), range: None, version: None, _permit: permit };
            Transfer::start(operation, source, writer);
        }
        Err(error) => writer.fail(error),
    });
    reader
}

/// Part of an open file, which any number of these may share.
#[derive(Clone, Debug)]
pub struct FileRange {
    /// The file.
    pub file: Arc<File>,
    /// What to call it in errors.
    pub path: Arc<Path>,
    /// Which of its bytes.
    pub range: Range<u64>,
}

impl FileRange {
    /// Reads it as fast as the stream is read. The stream fails if the file ends early.
    #[track_caller]
    pub fn stream(self) -> Reader {
        CheckedRange::from(self).stream()
    }
}

/// A [`FileRange`] that must all come from one version of its file.
#[derive(Clone, Debug)]
pub struct CheckedRange {
    /// What to read.
    pub part: FileRange,
    /// If the file no longer has this version when the last piece has been read, the transfer fails
    /// without that piece. `None` skips the check.
    pub version: Option<Version>,
    /// The file's place in the budget of descriptors, which is held for as long as it is read.
    pub permit: Option<Arc<DownloadPermit>>,
}

impl From<FileRange> for CheckedRange {
    fn from(part: FileRange) -> Self {
        Self { part, version: None, permit: None }
    }
}

impl CheckedRange {
    /// As [`FileRange::stream`].
    #[track_caller]
    pub fn stream(self) -> Reader {
        let FileRange { file, path, range } = self.part;
        let (writer, reader) = file_pipe();
        let source = Source {
            file,
            range: Some(range),
            version: self.version,
            _permit: Arc::new(self.permit),
        };
        Transfer::start(Operation::new("read", path), source, writer);
        reader
    }
}

struct Source {
    file: Arc<File>,
    /// What is left to read; `None` for all that the file gives.
    range: Option<Range<u64>>,
    version: Option<Version>,
    /// Its place in the budget of descriptors, of either kind.
    _permit: Arc<dyn Any>,
}

struct Transfer {
    operation: Operation,
    source: Source,
    writer: Writer,
    siblings: Rc<()>,
}

impl Transfer {
    fn start(operation: Operation, source: Source, writer: Writer) {
        Self { operation, source, writer, siblings: TRANSFERS.with(Rc::clone) }.go_on();
    }

    fn go_on(self) {
        if self.source.range.as_ref().is_some_and(Range::is_empty) {
            return self.finish(Ok(()));
        }
        self.writer.clone().notify_when_wanted(|| self.step());
    }

    fn step(mut self) {
        if self.writer.is_closed() {
            return self.finish(Ok(()));
        }
        let most = (ALL_CHUNKS / Rc::strong_count(&self.siblings) as u64).clamp(CHUNK / 8, CHUNK);
        let (file, range, version) =
            (self.source.file.clone(), self.source.range.clone(), self.source.version);
        let chunk = self.operation.run(Admission::Always, move |path| {
            let chunk = read_chunk(&file, range.clone(), most)?;
            let is_last = range.is_some_and(|range| range.start + chunk.len() as u64 == range.end);
            if is_last && let Some(version) = version {
                version.check(&file, path)?;
            }
            Ok(chunk)
        });
        chunk.then(move |chunk| match chunk {
            Ok(chunk) if chunk.is_empty() => self.finish(Ok(())),
            Ok(chunk) => {
                if let Some(range) = &mut self.source.range {
                    range.start += chunk.len() as u64;
                }
                self.writer.write(chunk);
                self.go_on();
            }
            Err(error) => self.finish(Err(error)),
        });
    }

    fn finish(self, result: Result<()>) {
        self.writer.finish(result);
        // Closing a file that was deleted meanwhile frees its blocks, so it is work for the pool.
        if let Some(file) = Arc::into_inner(self.source.file) {
            offload_transfer(move || {
                drop(file);
                Ok(())
            });
        }
    }
}

fn read_chunk(file: &File, range: Option<Range<u64>>, most: u64) -> io::Result<Bytes> {
    let length = range.as_ref().map_or(most, |range| most.min(range.end - range.start)) as usize;
    let mut chunk = Vec::with_capacity(length);
    let count = retry_on_intr(|| match &range {
        Some(range) => pread(file, spare_capacity(&mut chunk), range.start),
        None => read(file, spare_capacity(&mut chunk)),
    })?;
    if count == 0 && range.is_some() {
        return Err(ended_early());
    }
    chunk.truncate(length);
    chunk.shrink_to_fit();
    Ok(chunk.into())
}

pub(super) fn ended_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the file has become shorter")
}
