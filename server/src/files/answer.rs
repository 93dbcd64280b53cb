//! Conditions and ranges (RFC 9110 13 and 14).

use super::Settings;
use super::batch::Wanted;
use super::cache::{Contents, Snapshot};
use super::lookup::{Finding, Found};
use crate::fs::FileRange;
use crate::http::list;
use crate::message::Headers;
use crate::stats::{Limit, LoopStats};
use crate::{Error, ErrorKind, Reply, Result};
use http_range_header::{RangeUnsatisfiableError, parse_range_header};
use rondel_reactor::log;
use rondel_reactor::plumbing::CheckedRange;
use rondel_reactor::plumbing::descriptors::DownloadPermit;
use rustix::io::Errno;
use std::io;
use std::ops::Range;
use std::path::Path;

pub(super) fn not_found() -> Error {
    Error::with_status(404, "Not Found")
}

/// Passes the request to its fallback, or else responds with 404.
pub(super) fn give_up(wanted: Wanted) {
    match wanted.fallback {
        Some((request, next)) => next.run(&request, wanted.response),
        None => wanted.response.fail(not_found()),
    }
}

fn explain(path: &Path, error: &io::Error) -> Error {
    let why = format!("cannot read {}: {error}", path.display());
    if error.kind() == io::ErrorKind::PermissionDenied {
        log::warn(format_args!("{why}"));
        return Error::with_status(403, "Forbidden");
    }
    let will_pass = error.kind() == io::ErrorKind::ResourceBusy
        || matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE));
    Error::of_kind(if will_pass { ErrorKind::Busy } else { ErrorKind::Other }, why)
}

pub(super) fn answer(finding: &Finding, wanted: Wanted) {
    let found = match (finding, &wanted.with_slash) {
        (Finding::File(found), _) => found,
        (Finding::Folder, Some(location)) => return wanted.response.status(301).redirect(location),
        (Finding::Folder | Finding::Nothing, _) => return give_up(wanted),
        (Finding::Failure(path, error), _) => return wanted.response.fail(explain(path, error)),
    };
    let Wanted { response, files, default_policy, .. } = wanted;
    let Found { snapshot, path, .. } = found;
    let conditions = crate::message::Conditions::take(&response.exchange);
    let mut range = 0..0;
    let response = response.change(|reply| {
        describe(reply, found, &files.0, default_policy)?;
        // An error page that happens to be a file is sent whole.
        let is_plain = conditions.as_bytes().is_empty() || reply.status() != 200;
        range = if is_plain { 0..snapshot.length } else { select(reply, snapshot, &conditions)? };
        reply.stated_length = Some(range.end - range.start);
        Ok(())
    });
    match &snapshot.contents {
        _ if range.is_empty() => response.end(),
        Contents::Memory(bytes) => {
            response.send(bytes.slice(range.start as usize..range.end as usize))
        }
        Contents::Disk(file, version) => {
            let part = FileRange { file: file.clone(), path: path.as_path().into(), range };
            match DownloadPermit::ask() {
                Ok(permit) => {
                    let permit = Some(permit.into());
                    response.send(CheckedRange { part, permit, version: Some(*version) });
                }
                Err(error) => {
                    LoopStats::current().limit_fired(Limit::Descriptors);
                    response.fail(error);
                }
            }
        }
    }
}

fn describe(
    reply: &mut Reply,
    found: &Found,
    files: &Settings,
    default_policy: &str,
) -> Result<()> {
    let policy = match &files.cache_control {
        _ if found.is_fallback => "no-cache",
        Some(policy) => policy,
        None => default_policy,
    };
    let media_type = files.media_types.get(&found.extension).unwrap_or(&found.media_type);
    let last_modified =
        found.snapshot.modified.as_ref().map(|(_, text)| ("last-modified", &**text));
    let headers = [
        ("content-type", &**media_type),
        ("cache-control", policy),
        ("etag", &found.snapshot.etag),
        ("accept-ranges", "bytes"),
        ("x-content-type-options", "nosniff"),
    ];
    reply.add_missing_headers(headers.into_iter().chain(last_modified))?;
    if files.is_precompressed {
        reply.vary("accept-encoding");
    }
    if found.is_fallback {
        reply.vary("accept");
    }
    found.coding.map_or(Ok(()), |coding| reply.set_header("content-encoding", coding))
}

/// Sets the status that the request's conditions call for, and returns the part to send.
fn select(reply: &mut Reply, file: &Snapshot, conditions: &Headers) -> Result<Range<u64>> {
    let etag = reply.header("etag").unwrap_or_default().as_bytes();
    let date = |name| conditions.get(name).and_then(|text| httpdate::parse_http_date(text).ok());
    let any_tag = |name, matches: fn(&[u8], &[u8]) -> bool| {
        let mut tags = conditions.get_all(name).flat_map(list).peekable();
        tags.peek().is_some().then(|| tags.any(|tag| tag == b"*" || matches(tag, etag)))
    };
    let modified = file.modified.as_ref().map(|&(time, _)| time);
    let is_unmodified_since = |name| Some(modified? <= date(name)?);

    if any_tag("if-match", strongly_equal).or_else(|| is_unmodified_since("if-unmodified-since"))
        == Some(false)
    {
        return Err(Error::with_status(412, "the file has changed"));
    }
    if any_tag("if-none-match", weakly_equal).or_else(|| is_unmodified_since("if-modified-since"))
        == Some(true)
    {
        reply.remove_header("content-type");
        reply.remove_header("content-encoding");
        return reply.set_status(304).map(|()| 0..0);
    }

    let is_same_file = conditions.get("if-range").is_none_or(|validator| {
        strongly_equal(validator.as_bytes(), etag)
            || (modified.is_some() && date("if-range") == modified)
    });
    let ranges = conditions.get("range").filter(|_| is_same_file).map(parse_range_header);
    match ranges
        .map(|ranges| ranges?.validate(file.length))
        .as_ref()
        .map(|ranges| ranges.as_deref())
    {
        Some(Ok([range])) => {
            let (first, last) = range.clone().into_inner();
            reply.set_header("content-range", &format!("bytes {first}-{last}/{}", file.length))?;
            reply.set_status(206).map(|()| first..last + 1)
        }
        Some(Err(RangeUnsatisfiableError::Unsatisfiable)) => {
            reply.set_header("content-range", &format!("bytes */{}", file.length))?;
            Err(Error::with_status(416, "the range is past the end of the file"))
        }
        // Several ranges, or one that cannot be read, may be ignored.
        _ => Ok(0..file.length),
    }
}

fn strongly_equal(tag: &[u8], ours: &[u8]) -> bool {
    tag == ours && !tag.starts_with(b"W/")
}

fn weakly_equal(tag: &[u8], ours: &[u8]) -> bool {
    tag.strip_prefix(b"W/").unwrap_or(tag) == ours.strip_prefix(b"W/").unwrap_or(ours)
}
