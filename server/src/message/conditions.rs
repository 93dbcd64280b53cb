//! A request's `Range` and `If-…` fields.

use super::{Exchange, Headers};
use crate::http::{Method, RequestHead};

/// They are kept with the exchange, since a file may be sent from a callback that has no request.
pub(crate) struct Conditions(Headers);

impl Conditions {
    pub fn keep(head: &RequestHead, exchange: &Exchange) {
        if matches!(head.method, Method::Get | Method::Head) {
            let fields = head.fields.iter().filter(|field| is_condition(field.name));
            exchange.hold(Self(fields.collect()));
        }
    }

    pub fn take(exchange: &Exchange) -> Headers {
        exchange.take().map(|Self(fields)| fields).unwrap_or_default()
    }
}

fn is_condition(name: &str) -> bool {
    name.eq_ignore_ascii_case("range")
        || name.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("if-"))
}
