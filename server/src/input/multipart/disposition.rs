//! A part's `Content-Disposition`, as senders really write it.
//!
//! Browsers escape only `"` and line ends, with `%`, and send all else as it is (WHATWG HTML
//! 4.10.22.8). Other clients escape with a backslash, or add the `name*` of RFC 8187.

use encoding_rs::{Encoding, WINDOWS_1252};
use percent_encoding::percent_decode;

#[derive(Default)]
pub(super) struct Disposition {
    pub name: Option<String>,
    pub file_name: Option<String>,
}

impl Disposition {
    pub fn parse(mut header: &[u8]) -> Self {
        let (mut plain, mut extended) = (Self::default(), Self::default());
        while let Some((parameter, value)) = next_parameter(&mut header) {
            match &*parameter.to_ascii_lowercase() {
                b"name" => plain.name = Some(plain_text(&value)),
                b"filename" => plain.file_name = Some(plain_text(&value)),
                b"name*" => extended.name = Some(extended_text(&value)),
                b"filename*" => extended.file_name = Some(extended_text(&value)),
                // Mail libraries split a long name into numbered pieces (RFC 2231 3).
                [.., b'0'..=b'9'] if parameter.to_ascii_lowercase().starts_with(b"filename*") => {
                    plain.file_name.get_or_insert_default().push_str(&plain_text(&value));
                }
                _ => {}
            }
        }
        Self {
            name: extended.name.or(plain.name),
            file_name: extended.file_name.or(plain.file_name),
        }
    }
}

/// Takes the next `name=value` from the front of `rest`, and gives the value without its quotes.
fn next_parameter<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], Vec<u8>)> {
    let equals = rest.iter().position(|&byte| byte == b'=')?;
    let name = rest[..equals].rsplit(|&byte| byte == b';').next()?.trim_ascii();
    *rest = rest[equals + 1..].trim_ascii_start();
    let Some(mut quoted) = rest.strip_prefix(b"\"") else {
        let end = rest.iter().position(|&byte| byte == b';').unwrap_or(rest.len());
        return Some((name, rest.split_off(..end)?.trim_ascii().into()));
    };
    let mut value = Vec::new();
    loop {
        match quoted {
            [] => break,
            [b'"', after @ ..] => {
                quoted = after;
                break;
            }
            // Any other backslash is a browser's own: in a Windows path, or at the end of a name.
            [b'\\', escaped @ (b'"' | b'\\'), after @ ..] if !after.is_empty() => {
                value.push(*escaped);
                quoted = after;
            }
            [byte, after @ ..] => {
                value.push(*byte);
                quoted = after;
            }
        }
    }
    *rest = quoted;
    Some((name, value))
}

/// Old clients, and pages that are not in UTF-8, mostly send Latin-1.
fn text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => WINDOWS_1252.decode_without_bom_handling(bytes).0.into(),
    }
}

fn plain_text(value: &[u8]) -> String {
    let text = text(value);
    if !text.contains('%') {
        return text;
    }
    text.replace("%22", "\"").replace("%0D", "\r").replace("%0A", "\n")
}

/// Reads `charset'language'escaped`.
fn extended_text(value: &[u8]) -> String {
    let mut pieces = value.splitn(3, |&byte| byte == b'\'');
    let (Some(charset), Some(escaped)) = (pieces.next(), pieces.nth(1)) else {
        return text(&Vec::from_iter(percent_decode(value)));
    };
    let bytes = Vec::from_iter(percent_decode(escaped));
    match Encoding::for_label_no_replacement(charset) {
        Some(encoding) => encoding.decode_without_bom_handling(&bytes).0.into(),
        None => text(&bytes),
    }
}
