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

pub(crate) mod draft;
mod order;
pub(crate) mod read;
#[cfg(target_os = "linux")]
pub(crate) mod splice;
pub(crate) mod version;
mod write;

pub use read::{FileRange, read_stream};
pub use write::{append, save, write};

use crate::pool::{Admission, Lane, submit};
use crate::{Error, Promise, Result};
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
        let operation = self.clone();
        match submit(Lane::File, admission, move || operation.perform(step)) {
            (promise, Some(_queued)) => promise,
            (refused, None) => {
                let operation = self.clone();
                refused.catch(move |error| Err(operation.explain(error)))
            }
        }
    }

    /// Runs a step on this thread, which must be one of the pool's.
    fn perform<T>(&self, step: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        step(&self.path).map_err(|error| self.explain(Error::new(error)))
    }

    fn explain(&self, error: Error) -> Error {
        error.context(format_args!("cannot {} {}", self.verb, self.path.display())).at(self.site)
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

/// A file's metadata, following links.
#[track_caller]
pub fn stat(path: impl AsRef<Path>) -> Promise<Metadata> {
    Operation::new("stat", path).begin(|path| std::fs::metadata(path))
}
