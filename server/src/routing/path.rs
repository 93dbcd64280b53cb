//! The spellings of a path.
//!
//! Some spellings are equal by RFC 3986, and a request is routed by their one *normal* form. Others
//! differ by the standard, though file systems and other servers often take them for the same. What
//! those might make of a path is its *loose* form.

use percent_encoding::{percent_decode, percent_encode_byte};
use std::borrow::Cow;

/// Whether a path, or a parameter within one, is certainly in normal form. Nearly every one is.
#[inline]
pub(super) fn is_plain(text: &str) -> bool {
    let mut previous = b'/';
    for byte in text.bytes() {
        if byte == b'%' || !byte.is_ascii() || (byte == b'.' && previous == b'/') {
            return false;
        }
        previous = byte;
    }
    true
}

/// The normal form of RFC 3986 6.2.2: escapes are in upper case and only where they are needed, and
/// `.` and `..` segments are resolved.
pub(super) fn normalize(path: &str) -> Cow<'_, str> {
    if is_plain(path) {
        return path.into();
    }
    let path = normalize_escapes(path);
    if !path.split('/').any(|segment| matches!(segment, "." | "..")) {
        return path.into();
    }
    // A proxy that reads these as separators, as nginx does, would have `..` remove another segment.
    // It would then apply its rules to one path, while we served another. So the dots stay, and no
    // fixed route, file or upstream takes them.
    if ["%2F", "%5C", "\\", "//", ";"].iter().any(|separator| path.contains(separator)) {
        return path.into();
    }
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            segment => kept.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push("");
    }
    format!("/{}", kept.join("/")).into()
}

pub(crate) fn normalize_escapes(path: &str) -> String {
    let mut normal = String::with_capacity(path.len());
    let mut rest = path.as_bytes();
    while let Some(&first) = rest.first() {
        let escaped = rest.get(..3).and_then(escaped_byte);
        let (byte, is_literal) = match escaped {
            Some(byte) => (byte, byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)),
            // A stray `%` is escaped, or it could join the digits after it into a new escape.
            None => (first, first.is_ascii_graphic() && first != b'%'),
        };
        if is_literal {
            normal.push(byte.into());
        } else {
            normal.push_str(percent_encode_byte(byte));
        }
        rest = &rest[if escaped.is_some() { 3 } else { 1 }..];
    }
    normal
}

/// The byte that `%` and two digits stand for.
fn escaped_byte(escape: &[u8]) -> Option<u8> {
    let &[b'%', high, low] = escape else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    Some((digit(high)? * 16 + digit(low)?) as u8)
}

/// The path as the most lenient server might read it: decoded twice, in lower case, with `\` as a
/// separator, and without empty segments, `;` parameters, or dots and spaces that end a name.
/// `None` if it then has `..`, and so could lead anywhere.
pub(super) fn loosen(path: &str) -> Option<String> {
    let once = Cow::from(percent_decode(path.as_bytes()));
    let decoded = percent_decode(&once).decode_utf8_lossy();
    let mut loose = String::with_capacity(path.len());
    for segment in decoded.split(['/', '\\']) {
        let name = segment.split([';', '?', '#', '\0']).next().unwrap_or_default().trim();
        if name == ".." {
            return None;
        }
        let name = name.trim_end_matches(['.', ' ']);
        if !name.is_empty() {
            loose.push('/');
            loose.push_str(name);
        }
    }
    // Going through upper case joins letters such as `ſ` and `s`, as macOS's file names do.
    Some(if loose.is_ascii() {
        loose.to_ascii_lowercase()
    } else {
        loose.to_uppercase().to_lowercase()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_spellings_have_one_normal_form() {
        for (sent, normal) in [
            ("/%61%7e%2f%2E", "/a~%2F."),
            ("/café%c3%a9", "/caf%C3%A9%C3%A9"),
            ("/100%/%%36%31", "/100%25/%2561"),
            ("/a/./b/../%2e%2E/c", "/c"),
            ("/../a/b/..", "/a/"),
            ("/a/.", "/a/"),
            ("/.well-known//a..", "/.well-known//a.."),
        ] {
            assert_eq!(normalize(sent), normal, "{sent}");
            assert_eq!(normalize(normal), normal);
        }
    }

    #[test]
    fn dots_beside_a_doubtful_separator_are_not_resolved() {
        for sent in ["/a%2Fb/../metrics", "/a//../b", "/a\\b/../c", "/a;x/../b"] {
            assert_eq!(normalize(sent), sent);
        }
    }
}
