use crate::*;
use rondel_reactor::origin::{Context, Kind, Label, Origin};
use rondel_reactor::plumbing::route_errors;
use rondel_reactor::*;

fn fail<T>(why: &str) -> Result<T> {
    Err(Error::new(why))
}

#[test]
fn a_bare_loop_returns_the_error_with_its_line_and_origin() {
    let line = line!();
    set_immediate(|| "x".parse::<u8>().map(note).map_err(|error| Error::new(error).context("no")));
    let error = run().unwrap_err();
    assert_eq!((error.site().file(), error.site().line()), (file!(), line + 1));
    assert!(error.to_string().starts_with(&format!("immediate at {}:{}", file!(), line + 1)));
    assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
}

#[test]
fn a_panic_in_any_kind_of_callback_is_an_error_with_its_place() {
    fn boom() {
        panic!("boom");
    }
    let place = format!("panicked at {}:{}", file!(), line!() - 2);
    on_error(move |error, origin| {
        assert!(error.to_string().starts_with(&place), "{error}");
        note(origin.kind.name());
    });
    next_tick(boom);
    queue_microtask(boom);
    spawn(async { boom() });
    Promise::ready(Ok(())).then(|_| boom());
    stream::Reader::from(bytes::Bytes::from("x")).on_data(|_, _| boom());
    set_immediate(boom);
    queue_close(boom);
    set_timeout(ms(1), boom);
    on_idle(|hook| {
        hook.stop();
        boom();
    });
    Remote::new().post(boom).unwrap();
    offload(|| Ok(())).then(|_| boom());
    let notes = run_notes();
    let mut kinds: Vec<_> = notes.split(' ').collect();
    kinds.sort_unstable();
    let every_kind = "close hook immediate microtask pool promise remote stream task tick timer";
    assert_eq!(kinds.join(" "), every_kind);
}

#[test]
fn an_error_that_nobody_takes_is_reported() {
    on_error(|error, _| note(error));
    Promise::<()>::ready(fail("dropped"));
    Promise::ready(Ok(())).map(|()| fail::<()>("chained"));
    spawn(async { fail::<()>("task") });
    assert_eq!(run_notes(), "dropped chained task");
    offload(|| fail::<()>("job"));
    assert_eq!(run_notes(), "job");
}

#[test]
fn a_service_goes_on_after_an_error() {
    let _service = plumbing::Service::start();
    set_immediate(|| {
        set_immediate(|| note("alive"));
        fail::<()>("logged")
    });
    assert_eq!(run_notes(), "alive");
}

#[test]
fn a_context_follows_deferrals_but_not_intervals() {
    route_errors(|origin, _| {
        note(format!("{}#{}", origin.context.label.text(), origin.context.owner))
    });
    on_error(|_, _| note("nobody"));
    let context = Context { label: Label::new("/a"), owner: 7 };
    Origin { context, ..Origin::here(Kind::Handler) }.call(|| {
        offload(|| Ok(())).then(|_| {
            spawn(async {
                sleep(ms(1)).await?;
                set_immediate(|| fail::<()>(""));
                set_interval(ms(1), |timer| {
                    timer.clear();
                    fail::<()>("")
                });
                Ok(())
            });
        });
    });
    let notes = run_notes();
    assert!(["/a#7 nobody", "nobody /a#7"].contains(&&*notes), "{notes}");
}

#[test]
fn a_thread_may_end_with_work_of_every_kind_left_over() {
    let thread = std::thread::spawn(|| {
        let (never, resolver) = Promise::<()>::pending();
        set_timeout(ms(60_000), || drop(resolver));
        let listener = net::listen("127.0.0.1:0", |stream| stream.reader.pipe(stream.writer));
        let stream = net::connect(&listener?.local_addr()?.to_string()).wait()?;
        spawn(async { never.await.map(|()| drop(stream)) });
        offload(|| Ok(())).then(|_| ());
        run_nowait()
    });
    assert!(thread.join().unwrap().unwrap());
}

#[test]
fn destructors_may_use_the_loop_as_its_thread_ends() {
    struct Farewell(Emitter<()>);

    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.emit(&());
            stop();
        }
    }

    let thread = std::thread::spawn(|| {
        let (farewell, (first, resolver)) = (Farewell(Emitter::new()), Promise::<u32>::pending());
        farewell.0.on(|()| ());
        (0..100_000).fold(first, |chain, _| chain.map(Ok)).then(drop);
        set_timeout(ms(1), || drop((farewell, resolver)));
    });
    assert!(thread.join().is_ok());
}

#[test]
fn a_panicking_destructor_of_an_unwanted_result_is_an_error_like_any_other() {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }

    on_error(|error, _| note(format!("{:?}", error.kind())));
    spawn(async { Ok(Bomb) });
    let mut polled = offload(|| Ok(Bomb));
    let cx = &mut std::task::Context::from_waker(std::task::Waker::noop());
    assert!(std::pin::Pin::new(&mut polled).poll(cx).is_pending());
    drop(polled);
    assert_eq!(run_notes(), "Panic Panic");
}

#[test]
fn a_service_goes_on_after_a_panic_in_on_error() {
    let _service = plumbing::Service::start();
    on_error(|_, _| panic!("in on_error"));
    set_immediate(|| {
        set_immediate(|| note("alive"));
        fail::<()>("first")
    });
    assert_eq!(run_notes(), "alive");
}
