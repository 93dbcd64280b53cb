//! `Content-Type`, read as browsers read it: a parameter that makes no sense is passed over.

pub(crate) use data_url::mime::Mime;

/// The parser compares each parameter with those before it, so it is given no more than this.
const LENGTH_LIMIT: usize = 1024;

pub(crate) fn parse(text: &str) -> Option<Mime> {
    text[..text.floor_char_boundary(LENGTH_LIMIT)].parse().ok()
}

/// The subtype, or its suffix: `json` for `application/json` and for `application/problem+json`.
#[cfg(any(feature = "compression", feature = "json", feature = "multipart"))]
pub(crate) fn format(media: &Mime) -> &str {
    media.subtype.rsplit_once('+').map_or(&media.subtype, |(_, suffix)| suffix)
}
