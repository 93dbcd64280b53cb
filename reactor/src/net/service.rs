//! Marking a loop as one that must outlive its callbacks' errors.

use crate::event_loop::Loop;
use std::marker::PhantomData;

/// While one exists, an error that nobody handles is logged and the loop goes on. A server holds
/// one, so that a mistake in the background does not end the service.
pub struct Service(PhantomData<*const ()>);

opaque_debug!(Service);

impl Service {
    /// Marks this thread's loop as running a service.
    #[must_use]
    pub fn start() -> Self {
        Loop::with(|this| this.services.update(|count| count + 1));
        Self(PhantomData)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        Loop::try_with(|this| this.services.update(|count| count - 1));
    }
}
