//! Promises made of promises.

use super::{Promise, Resolver, log_if_failed};
use crate::callback::panics;
use crate::{Error, ErrorKind, Result, set_timeout};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

/// A resolver that several callbacks hold; the first to settle it wins.
struct Contested<T: 'static>(Cell<Option<Resolver<T>>>);

impl<T> Contested<T> {
    #[track_caller]
    fn new() -> (Promise<T>, Rc<Self>) {
        let (promise, resolver) = Promise::pending();
        (promise, Rc::new(Self(Cell::new(Some(resolver)))))
    }

    fn settle(&self, result: Result<T>) {
        match self.0.take() {
            Some(resolver) => resolver.settle(result),
            None => log_if_failed(result),
        }
    }
}

impl<T: 'static> Promise<T> {
    /// Changes the value. An error passes by.
    #[track_caller]
    pub fn map<U: 'static>(self, change: impl FnOnce(T) -> Result<U> + 'static) -> Promise<U> {
        self.map_result(|result| change(result?))
    }

    /// Recovers from an error, or changes it. A value passes by.
    #[track_caller]
    pub fn catch(self, recover: impl FnOnce(Error) -> Result<T> + 'static) -> Self {
        self.map_result(|result| result.or_else(recover))
    }

    /// Changes the result, whichever it is.
    #[track_caller]
    pub fn map_result<U: 'static>(
        self,
        change: impl FnOnce(Result<T>) -> Result<U> + 'static,
    ) -> Promise<U> {
        let (promise, resolver) = Promise::pending();
        self.then(|result| resolver.settle(panics::catch(|| change(result))));
        promise
    }

    /// Starts another operation with the value. An error passes by.
    #[track_caller]
    pub fn and_then<U: 'static>(self, next: impl FnOnce(T) -> Promise<U> + 'static) -> Promise<U> {
        let (promise, resolver) = Promise::pending();
        self.then(|result| match panics::catch(|| result.map(next)) {
            Ok(inner) => inner.then(|result| resolver.settle(result)),
            Err(error) => resolver.settle(Err(error)),
        });
        promise
    }

    /// Fails with [`ErrorKind::TimedOut`] unless settled within `limit`. The operation itself goes
    /// on, and a later error from it is logged.
    #[track_caller]
    pub fn timeout(self, limit: Duration) -> Self {
        let site = std::panic::Location::caller();
        let (promise, first) = Contested::new();
        let deadline = first.clone();
        let timer = set_timeout(limit, move || {
            let error = Error::of_kind(ErrorKind::TimedOut, format!("timed out after {limit:?}"));
            deadline.settle(Err(error.at(site)));
        });
        self.then(move |result| {
            timer.clear();
            first.settle(result);
        });
        promise
    }

    /// The first result, value or error. Later errors are logged.
    #[track_caller]
    pub fn race(promises: impl IntoIterator<Item = Self>) -> Self {
        let (promise, first) = Contested::new();
        for entrant in promises {
            let first = first.clone();
            entrant.then(move |result| first.settle(result));
        }
        if Rc::strong_count(&first) == 1 {
            first.settle(Err(Error::new("a race needs at least one promise")));
        }
        promise
    }

    /// Every value, in the order given, or the first error. Later errors are logged.
    #[track_caller]
    pub fn all(promises: impl IntoIterator<Item = Self>) -> Promise<Vec<T>> {
        let (promise, whole) = Contested::new();
        let values = Rc::new(RefCell::new(Vec::new()));
        for (index, part) in promises.into_iter().enumerate() {
            values.borrow_mut().push(None);
            let (whole, values) = (whole.clone(), values.clone());
            part.then(move |result| match result {
                Ok(value) => {
                    values.borrow_mut()[index] = Some(value);
                    let last = Rc::into_inner(values).map(RefCell::into_inner);
                    if let Some(values) = last.and_then(|values| values.into_iter().collect()) {
                        whole.settle(Ok(values));
                    }
                }
                Err(error) => whole.settle(Err(error)),
            });
        }
        if values.borrow().is_empty() {
            whole.settle(Ok(Vec::new()));
        }
        promise
    }

    /// Both values, or the first error. A later error is logged.
    #[track_caller]
    pub fn join<U: 'static>(self, other: Promise<U>) -> Promise<(T, U)> {
        let left = self.map(|value| Ok((Some(value), None)));
        let right = other.map(|value| Ok((None, Some(value))));
        Promise::all([left, right]).map(|halves| match <[_; 2]>::try_from(halves) {
            Ok([(Some(left), _), (_, Some(right))]) => Ok((left, right)),
            _ => unreachable!("`all` keeps the order"),
        })
    }
}
