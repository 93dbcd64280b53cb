//! Where a callback came from: its kind, the line that scheduled it, and what it works for.
//!
//! This one record names the culprit of a stall and leads an error back to its owner. A layer
//! built on the loop, such as a server, starts a [`Context`] with [`Origin::call`]; every callback
//! scheduled from there inherits it.

use crate::event_loop::threads::require_loop;
use crate::lock;
use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::panic::Location;
use std::sync::{LazyLock, Mutex};

// The running callback's origin. As one value it is copied in blocks, and a block that is read just
// after its words were written stalls the processor.
thread_local! {
    static KIND: Cell<Kind> = const { Cell::new(Kind::Main) };
    static SITE: Cell<&'static Location<'static>> = const { Cell::new(Location::caller()) };
    static LABEL: Cell<Label> = const { Cell::new(Label::NONE) };
    static OWNER: Cell<u64> = const { Cell::new(0) };
}

/// A callback's kind, site and context.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// What sort of callback it is.
    pub kind: Kind,
    /// The line that scheduled it.
    pub site: &'static Location<'static>,
    /// What it works for.
    pub context: Context,
}

impl Origin {
    /// The caller's line, in the context of the running callback.
    ///
    /// # Panics
    /// In a pool job or a bridged future, where nothing that is scheduled would run.
    #[track_caller]
    #[inline]
    pub fn here(kind: Kind) -> Self {
        require_loop();
        Self { kind, site: Location::caller(), context: Self::current().context }
    }

    /// The caller's line with no context, for what serves many owners.
    #[track_caller]
    pub const fn detached(kind: Kind) -> Self {
        Self { kind, site: Location::caller(), context: Context::NONE }
    }

    /// The origin of the running callback.
    #[inline]
    pub fn current() -> Self {
        Self {
            kind: KIND.get(),
            site: SITE.get(),
            context: Context { label: LABEL.get(), owner: OWNER.get() },
        }
    }

    /// Makes this the current origin, and returns the one that was.
    #[inline(always)]
    pub(crate) fn make_current(self) -> Self {
        let Context { label, owner } = self.context;
        let context = Context { label: LABEL.replace(label), owner: OWNER.replace(owner) };
        Self { kind: KIND.replace(self.kind), site: SITE.replace(self.site), context }
    }
}

/// Reads as `timer at src/main.rs:12 for /report/{id}`.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}:{}", self.kind.name(), self.site.file(), self.site.line())?;
        match self.context.label {
            Label::NONE => Ok(()),
            label => write!(f, " for {}", label.text()),
        }
    }
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)*) => {
        /// The sorts of callback.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        // Whole words leave an origin no padding, the copying of which stalled every callback.
        #[repr(u64)]
        pub enum Kind {
            $($(#[$doc])* $kind,)*
        }

        impl Kind {
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),*];

            /// The name used in logs and metrics.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    /// Code outside any callback.
    Main = "main",
    /// A timeout or an interval.
    Timer = "timer",
    /// An immediate.
    Immediate = "immediate",
    /// A next-tick callback.
    Tick = "tick",
    /// A microtask.
    Microtask = "microtask",
    /// A promise's callback.
    Promise = "promise",
    /// A spawned future.
    Task = "task",
    /// The completion of a pool job.
    Pool = "pool",
    /// Work on a socket.
    Io = "io",
    /// A stream's data, end or drain callback.
    Stream = "stream",
    /// A close callback.
    Close = "close",
    /// An idle, prepare or check hook.
    Hook = "hook",
    /// A signal's callback.
    Signal = "signal",
    /// A closure posted from another thread.
    Remote = "remote",
    /// An emitter's listener.
    Listener = "listener",
    /// A handler of a layer built on the loop.
    Handler = "handler",
    /// What such a layer runs around its handlers.
    Middleware = "middleware",
}

/// What a callback works for. Callbacks inherit it from the one that scheduled them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// A name for reports, which stays readable when the owner is gone.
    pub label: Label,
    /// A weak id that means something to [`route_errors`](crate::plumbing::route_errors)' function; 0 is nobody.
    pub owner: u64,
}

impl Context {
    /// Works for nobody in particular.
    pub const NONE: Self = Self { label: Label::NONE, owner: 0 };
    /// This bit of `owner` is set for work that goes on when the owner's other work is cancelled.
    pub const SHIELDED: u64 = 1 << 63;
}

/// An interned name, such as a route's pattern. Labels are never freed, so make them at set-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(pub(crate) u64);

static LABELS: LazyLock<Mutex<Labels>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Labels {
    texts: Vec<&'static str>,
    by_text: HashMap<&'static str, Label>,
}

impl Label {
    /// The empty label.
    pub const NONE: Self = Self(0);

    /// The label with this text.
    pub fn new(text: &str) -> Self {
        let Labels { texts, by_text } = &mut *lock(&LABELS);
        by_text.get(text).copied().unwrap_or_else(|| {
            let text = String::from(text).leak();
            texts.push(text);
            *by_text.entry(text).or_insert(Self(texts.len() as u64))
        })
    }

    /// The label's text.
    pub fn text(self) -> &'static str {
        self.0.checked_sub(1).map_or("", |index| lock(&LABELS).texts[index as usize])
    }
}
