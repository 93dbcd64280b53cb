//! A callback that runs once, stored until then.

use crate::{Outcome, Result};
use smallbox::space::S4;
use smallbox::{SmallBox, smallbox};

/// A `FnOnce` that needs no allocation if it captures up to four words, as most callbacks do.
pub(crate) struct Thunk<A = ()>(SmallBox<dyn FnMut(A) -> Result<()>, S4>);

/// The same, for another thread.
pub(crate) struct SendThunk(SmallBox<dyn FnMut(()) -> Result<()> + Send, S4>);

/// An unsized `FnOnce` can be called only in a `Box`, so it is stored as a `FnMut`.
#[inline]
fn at_most_once<A, O: Outcome>(callback: impl FnOnce(A) -> O) -> impl FnMut(A) -> Result<()> {
    let mut callback = Some(callback);
    move |argument| callback.take().map_or(Ok(()), |callback| callback(argument).into_result())
}

impl<A: 'static> Thunk<A> {
    #[inline]
    pub fn new<O: Outcome + 'static>(callback: impl FnOnce(A) -> O + 'static) -> Self {
        Self(smallbox!(at_most_once(callback)))
    }
}

impl<A> Thunk<A> {
    #[inline]
    pub fn call(&mut self, argument: A) -> Result<()> {
        (self.0)(argument)
    }
}

impl SendThunk {
    pub fn new(callback: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self(smallbox!(at_most_once(|()| callback())))
    }

    pub fn call(&mut self) -> Result<()> {
        (self.0)(())
    }
}
