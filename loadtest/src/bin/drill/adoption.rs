//! Rondel as a dependency of a project outside the checkout.

use crate::check;
use loadtest::http::get;
use loadtest::process::{Process, free_port, output, workspace};
use rondel::Result;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use tempfile::TempDir;

const SERDE: &str = r#"serde = { version = "1", features = ["derive"] }"#;
const RONDEL_HELLO: &str = r#"fn main() -> rondel::Result<()> {
    let mut app = rondel::App::new();
    app.get("/", |_req, res| res.send("Hello, World!"));
    app.listen("127.0.0.1:8080")?;
    rondel::run()
}"#;
const AXUM_HELLO: &str = r#"#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let app = axum::Router::new().route("/", axum::routing::get(async || "Hello, World!"));
    axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, app).await
}"#;

struct Project {
    folder: TempDir,
    port: u16,
}

impl Project {
    fn new(dependencies: &str, program: &str) -> Result<Self> {
        let (folder, port) = (tempfile::tempdir()?, free_port());
        let manifest = format!(
            "[package]\nname = \"hello\"\nedition = \"2024\"\n[dependencies]\n{dependencies}"
        );
        std::fs::write(folder.path().join("Cargo.toml"), manifest)?;
        std::fs::create_dir(folder.path().join("src"))?;
        std::fs::write(
            folder.path().join("src/main.rs"),
            program.replace(":8080", &format!(":{port}")),
        )?;
        Ok(Self { folder, port })
    }

    fn cargo(&self, arguments: &str, target_dir: &Path) -> Result<String> {
        let mut cargo = Command::new("cargo");
        output(
            cargo
                .current_dir(&self.folder)
                .args(arguments.split(' '))
                .env("CARGO_TARGET_DIR", target_dir),
        )
    }

    fn answer(&self, program: PathBuf, target: &str) -> Result<String> {
        let _server = Process::serve(&mut Command::new(program), self.port)?;
        Ok(get(self.port, target)?.text())
    }
}

pub fn package() -> Result<()> {
    let (target_dir, version) = (workspace().join("target/outside"), env!("CARGO_PKG_VERSION"));
    let mut cargo = Command::new("cargo");
    cargo.current_dir(workspace()).args([
        "package",
        "--allow-dirty",
        "-p",
        "rondel-reactor",
        "-p",
        "rondel",
    ]);
    // In a folder that it has used before, cargo takes the reactor of that time for this version.
    let unpacked = tempfile::tempdir()?;
    output(cargo.arg("--target-dir").arg(unpacked.path()))?;

    let [reactor, server] = ["rondel-reactor", "rondel"].map(|name| format!("{name}-{version}"));
    for name in [&reactor, &server] {
        output(
            Command::new("tar")
                .arg("-xf")
                .arg(format!("package/{name}.crate"))
                .current_dir(&unpacked),
        )?;
    }

    let [reactor, server] = [reactor, server].map(|name| unpacked.path().join(name));
    let sources = [
        ("the last commit, by git", format!("rondel.git = \"file://{}\"", workspace().display())),
        (
            "the packaged crates",
            format!(
                "rondel = {version:?}\n[patch.crates-io]\nrondel.path = {server:?}\nrondel-reactor.path = {reactor:?}"
            ),
        ),
    ];
    let readme = std::fs::read_to_string(workspace().join("README.md"))?;
    let program = readme
        .split("```rust\n")
        .nth(1)
        .and_then(|rest| rest.split("```").next())
        .unwrap_or_default();
    for (source, dependency) in sources {
        let project = Project::new(&format!("{SERDE}\n{dependency}"), program)?;
        project.cargo("build", &target_dir)?;
        let answer = project.answer(target_dir.join("debug/hello"), "/hello/you")?;
        check(
            answer == r#"{"hello":"you","visit":1}"#,
            format!("the README's program runs on {source}"),
        )?;
    }
    Ok(())
}

pub fn footprint() -> Result<()> {
    let rondel = |more| format!("rondel = {{ path = {:?}{more} }}", workspace().join("server"));
    let axum = |more| {
        format!(
            "axum = {{ version = \"0.8\"{more} }}\ntokio = {{ version = \"1\", features = [\"macros\", \"net\", \"rt\"] }}"
        )
    };
    let builds = [
        ("Rondel, default features off", rondel(", default-features = false"), RONDEL_HELLO),
        ("axum", axum(""), AXUM_HELLO),
        (
            "axum, only `http1` and `tokio`",
            axum(r#", default-features = false, features = ["http1", "tokio"]"#),
            AXUM_HELLO,
        ),
        ("Rondel", rondel(""), RONDEL_HELLO),
    ];
    println!(
        "| hello world on | clean build, s | crates | binary, KiB |\n| --- | --: | --: | --: |"
    );
    for (name, dependencies, program) in builds {
        let project =
            Project::new(&format!("{dependencies}\n[profile.release]\nstrip = true"), program)?;
        let target_dir = project.folder.path().join("target");
        let tree = project.cargo("tree --edges no-dev --prefix none", &target_dir)?;
        let crates =
            BTreeSet::from_iter(tree.lines().map(|line| line.trim_end_matches(" (*)"))).len() - 1;
        let began = Instant::now();
        project.cargo("build --release", &target_dir)?;
        let (seconds, binary) = (began.elapsed().as_secs(), target_dir.join("release/hello"));
        let size = binary.metadata()?.len() >> 10;
        if project.answer(binary, "/")? != "Hello, World!" {
            return check(false, format!("{name} answers"));
        }
        println!("| {name} | {seconds} | {crates} | {size} |");
    }
    Ok(())
}
