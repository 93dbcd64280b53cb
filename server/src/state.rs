//! Values that one loop's handlers share.

use crate::pool::Exclusive;
use crate::{Promise, Result};
use std::any::Any;
use std::cell::RefCell;

use rondel_reactor::plumbing::drop_contained;
use std::marker::PhantomData;
use std::rc::Rc;

thread_local! {
    static VALUES: RefCell<Values> = RefCell::default();
}

#[derive(Default)]
struct Values {
    /// Each with its id, since its place is used again once `run` has returned.
    all: Vec<(u32, Rc<dyn Any>)>,
    last_id: u32,
}

/// A value that handlers share, made by [`App::state`](crate::App::state).
///
/// The handle is `Copy`, so any `move` closure can use it with no clone and no lock. The value
/// belongs to one loop, and is dropped when [`run`](crate::run) returns.
///
/// ```
/// let names = rondel::App::new().state(Vec::new());
/// names.with(|names| names.push("Ada"));
/// assert_eq!(names.get(), ["Ada"]);
/// ```
pub struct State<T> {
    index: u32,
    id: u32,
    on_this_thread: PhantomData<*const T>,
}

opaque_debug!(State<T>);

impl<T: 'static> State<T> {
    pub(crate) fn new(value: T) -> Self {
        VALUES.with_borrow_mut(|values| {
            let (index, id) = (values.all.len() as u32, values.last_id.wrapping_add(1));
            values.last_id = id;
            values.all.push((id, Rc::new(RefCell::new(value))));
            Self { index, id, on_this_thread: PhantomData }
        })
    }

    /// Lends the value to `borrower`.
    ///
    /// # Panics
    /// Inside another `with` on the same state, or once `run` has returned.
    #[track_caller]
    pub fn with<R>(self, borrower: impl FnOnce(&mut T) -> R) -> R {
        let value = VALUES.with_borrow(|values| {
            let (id, value) = values.all.get(self.index as usize)?;
            (*id == self.id).then(|| value.clone())
        });
        let Some(value) = value.as_deref().and_then(<dyn Any>::downcast_ref::<RefCell<T>>) else {
            panic!("this state was dropped when `run` returned: keep what outlives it in an `Rc`");
        };
        let Ok(mut value) = value.try_borrow_mut() else {
            panic!("this state is already lent: use the reference that the outer `with` gave");
        };
        borrower(&mut value)
    }

    /// A clone of the value.
    #[track_caller]
    pub fn get(self) -> T
    where
        T: Clone,
    {
        self.with(|value| value.clone())
    }

    /// Replaces the value.
    #[track_caller]
    pub fn set(self, value: T) {
        self.with(|old| std::mem::replace(old, value));
    }
}

impl<T: Send + 'static> State<Exclusive<T>> {
    /// Lends the value to a job on the pool, as [`Exclusive::offload`] does.
    ///
    /// ```
    /// let journal = rondel::App::new().state(rondel::pool::Exclusive::new(String::from("text")));
    /// assert_eq!(journal.offload(|text| Ok(text.len())).wait()?, 4);
    /// # Ok::<(), rondel::Error>(())
    /// ```
    #[track_caller]
    pub fn offload<R: Send + 'static>(
        self,
        job: impl FnOnce(&mut T) -> Result<R> + Send + 'static,
    ) -> Promise<R> {
        self.get().offload(job)
    }
}

#[cfg(feature = "tokio")]
impl<T: Clone + 'static> State<T> {
    /// Gives a clone of the value, such as a driver's pool, to a future that runs
    /// [on tokio](crate::on_tokio).
    ///
    /// ```
    /// let name = rondel::App::new().state("text");
    /// assert_eq!(name.on_tokio(async |name| Ok(name.len())).wait()?, 4);
    /// # Ok::<(), rondel::Error>(())
    /// ```
    #[track_caller]
    pub fn on_tokio<R: Send + 'static, F: Future<Output = Result<R>> + Send + 'static>(
        self,
        future: impl FnOnce(T) -> F,
    ) -> Promise<R> {
        crate::on_tokio(future(self.get()))
    }
}

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for State<T> {}

/// Drops this thread's values, latest first, so that each can still use those made before it.
pub(crate) fn drop_all() {
    while let Some(value) = VALUES.with_borrow_mut(|values| values.all.pop()) {
        drop_contained(value);
    }
}
