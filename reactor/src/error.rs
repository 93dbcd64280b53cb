//! The one error type of the loop and of what is built on it.

use rustix::io::Errno;
use std::error::Error as StdError;
use std::panic::Location;
use std::{fmt, io};

type Cause = Box<dyn StdError + Send + Sync>;

/// A result whose error is [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any failure, with the line at which it arose.
///
/// `?` converts every standard error into this one, and records its own line.
///
/// ```
/// use rondel_reactor::{Error, Result};
///
/// fn port(text: &str) -> Result<u16> {
///     match text.parse()? {
///         0 => Err(Error::new("port 0 is reserved")),
///         port => Ok(port),
///     }
/// }
/// assert_eq!(port("0").unwrap_err().to_string(), "port 0 is reserved");
/// ```
pub struct Error(Box<Details>);

struct Details {
    cause: Cause,
    kind: ErrorKind,
    status: Option<u16>,
    site: &'static Location<'static>,
}

/// The failures that a program is likely to treat apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A bounded queue is full, or the process is short of memory or descriptors.
    Busy,
    /// The work was cancelled.
    Cancelled,
    /// The other end has gone.
    Closed,
    /// The side that owed a value was dropped without giving one.
    Dropped,
    /// There is no such file or DNS name.
    NotFound,
    /// A callback, task or job panicked.
    Panic,
    /// A deadline passed.
    TimedOut,
    /// Anything else.
    Other,
}

impl Error {
    /// An error from a message or from any other error.
    #[track_caller]
    pub fn new(cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        let kind = cause.downcast_ref().map_or(ErrorKind::Other, kind_of);
        Self::of_kind(kind, cause)
    }

    /// An error of the given kind.
    #[track_caller]
    pub fn of_kind(kind: ErrorKind, cause: impl Into<Cause>) -> Self {
        let site = Location::caller();
        Self(Box::new(Details { cause: cause.into(), kind, status: None, site }))
    }

    /// An error with a status code for whoever reports it. The loop only carries the code; Rondel's
    /// server answers with it, and shows the client the message if it is below 500.
    #[track_caller]
    pub fn with_status(status: u16, cause: impl Into<Cause>) -> Self {
        Self::new(cause).into_status(status)
    }

    /// The same error, with this [status code](Self::with_status).
    #[must_use]
    pub fn into_status(mut self, status: u16) -> Self {
        self.0.status = Some(status);
        self
    }

    /// Puts what was being done ahead of the message.
    #[must_use]
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.0.cause = Box::new(WithContext { doing: doing.to_string(), cause: self.0.cause });
        self
    }

    /// Names another line as the place of the error.
    #[must_use]
    pub fn at(mut self, site: &'static Location<'static>) -> Self {
        self.0.site = site;
        self
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The code given to [`Error::with_status`].
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }

    /// The line at which the error was made or converted.
    pub fn site(&self) -> &'static Location<'static> {
        self.0.site
    }

    /// The first error of type `E` in the chain of causes.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        let first: &(dyn StdError + 'static) = &*self.0.cause;
        std::iter::successors(Some(first), |&cause| cause.source())
    }
}

fn kind_of(error: &io::Error) -> ErrorKind {
    if matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE)) {
        return ErrorKind::Busy;
    }
    match error.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        io::ErrorKind::TimedOut => ErrorKind::TimedOut,
        _ => ErrorKind::Other,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.cause.fmt(f)
    }
}

/// The message, its causes and the place: what a log, or a `main` that fails, should show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        for cause in self.causes().map(ToString::to_string) {
            // Many errors already repeat their source in their own message.
            if !text.contains(&cause) {
                text = if text.is_empty() { cause } else { format!("{text}: {cause}") };
            }
        }
        write!(f, "{text} (at {}:{})", self.0.site.file(), self.0.site.line())
    }
}

impl<E: StdError + Send + Sync + 'static> From<E> for Error {
    #[track_caller]
    fn from(cause: E) -> Self {
        Self::new(cause)
    }
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        error.0.cause
    }
}

impl From<Error> for Box<dyn StdError> {
    fn from(error: Error) -> Self {
        error.0.cause
    }
}

#[derive(Debug)]
struct WithContext {
    doing: String,
    cause: Cause,
}

impl fmt::Display for WithContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.doing, self.cause)
    }
}

impl StdError for WithContext {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.cause)
    }
}
