//! What a route's pattern says about the paths that it matches.

use super::path::{loosen, normalize_escapes};
use crate::{Error, Result};
use std::panic::Location;

/// Which of a pattern's segments, before any wildcard, are fixed text. Of two patterns that match
/// one path, the more specific compares as greater.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(Vec<bool>);

/// How specific a pattern is, and where its paths begin.
#[derive(Clone)]
pub(super) struct Shape {
    pub rank: Rank,
    /// The loose form of the segments before its first parameter.
    pub fixed_prefix: String,
}

impl Shape {
    pub fn of(pattern: &str) -> Self {
        let mut fixed = Vec::new();
        for segment in pattern.split('/') {
            if !segment.is_empty() && !segment.starts_with("{*") {
                fixed.push(!segment.starts_with('{'));
            }
        }
        let whole_segments = match pattern.split_once('{') {
            Some((before, _)) => before.rsplit_once('/').map_or("", |(whole, _)| whole),
            None => pattern,
        };
        Self { rank: Rank(fixed), fixed_prefix: loosen(whole_segments).unwrap_or_default() }
    }

    /// The same without the parameters at its end, which narrow a prefix hardly at all.
    pub fn up_to_last_fixed(&self) -> Self {
        let mut shape = self.clone();
        while shape.rank.0.last() == Some(&false) {
            shape.rank.0.pop();
        }
        shape
    }

    /// Whether some path might match both patterns, with this one the more specific.
    pub fn may_outrank(&self, other: &Self) -> bool {
        self.rank > other.rank && self.fixed_prefix.starts_with(&other.fixed_prefix)
    }
}

/// A pattern as it is matched: in the normal form that paths have by then.
pub(super) fn normal(pattern: &str) -> String {
    normalize_escapes(pattern)
}

/// The patterns that together match `prefix` and every path under it.
pub(super) fn at_and_under(prefix: &str) -> [String; 3] {
    ["", "/", "/{*rest}"].map(|rest| format!("{prefix}{rest}"))
}

pub(super) fn param_names(pattern: &str) -> Box<[Box<str>]> {
    let unescaped = pattern.replace("{{", "");
    let names = unescaped.split('{').skip(1).filter_map(|rest| rest.split('}').next());
    names.map(|name| name.trim_start_matches('*').into()).collect()
}

pub(super) fn check(pattern: &str, site: &'static Location<'static>) -> Result<()> {
    let advice = if !pattern.starts_with('/') {
        "begin it with `/`"
    } else if pattern.contains("/:") || pattern.contains("/*") {
        "write a parameter as `{name}` and a wildcard as `{*name}`"
    } else if pattern.contains(['?', '#']) {
        "a pattern has only the path; read the query with `req.query()`"
    } else if pattern.split('/').any(|segment| matches!(segment, "." | "..")) {
        "paths are matched once `.` and `..` are resolved, so leave those out"
    } else {
        return Ok(());
    };
    Err(Error::new(format!("bad route {pattern:?}: {advice}")).at(site))
}
