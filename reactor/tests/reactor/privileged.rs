//! What only root can set up, on Linux: mounts, other users' files, and being process 1.

use crate::process::{in_child, text};
use rondel_reactor::signal::{Signal, on_first_signal};
use rondel_reactor::*;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;

const NOBODY: u32 = 65534;

/// Runs `child` in namespaces of its own, and gives its exit code and what it printed.
fn unshared(options: &[&str], child: &Command) -> (Option<i32>, String) {
    let mut unshare = Command::new("unshare");
    unshare.args(options).arg(child.get_program()).args(child.get_args()).env("IS_CHILD", "1");
    let output = unshare.output().unwrap();
    (output.status.code(), [text(&output.stdout), text(&output.stderr)].concat())
}

#[test]
#[ignore = "needs root on Linux"]
fn a_file_that_is_mounted_by_itself_can_be_replaced() {
    let child = in_child(|| {
        let folder = tempfile::tempdir()?;
        let [outside, inside] = ["outside", "inside"].map(|name| folder.path().join(name));
        std::fs::write(&outside, "the old text")?;
        std::fs::write(&inside, "")?;
        assert!(Command::new("mount").arg("--bind").args([&outside, &inside]).status()?.success());
        fs::write(&inside, "new").wait()?;
        Command::new("umount").arg(inside).status()?;
        let count = std::fs::read_dir(&folder)?.count();
        println!("{:?} among {count} files", std::fs::read_to_string(outside)?);
        Ok(())
    });
    let (_, printed) = unshared(&["--mount"], &child);
    assert!(printed.contains("\"new\" among 2 files"), "{printed}");
}

#[test]
#[ignore = "needs root on Linux"]
fn a_replaced_file_keeps_its_owner_unless_that_would_risk_half_a_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("file");
    std::fs::write(&path, "old")?;
    chown(&path, Some(1234), Some(1234))?;
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o666))?;
    for (user, folder_mode, owner) in
        [(0, 0o755, 1234), (NOBODY, 0o755, 1234), (NOBODY, 0o777, NOBODY)]
    {
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(folder_mode))?;
        let (target, contents) = (path.clone(), format!("{user} {folder_mode}"));
        let expected = contents.clone();
        // On Linux a thread has a user of its own, which the threads that it starts inherit.
        let write = move || {
            rustix::thread::set_thread_uid(rustix::thread::Uid::from_raw(user))?;
            pool::Pool::new(2, 8)?.install()?;
            fs::write(target, contents).wait()
        };
        std::thread::spawn(write).join().unwrap()?;
        assert_eq!(std::fs::read_to_string(&path)?, expected);
        assert_eq!((path.metadata()?.uid(), path.metadata()?.mode() & 0o777), (owner, 0o666));
        assert_eq!(std::fs::read_dir(&folder)?.count(), 1);
    }
    Ok(())
}

#[test]
#[ignore = "needs root on Linux"]
fn a_second_signal_ends_process_1_with_the_usual_status() {
    let child = in_child(|| {
        on_first_signal(&[Signal::Terminate], || ())?;
        set_interval(crate::ms(20), |_| {
            Ok(signal_hook::low_level::raise(signal_hook::consts::SIGTERM)?)
        });
        run()
    });
    let (code, printed) = unshared(&["--pid", "--fork"], &child);
    assert_eq!(code, Some(143), "{printed}");
}
