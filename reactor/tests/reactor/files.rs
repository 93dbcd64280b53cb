use crate::*;
use rondel_reactor::stream::pipe;
use rondel_reactor::*;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

#[test]
fn a_large_file_is_copied_through_streams() {
    let folder = tempfile::tempdir().unwrap();
    let [from, to] = ["from", "to"].map(|name| folder.path().join(name));
    let contents: Vec<u8> = (0..3_000_001_u32).map(|n| (n % 251) as u8).collect();
    fs::write(&from, contents.clone()).wait().unwrap();
    assert_eq!(fs::save(&to, fs::read_stream(&from)).wait().unwrap(), 3_000_001);
    assert!(fs::read(&to).wait().unwrap() == contents);
    fs::append(&to, fs::read_stream(&from)).wait().unwrap();
    assert_eq!(fs::stat(&to).wait().unwrap().len(), 6_000_002);
}

#[test]
fn every_error_names_the_path() {
    let path = "/no/such/file";
    let errors = [
        fs::read(path).wait().unwrap_err(),
        fs::read_to_string(path).wait().unwrap_err(),
        fs::write(path, "").wait().unwrap_err(),
        fs::stat(path).wait().unwrap_err(),
        fs::read_stream(path).collect(9).wait().unwrap_err(),
        fs::save(path, pipe().1).wait().unwrap_err(),
    ];
    for error in errors {
        assert!(error.to_string().contains(path), "{error}");
        assert_eq!((error.kind(), error.site().file()), (ErrorKind::NotFound, file!()));
    }
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notes");
    std::fs::write(&path, "old").unwrap();
    let (writer, reader) = pipe();
    writer.write("new");
    writer.fail(Error::new("cut short"));
    assert_eq!(fs::save(&path, reader).wait().unwrap_err().to_string(), "cut short");
    assert_eq!(std::fs::read(&path).unwrap(), b"old");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn replacing_a_file_keeps_its_links_and_permissions() {
    let folder = tempfile::tempdir().unwrap();
    let [secret, link] = ["secret", "link"].map(|name| folder.path().join(name));
    std::fs::write(&secret, "old").unwrap();
    std::fs::set_permissions(&secret, PermissionsExt::from_mode(0o600)).unwrap();
    std::os::unix::fs::symlink(&secret, &link).unwrap();
    fs::write(&link, "new").wait().unwrap();
    assert_eq!(std::fs::read(&secret).unwrap(), b"new");
    assert_eq!(secret.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_endless_file_is_read_no_further_than_its_reader() {
    let mut chunks = 0;
    let flow = fs::read_stream("/dev/zero").on_data(move |_, flow| {
        chunks += 1;
        note(chunks);
        flow.pause();
    });
    assert_eq!(run_notes(), "1");
    flow.resume();
    assert_eq!(run_notes(), "2");
}

#[test]
fn a_range_past_the_end_of_the_file_fails() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "abcdef").unwrap();
    let open = Arc::new(file.reopen().unwrap());
    let read = |range| {
        fs::FileRange { file: open.clone(), path: file.path().into(), range }
            .stream()
            .collect(99)
            .wait()
    };
    assert_eq!(read(1..4).unwrap(), b"bcd");
    assert!(read(4..9).unwrap_err().to_string().contains("shorter"));
}

#[test]
fn a_stream_reads_nothing_until_it_is_asked() {
    let pool = rondel_reactor::pool::Pool::new(2, 8).unwrap();
    pool.clone().install().unwrap();
    let path = std::path::Path::new("/dev/zero");
    let file = Arc::new(std::fs::File::open(path).unwrap());
    let _unread = fs::FileRange { file, path: path.into(), range: 0..9 }.stream();
    run().unwrap();
    assert_eq!(pool.stats(rondel_reactor::pool::JobKind::File).wait.count, 0);
}

#[test]
fn thousands_of_appends_all_land_in_order_for_each_path() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let paths = ["one", "two"].map(|name| folder.path().join(name));
    let respelled = paths[0].with_file_name("./one");
    let targets = [paths[0].clone(), paths[1].clone(), respelled, paths[1].clone()];
    let elsewhere = folder.path().to_owned();
    set_immediate(move || {
        for number in 0..6000 {
            fs::append(&targets[number % 4], format!("{}\n", number / 2));
            fs::append(elsewhere.join(format!("own-{}", number % 1500)), "x");
        }
    });
    run()?;
    let expected = String::from_iter((0..3000).map(|number| format!("{number}\n")));
    for path in paths {
        assert!(std::fs::read_to_string(path)? == expected);
    }
    assert_eq!(std::fs::read_dir(&folder)?.count(), 1502);
    Ok(())
}

#[test]
fn writes_appends_and_copied_files_keep_their_order_and_an_open_stream_holds_up_none() -> Result<()>
{
    let folder = tempfile::tempdir()?;
    let [source, path] = ["source", "target"].map(|name| folder.path().join(name));
    let large = "x".repeat(1_000_000);
    std::fs::write(&source, &large)?;
    fs::save(&path, fs::read_stream(&source));
    for number in 0..20 {
        fs::write(&path, format!("{number} "));
    }
    fs::append(&path, fs::read_stream(&source));
    let (journal, lines) = pipe();
    let journalled = fs::append(&path, lines);
    fs::append(&path, " after").wait()?;
    journal.write(" journal");
    journal.end();
    journalled.wait()?;
    assert!(std::fs::read_to_string(path)? == format!("19 {large} after journal"));
    Ok(())
}

#[test]
fn an_unfinished_save_leaves_no_draft_when_the_program_or_its_thread_ends() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let count = || std::fs::read_dir(&folder).unwrap().count();
    let begin_saving = || {
        let (writer, reader) = pipe();
        fs::save(folder.path().join("file"), reader).then(drop);
        while count() == 0 {
            run_once().unwrap();
        }
        std::mem::forget(writer);
    };
    std::thread::scope(|scope| scope.spawn(begin_saving).join().unwrap());
    assert_eq!(count(), 0);
    begin_saving();
    plumbing::discard_drafts();
    assert_eq!(count(), 0);
    Ok(())
}
