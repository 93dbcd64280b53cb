//! Files, read and written on the pool. Every error names the path.
//!
//! ```
//! use rondel_reactor::fs;
//!
//! # let folder = tempfile::tempdir()?;
//! # let (original, copy) = (folder.path().join("a"), folder.path().join("b"));
//! fs::write(&original, "some text").wait()?;
//! let copied = fs::save(&copy, fs::read_stream(&original));
//! assert_eq!(copied.wait()?, 9);
//! # Ok::<(), rondel_reactor::Error>(())
//! ```

mod read;
#[cfg(target_os = "linux")]
mod splice;
mod write;

pub use read::{FileRange, read_stream};
#[cfg(target_os = "linux")]
pub use splice::Splice;
pub use write::{append, save};

use crate::pool::{Admission, JobKind, submit};
use crate::{Error, Promise};
use bytes::Bytes;
use std::fs::Metadata;
use std::io;
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

/// What is being done to which file, and for which line.
#[derive(Clone)]
struct Operation {
    verb: &'static str,
    path: Arc<Path>,
    site: &'static Location<'static>,
}

impl Operation {
    #[track_caller]
    fn new(verb: &'static str, path: impl AsRef<Path>) -> Self {
        Self { verb, path: path.as_ref().into(), site: Location::caller() }
    }

    /// The first step, which a full queue refuses.
    #[track_caller]
    fn begin<T: Send + 'static>(
        &self,
        step: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Promise<T> {
        self.run(Admission::Bounded, step)
    }

    #[track_caller]
    fn run<T: Send + 'static>(
        &self,
        admission: Admission,
        step: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Promise<T> {
        let Self { verb, path, site } = self.clone();
        let job = move || {
            let doing = format_args!("cannot {verb} {}", path.display());
            step(&path).map_err(|error| Error::new(error).context(doing).at(site))
        };
        match submit(JobKind::File, admission, job) {
            (promise, Some(_queued)) => promise,
            (refused, None) => {
                let doing = format!("cannot {verb} {}", self.path.display());
                refused.catch(|error| Err(error.context(doing)))
            }
        }
    }
}

/// Reads a whole file.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> Promise<Vec<u8>> {
    Operation::new("read", path).begin(|path| std::fs::read(path))
}

/// Reads a whole file of UTF-8.
#[track_caller]
pub fn read_to_string(path: impl AsRef<Path>) -> Promise<String> {
    Operation::new("read", path).begin(|path| std::fs::read_to_string(path))
}

/// Creates or replaces a file. As with [`save`], a failure leaves the old one as it was.
#[track_caller]
pub fn write(path: impl AsRef<Path>, contents: impl Into<Bytes>) -> Promise<()> {
    let contents = contents.into();
    Operation::new("write", path).begin(move |path| write::whole(path, &contents))
}

/// A file's metadata, following links.
#[track_caller]
pub fn stat(path: impl AsRef<Path>) -> Promise<Metadata> {
    Operation::new("stat", path).begin(|path| std::fs::metadata(path))
}
