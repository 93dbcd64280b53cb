use crate::*;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

/// A folder served under `/s`, reached through a link as after a deploy.
struct Site {
    bench: Bench,
    home: tempfile::TempDir,
}

impl Site {
    fn new(configure: fn(Files) -> Files) -> Self {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join("v1")).unwrap();
        symlink("v1", home.path().join("current")).unwrap();
        let mut app = basic_app();
        app.files("/s", configure(Files::new(home.path().join("current")).unwrap()));
        let folder = Files::new(home.path().join("current")).unwrap();
        app.get("/download/{name}", move |req, res| {
            let name: String = req.param("name")?;
            set_immediate({
                let folder = folder.clone();
                move || folder.send(&name, res.attachment(&name))
            });
            Ok(())
        });
        Self { bench: Bench::new(app), home }
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home.path().join("current").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    fn with(&self, target: &str, name: &str, value: &str) -> testing::TestResponse {
        self.bench.get(target).header(name, value).send().unwrap()
    }
}

fn set_modified(path: &Path, time: SystemTime) {
    std::fs::File::open(path).unwrap().set_modified(time).unwrap();
}

#[test]
fn a_rewritten_file_or_a_swapped_folder_is_never_stale() {
    let site = Site::new(|files| files);
    let mut tag = String::from("\"none\"");
    for contents in ["one", "two", "six"] {
        // The same size and time, as a reproducible build gives.
        set_modified(&site.write("a.txt", contents), UNIX_EPOCH);
        let answer = site.with("/s/a.txt", "if-none-match", &tag);
        assert_eq!(answer.text(), contents);
        tag = answer.header("etag").unwrap().into();
    }
    site.write("../v2/a.txt", "ten");
    symlink("v2", site.home.path().join("next")).unwrap();
    std::fs::rename(site.home.path().join("next"), site.home.path().join("current")).unwrap();
    assert_eq!(site.bench.fetch("/s/a.txt"), "200 ten");
}

#[test]
fn nothing_outside_hidden_or_special_is_served() {
    let site = Site::new(|files| files);
    let secret = site.write("../secret", "secret");
    let folder = site.write(".well-known/key", "public").parent().unwrap().with_file_name("");
    site.write(".env", "secret");
    site.write("a/.git/config", "secret");
    symlink(&secret, folder.join("absolute")).unwrap();
    symlink("..", folder.join("up")).unwrap();
    symlink("loop", folder.join("loop")).unwrap();
    assert!(
        std::process::Command::new("mkfifo").arg(folder.join("fifo")).status().unwrap().success()
    );
    let long = "n".repeat(5000);
    let paths = [
        "../secret",
        "%2e%2e%2Fsecret",
        ".env",
        "a/%2Egit/config",
        "absolute",
        "up/secret",
        "loop",
        "fifo",
        "a/",
        "a%00",
        ".well-known/key/x",
        &long,
        secret.to_str().unwrap(),
    ];
    for path in paths {
        assert_eq!(site.bench.fetch(&format!("/s/{path}")), "404 Not Found", "{path}");
    }
    assert_eq!(site.bench.fetch("/s/.well-known/key"), "200 public");
    assert!(site.bench.fetch("/download/..%2Fsecret").starts_with("403"));
}

#[test]
fn ranges_and_conditions_follow_the_standard_in_memory_and_on_disk() {
    let site = Site::new(|files| files.cache_control("max-age=60"));
    for length in [26, 3_000_000] {
        let contents: String = ('a'..='z').cycle().take(length).collect();
        site.write("f.txt", &contents);
        let whole = site.bench.get("/s/f.txt").send().unwrap();
        assert!(whole.text() == contents && whole.header("cache-control") == Some("max-age=60"));
        let (tag, date) = (whole.header("etag").unwrap(), whole.header("last-modified").unwrap());
        let status = |name, value: &str| site.with("/s/f.txt", name, value).status();
        assert_eq!(status("If-None-Match", &format!("\"x\", W/{tag}")), 304);
        assert_eq!(
            [status("if-modified-since", date), status("if-modified-since", "junk")],
            [304, 200]
        );
        assert_eq!([status("if-match", tag), status("if-match", "\"x\"")], [200, 412]);
        assert_eq!(status("if-unmodified-since", "Mon, 01 Jan 2001 00:00:00 GMT"), 412);

        let tail = site.with("/s/f.txt", "Range", &format!("bytes={}-99999999", length - 2));
        assert_eq!((tail.status(), tail.text()), (206, &contents[length - 2..]));
        assert_eq!(
            tail.header("content-range").unwrap(),
            format!("bytes {}-{}/{length}", length - 2, length - 1)
        );
        let past = site.with("/s/f.txt", "range", &format!("bytes={length}-"));
        assert_eq!(
            (past.status(), past.header("content-range").unwrap()),
            (416, &*format!("bytes */{length}"))
        );
        let if_range =
            |tag| site.bench.get("/s/f.txt").header("range", "bytes=1-2").header("if-range", tag);
        assert_eq!(summary(if_range(tag)), "206 bc");
        assert_eq!(if_range("\"x\"").send().unwrap().status(), 200);
    }
    site.write("empty", "");
    assert_eq!(
        ["bytes=0-", "bytes=-1"].map(|range| site.with("/s/empty", "range", range).status()),
        [416, 200]
    );
}

