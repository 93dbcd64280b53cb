//! The layers of `docs/architecture.md`, as the source has them.

use std::path::Path;

/// Each may import only those before it. What is not here is a feature, and may import any.
const LAYERS: [&str; 10] = [
    "http",
    "limits",
    "stats",
    "group",
    "message",
    "routing",
    "dispatch",
    "proto",
    "transport",
    "server",
];

/// The lines of code in a file or a folder, without comments and tests.
fn code(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| code(&entry.unwrap().path())).collect();
    }
    if path.ends_with("tests.rs") {
        return Vec::new();
    }
    let text = std::fs::read_to_string(path.with_extension("rs")).unwrap();
    let lines = text.lines().map(str::trim).take_while(|line| *line != "mod tests {");
    lines.filter(|line| !line.starts_with("//")).map(String::from).collect()
}

#[test]
fn no_layer_imports_a_later_one_or_a_feature() {
    let features =
        ["input", "files", "middleware", "push", "client", "metrics", "websocket", "gzip"];
    // `server` assembles an app, and so is the one layer that knows of features.
    for (index, layer) in LAYERS[..LAYERS.len() - 1].iter().enumerate() {
        for line in code(&Path::new("src").join(layer)) {
            for other in LAYERS[index + 1..].iter().chain(&features) {
                assert!(!line.contains(&format!("crate::{other}::")), "{layer}: {line}");
            }
        }
    }
}

#[test]
fn protocols_have_no_socket_and_no_clock() {
    for line in code(Path::new("src/proto")) {
        for word in ["Socket,", "Socket}", "Socket;", "::now()", "::recent()"] {
            assert!(!line.contains(word), "{line}");
        }
    }
}
