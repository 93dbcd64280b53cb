//! Events with any number of listeners.

use crate::origin::{Kind, Origin};
use crate::{Outcome, Result};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

/// Calls listeners with events of one type. Clones share their listeners.
///
/// Listeners may add and remove listeners, and emit. One that is removed is not called again, even
/// for the event in progress; one that is added hears only later events. A listener's error is
/// reported with its own origin, and the others still run.
///
/// ```
/// let saved = rondel_reactor::Emitter::<String>::new();
/// let listener = saved.on(|name| println!("saved {name}"));
/// saved.emit(&"notes.txt".into());
/// saved.off(listener);
/// ```
pub struct Emitter<T: ?Sized>(Rc<Listeners<T>>);

opaque_debug!(Emitter<T: ?Sized>);

/// Names a listener to [`Emitter::off`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListenerId(u64);

struct Listeners<T: ?Sized> {
    by_id: RefCell<BTreeMap<ListenerId, Listener<T>>>,
    next_id: Cell<u64>,
}

type Hear<T> = Rc<dyn Fn(&T) -> Result<()>>;

struct Listener<T: ?Sized> {
    origin: Origin,
    once: bool,
    callback: Hear<T>,
}

impl<T: ?Sized> Emitter<T> {
    /// An emitter with no listeners.
    pub fn new() -> Self {
        Self(Rc::new(Listeners { by_id: RefCell::default(), next_id: Cell::new(0) }))
    }

    /// Calls `listener` with every event.
    #[track_caller]
    pub fn on<O: Outcome>(&self, listener: impl Fn(&T) -> O + 'static) -> ListenerId {
        self.add(false, Rc::new(move |event| listener(event).into_result()))
    }

    /// Calls `listener` with the next event.
    #[track_caller]
    pub fn once<O: Outcome>(&self, listener: impl FnOnce(&T) -> O + 'static) -> ListenerId {
        let listener = Cell::new(Some(listener));
        self.add(
            true,
            Rc::new(move |event| listener.take().map_or(Ok(()), |f| f(event).into_result())),
        )
    }

    #[track_caller]
    fn add(&self, once: bool, callback: Hear<T>) -> ListenerId {
        let id = ListenerId(self.0.next_id.replace(self.0.next_id.get() + 1));
        // An emitter needs no loop, so it may be used on any thread.
        let origin =
            Origin { context: Origin::current().context, ..Origin::detached(Kind::Listener) };
        self.0.by_id.borrow_mut().insert(id, Listener { origin, once, callback });
        id
    }

    /// Removes a listener, and returns whether it was there.
    pub fn off(&self, id: ListenerId) -> bool {
        let removed = self.0.by_id.borrow_mut().remove(&id);
        removed.is_some()
    }

    /// Calls the listeners now, in the order in which they were added.
    pub fn emit(&self, event: &T) {
        let mut unheard = ListenerId(0)..ListenerId(self.0.next_id.get());
        loop {
            let listeners = self.0.by_id.borrow();
            let Some((&id, listener)) = listeners.range(unheard.clone()).next() else { return };
            let (origin, once, callback) =
                (listener.origin, listener.once, listener.callback.clone());
            drop(listeners);
            if once {
                self.off(id);
            }
            origin.call(move || callback(event));
            unheard.start = ListenerId(id.0 + 1);
        }
    }

    /// How many listeners there are.
    pub fn listener_count(&self) -> usize {
        self.0.by_id.borrow().len()
    }
}

impl<T: ?Sized> Clone for Emitter<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> Default for Emitter<T> {
    fn default() -> Self {
        Self::new()
    }
}