#[test]
fn folders_have_an_index_and_a_single_page_catches_only_navigation() {
    let site = Site::new(|files| files.single_page("index.html").cache_control("immutable"));
    set_modified(&site.write("index.html", "app"), UNIX_EPOCH - seconds(1000));
    site.write("docs/index.html", "docs");
    assert_eq!(["/s/", "/s/docs/"].map(|target| site.bench.fetch(target)), ["200 app", "200 docs"]);
    for (target, location) in [("/s/docs?a=1", "./docs/?a=1"), ("/s", "./s/")] {
        let answer = site.bench.get(target).send().unwrap();
        assert_eq!((answer.status(), answer.header("location")), (301, Some(location)));
    }
    let page = site.with("/s/users/7", "accept", "text/html,*/*");
    assert_eq!((page.text(), page.header("cache-control")), ("app", Some("no-cache")));
    assert_eq!(page.header("content-type"), Some("text/html; charset=utf-8"));
    assert_eq!(site.with("/s/gone.js", "accept", "*/*").status(), 404);
}

#[test]
fn a_precompressed_file_is_sent_unless_it_is_older() {
    let site = Site::new(Files::precompressed);
    let [plain, br, _] = [("a.css", "plain"), ("a.css.br", "brotli"), ("a.css.gz", "gzip")]
        .map(|(n, c)| site.write(n, c));
    set_modified(&plain, UNIX_EPOCH + seconds(100));
    let answers = ["gzip, br", "gzip, br;q=0", "zstd"]
        .map(|accept| site.with("/s/a.css", "accept-encoding", accept));
    assert_eq!(
        answers.each_ref().map(|a| (a.text(), a.header("content-encoding"))),
        [("brotli", Some("br")), ("gzip", Some("gzip")), ("plain", None)]
    );
    assert!(answers.iter().all(|a| a.header("content-type") == Some("text/css; charset=utf-8")));
    assert_ne!(answers[0].header("etag"), answers[2].header("etag"));
    set_modified(&br, UNIX_EPOCH + seconds(99));
    assert_eq!(site.with("/s/a.css", "accept-encoding", "br").text(), "plain");
}

#[test]
fn a_download_may_have_any_name_and_honours_ranges_when_deferred() {
    let site = Site::new(|files| files);
    site.write("東 \"a\"\n.txt", "contents");
    let answer = site.with("/download/%E6%9D%B1%20%22a%22%0A.txt", "range", "bytes=-4");
    assert_eq!(
        (answer.text(), answer.header("cache-control")),
        ("ents", Some("private, no-cache"))
    );
    let expected =
        "attachment; filename=\"_ _a__.txt\"; filename*=UTF-8''%E6%9D%B1%20%22a%22%0A.txt";
    assert_eq!(answer.header("content-disposition"), Some(expected));
    let missing = site.bench.get("/download/none").send().unwrap();
    assert_eq!((missing.status(), missing.header("content-disposition")), (404, None));
}

#[test]
fn a_file_truncated_while_it_is_sent_cuts_the_answer() {
    let site = Site::new(|files| files);
    let path = site.write("large", vec![0; 20_000_000]);
    let mut answer = site.bench.get("/s/large").open().unwrap();
    std::fs::File::create(path).unwrap();
    let end = std::iter::repeat_with(|| answer.next_chunk().map(|chunk| chunk.is_some()))
        .find(|more| !matches!(more, Ok(true)));
    assert!(end.unwrap().is_err() && answer.body().len() < 20_000_000);
}

#[test]
fn more_downloads_than_there_are_pipes_all_arrive_whole_and_a_deaf_one_is_cut() {
    let site = Site::new(|files| files);
    let contents: Vec<u8> = (0..1_500_000_u32).map(|n| (n % 251) as u8).collect();
    site.write("large", &contents);
    let deaf = site.bench.get("/s/large").open().unwrap();
    let downloads = [(); 60].map(|()| site.bench.get("/s/large").open().unwrap());
    for mut download in downloads {
        while download.next_chunk().unwrap().is_some() {}
        assert!(download.body() == contents);
    }
    site.bench.pass(seconds(76));
    assert_eq!((deaf.status(), site.bench.fired("write_timeout")), (200, 1.0));
}

#[test]
fn pipelined_large_files_keep_their_order() {
    let site = Site::new(|files| files);
    let [a, b] =
        ["a", "b"].map(|name| (site.write(name, name.repeat(1_200_000)), name.repeat(1_200_000)).1);
    let stream = site.bench.connect().unwrap();
    stream.writer.write(["/s/a", "/hello", "/s/b"].map(get).concat());
    stream.writer.end();
    let text = String::from_utf8(stream.reader.collect(usize::MAX).wait().unwrap()).unwrap();
    let bodies =
        text.split("HTTP/1.1 200").skip(1).map(|answer| answer.split_once("\r\n\r\n").unwrap().1);
    assert!(bodies.eq([&*a, "hello", &*b]));
}

