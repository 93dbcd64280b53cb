//! What belongs to the whole process, tried in a child: its log, its working folder and its end.

use crate::*;
use std::process::{Command, Output};

/// Runs `body` in a child, in an empty working folder, and gives all that it printed.
fn printed_by(body: impl FnOnce() -> Result<()>) -> String {
    if std::env::var_os("IS_CHILD").is_some() {
        body().unwrap();
        reactor::log::flush();
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    child.env("IS_CHILD", "1").env("RUST_BACKTRACE", "0").current_dir(&folder);
    let Output { status, stdout, stderr } = child.output().unwrap();
    let printed = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert!(status.success(), "{status}: {printed}");
    printed
}

#[test]
fn any_thread_can_shut_the_loops_down() {
    let printed = printed_by(|| {
        let serve = |start: fn()| {
            run_loops(1, net::Bound::tcp("127.0.0.1:0")?, || {
                start();
                Ok(App::new())
            })
        };
        serve(|| std::thread::spawn(shut_down).join().unwrap())?;
        serve(|| _ = set_immediate(|| drop(std::thread::spawn(shut_down))))?;
        serve(|| {
            set_immediate(|| {
                offload(|| {
                    shut_down();
                    Ok(())
                });
            });
        })?;
        println!("all three ended");
        Ok(())
    });
    assert!(printed.contains("all three ended"), "{printed}");
    assert!(!printed.contains("rondel:"), "{printed}");
}

#[derive(Clone)]
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("in a destructor");
    }
}

#[test]
fn shutdown_keeps_its_timeout_though_destructors_panic() {
    let printed = printed_by(|| {
        let mut app = App::new();
        app.state(Bomb);
        app.state(Bomb);
        app.limits().shutdown_timeout = Duration::from_millis(50);
        let parked = app.state(Vec::new());
        app.get("/", move |req, res| {
            req.attach(Bomb);
            let bomb = Bomb;
            res.on_send(|_| drop(bomb));
            parked.with(|parked| parked.push(res));
            if parked.with(|parked| parked.len() == 3) {
                shut_down();
            }
        });
        let address = app.listen("127.0.0.1:0")?.local_addr()?;
        let mut clients = Vec::new();
        for _ in 0..3 {
            let client = clients.push_mut(std::net::TcpStream::connect(address)?);
            std::io::Write::write_all(client, get("/").as_bytes())?;
        }
        run()?;
        println!("it ended");
        Ok(())
    });
    assert!(printed.contains("it ended") && printed.contains("in a destructor"), "{printed}");
}

#[test]
fn an_upload_that_a_shutdown_abandons_leaves_no_file() {
    let printed = printed_by(|| {
        let count = || std::fs::read_dir(".").map(Iterator::count);
        let (_unfinished, reader) = stream::pipe();
        fs::save("upload", reader);
        set_interval(Duration::from_millis(1), move |_| {
            if count()? > 0 {
                shut_down();
            }
            Ok(())
        });
        run()?;
        println!("{} files", count()?);
        Ok(())
    });
    assert!(printed.contains("0 files"), "{printed}");
}

#[cfg(feature = "cookies")]
#[test]
fn a_secure_cookie_over_plain_http_gets_one_hint() {
    let printed = printed_by(|| {
        let mut app = App::new();
        app.trust_proxy("127.0.0.1", ProxyHeaders::XForwarded)?;
        app.get("/{name}", |req, res| {
            req.param("name").map(|it: String| res.cookie((it, "1")).end())
        });
        let client = TestClient::new(app)?;
        client.get("/proxied").header("x-forwarded-proto", "https").send()?;
        client.get("/first").send()?;
        client.get("/second").send().map(drop)
    });
    assert_eq!(printed.matches("is Secure").count(), 1, "{printed}");
    assert!(printed.contains(&format!("\"first\", set at {}", file!())), "{printed}");
}

#[cfg(feature = "files")]
#[test]
fn a_handlers_file_is_confined_to_the_working_folder() {
    let printed = printed_by(|| {
        let outside = tempfile::NamedTempFile::new()?;
        std::fs::create_dir("photos")?;
        for name in ["photos/a.txt", "photos/.env", "database"] {
            std::fs::write(name, "contents")?;
        }
        std::os::unix::fs::symlink(&outside, "photos/link")?;
        let mut app = App::new();
        app.get("/", |req, res| {
            res.file(std::path::Path::new("./photos").join(&*req.query_value("name").unwrap()));
        });
        let client = TestClient::new(app)?;
        let status = |name: &str| client.get(&format!("/?name={name}")).send().unwrap().status();
        let inside = std::path::absolute("database")?;
        for name in [outside.path().to_str().unwrap(), inside.to_str().unwrap(), ".env", "link", ""]
        {
            assert_eq!(status(name), 404, "{name}");
        }
        assert_eq!(status("../database"), 403);
        assert_eq!(status("a.txt"), 200);
        Ok(())
    });
    assert_eq!(printed.matches("make a `Files`").count(), 1, "{printed}");
}

#[cfg(all(feature = "files", target_os = "linux"))]
#[test]
fn an_unreadable_file_is_forbidden_and_logged() {
    use std::os::unix::fs::PermissionsExt;
    let printed = printed_by(|| {
        std::fs::write("locked.txt", "contents")?;
        std::fs::set_permissions("locked.txt", PermissionsExt::from_mode(0o000))?;
        std::fs::set_permissions(".", PermissionsExt::from_mode(0o755))?;
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_uid(rustix::thread::Uid::from_raw(65534))?;
        }
        let mut app = App::new();
        app.files("/", Files::new(".")?);
        assert_eq!(summary(TestClient::new(app)?.get("/locked.txt")), "403 Forbidden");
        Ok(())
    });
    assert!(printed.contains("locked.txt: Permission denied"), "{printed}");
}
