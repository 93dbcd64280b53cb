//! Which codings a client accepts.

use crate::Request;
use crate::http::list;

impl Request<'_> {
    /// Whether `Accept-Encoding` allows this content coding (RFC 9110 12.5.3).
    pub fn accepts_encoding(&self, coding: &str) -> bool {
        let weight_of = |wanted: &str| {
            self.header_values("accept-encoding").flat_map(list).find_map(|member| {
                let member = str::from_utf8(member).ok()?;
                let (name, parameter) = member.split_once(';').unwrap_or((member, ""));
                let weight = || parameter.split_once('=').and_then(|(_, q)| q.trim().parse().ok());
                name.trim_end().eq_ignore_ascii_case(wanted).then(|| weight().unwrap_or(1.0_f32))
            })
        };
        weight_of(coding).or_else(|| weight_of("*")).is_some_and(|weight| weight > 0.0)
    }
}