#[test]
fn an_uploaded_archive_does_not_stand_in_for_its_neighbour() {
    let site = Site::new(|files| files);
    site.write("notes.txt", "notes");
    site.write("notes.txt.gz", "something else");
    assert_eq!(site.with("/s/notes.txt", "accept-encoding", "gzip").text(), "notes");
}

#[test]
fn a_download_is_cut_if_its_file_is_overwritten_and_not_if_it_is_only_moved() {
    type Change = fn(&Path);
    fn overwrite(path: &Path) {
        let mut file = std::fs::File::options().write(true).open(path).unwrap();
        std::io::Write::write_all(&mut file, &vec![b'b'; 20_000_000]).unwrap();
    }
    let changes: [(Change, bool); 4] = [
        (overwrite, false),
        (
            |path| {
                overwrite(path);
                set_modified(path, UNIX_EPOCH + seconds(1_700_000_000));
            },
            false,
        ),
        (|path| std::fs::rename(path, path.with_extension("old")).unwrap(), true),
        (|path| std::fs::remove_file(path).unwrap(), true),
    ];
    let site = Site::new(|files| files);
    // Once the pipes are all taken, a download is copied and not spliced.
    for others in [0, 20] {
        site.write("other", vec![0; 5_000_000]);
        let _deaf = Vec::from_iter((0..others).map(|_| site.bench.get("/s/other").open().unwrap()));
        for (change, is_whole) in changes {
            let path = site.write("large", vec![b'a'; 20_000_000]);
            set_modified(&path, UNIX_EPOCH + seconds(1_700_000_000));
            let mut answer = site.bench.get("/s/large").open().unwrap();
            change(&path);
            while let Ok(Some(_)) = answer.next_chunk() {}
            assert_eq!(answer.body().len() == 20_000_000, is_whole);
        }
    }
}

#[test]
fn copies_share_a_tag_unless_their_time_is_one_that_builds_fix() {
    let site = Site::new(|files| files);
    let describe = |name: &str, byte, time| {
        set_modified(&site.write(name, vec![byte; 300_000]), UNIX_EPOCH + seconds(time));
        let answer = site.bench.get(&format!("/s/{name}")).send().unwrap();
        (answer.header("etag").unwrap().to_owned(), answer.header("last-modified").is_some())
    };
    assert_eq!(describe("a", 1, 1_700_000_000), describe("copy", 1, 1_700_000_000));
    assert_ne!(describe("a", 1, 1_700_000_000), describe("a", 2, 1_700_000_001));
    for fixed in [0, 1, 315_532_800, 315_532_801, 499_162_500] {
        let (before, after) = (describe("old", 1, fixed), describe("new", 2, fixed));
        assert_ne!(before.0, after.0);
        assert!(!after.1, "{fixed} is no Last-Modified");
        let since = site.with("/s/new", "if-modified-since", "Mon, 01 Jan 2001 00:00:00 GMT");
        assert_eq!(since.status(), 200);
    }
}

#[test]
fn types_are_current_and_can_be_added_to() {
    let site = Site::new(|files| files.media_type(".Recipe", "text/x-recipe"));
    for (name, expected) in [
        ("a.cjs", "text/javascript; charset=utf-8"),
        ("a.MJS", "text/javascript; charset=utf-8"),
        ("a.ts", "video/mp2t"),
        ("a.m3u8", "application/vnd.apple.mpegurl"),
        ("a.m4a", "audio/mp4"),
        ("a.mp3", "audio/mpeg"),
        ("a.svgz", "image/svg+xml"),
        ("a.ttf", "font/ttf"),
        ("a.woff", "font/woff"),
        ("a.recipe", "text/x-recipe"),
        ("a", "application/octet-stream"),
    ] {
        site.write(name, "contents");
        let answer = site.bench.get(&format!("/s/{name}")).send().unwrap();
        assert_eq!(answer.header("content-type"), Some(expected), "{name}");
        assert_eq!(answer.header("content-encoding"), (name == "a.svgz").then_some("gzip"));
    }
}

#[test]
fn fallbacks_get_what_a_folder_does_not_have() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("index.html"), "page").unwrap();
    let (mut app, mut api) = (App::new(), Router::new());
    app.wrap(|req, res, next| {
        note("once");
        next.run(req, res);
    });
    api.fallback(|_, res| res.status(404).send("api"));
    app.nest("/api", api);
    app.files("/", Files::new(&folder).unwrap().single_page("index.html"));
    app.fallback(|req, res| res.send(format!("{} {:?}", req.path(), req.route())))
        .wrap(|req, res, next| next.run(req, res.status(410)));
    let bench = Bench::new(app);
    assert_eq!(bench.fetch("/gone.js"), "410 /gone.js None");
    assert_eq!(notes(), "once");
    assert_eq!(bench.fetch("/.env"), "410 /.env None");
    assert_eq!(summary(bench.post("/form")), "410 /form None");
    assert_eq!(summary(bench.get("/users/7").header("accept", "text/html")), "200 page");
    assert_eq!(summary(bench.get("/api/typo").header("accept", "text/html")), "404 api");
}
