//! A file's media type, by its extension.

use std::path::Path;

/// In lower case.
pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub(super) fn media_type(extension: &str) -> String {
    // Responses have `nosniff`, so a browser uses a script or a video only if its type is right.
    let name = match extension {
        // mime-infer lacks these, or has a type from before theirs was registered.
        "cjs" => "text/javascript",
        "jsonl" | "ndjson" => "application/x-ndjson",
        "m2ts" | "mts" | "ts" => "video/mp2t",
        "m3u8" => "application/vnd.apple.mpegurl",
        "m4a" | "m4b" => "audio/mp4",
        "m4s" => "video/iso.segment",
        "map" => "application/json",
        "rpm" => "application/x-rpm",
        _ => mime_infer::from_ext(extension).first_raw().unwrap_or("application/octet-stream"),
    };
    if name.starts_with("text/") { [name, "; charset=utf-8"].concat() } else { name.into() }
}
