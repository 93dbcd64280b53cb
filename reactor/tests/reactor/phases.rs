use crate::*;
use rondel_reactor::*;

#[test]
fn one_turn_runs_the_phases_in_order() {
    let _clock = time::TestClock::start();
    queue_close(|| note("close"));
    on_check(|_| note("check"));
    set_immediate(|| note("immediate"));
    Remote::new().post(|| note("poll")).unwrap();
    on_prepare(|_| note("prepare"));
    on_idle(|hook| {
        note("idle");
        hook.stop();
    });
    queue_microtask(|| note("microtask"));
    next_tick(|| note("tick"));
    assert_eq!(run_notes(), "tick microtask idle prepare poll immediate check close");
}

#[test]
fn a_hook_stopped_by_another_does_not_run_and_a_new_one_waits_a_turn() {
    let second = std::rc::Rc::new(std::cell::OnceCell::<Hook>::new());
    let victim = second.clone();
    on_idle(move |first| {
        first.stop();
        victim.get().unwrap().stop();
        on_idle(|third| third.close(|| note("third")));
        set_immediate(|| note("immediate"));
    });
    second.get_or_init(|| on_idle(|_| note("second")));
    assert_eq!(run_notes(), "immediate third");
}

#[test]
fn stop_ends_the_turn_and_a_later_run_goes_on() {
    set_immediate(|| {
        stop();
        set_immediate(|| note("later"));
    });
    set_immediate(|| note("same-turn"));
    assert_eq!(run_notes(), "same-turn");
    assert_eq!(run_notes(), "later");
}

#[test]
fn single_turns_say_whether_work_is_left() {
    set_immediate(|| _ = set_immediate(|| note("second")));
    let timer = set_timeout(ms(600_000), || note("timer"));
    assert!(run_nowait().unwrap());
    assert_eq!(notes(), "");
    assert!(run_once().unwrap());
    assert_eq!(notes(), "second");
    assert!(run_nowait().unwrap());
    timer.clear();
    assert!(!run_once().unwrap());
}

#[test]
fn endless_immediates_leave_room_for_timers_and_sockets() {
    fn again() {
        set_immediate(again);
    }
    again();
    let listener = net::listen("127.0.0.1:0", |stream| _ = stream.writer.write("hi")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let greeting = sleep(ms(2)).and_then(move |()| net::connect(&address));
    assert_eq!(greeting.and_then(|stream| stream.reader.collect(9)).wait().unwrap(), b"hi");
}

#[test]
fn running_the_loop_from_a_callback_is_an_error() {
    set_immediate(run);
    assert!(run().unwrap_err().to_string().contains("a callback cannot run the loop"));
}

#[test]
fn waiting_and_single_turns_do_not_sleep_once_their_work_is_done() {
    let _clock = time::TestClock::start();
    set_timeout(ms(600_000), || note("slept"));
    let (promise, resolver) = Promise::pending();
    let mut resolver = Some(resolver);
    on_prepare(move |_| resolver.take().into_iter().for_each(|resolver| resolver.resolve(())));
    promise.wait().unwrap();
    set_timeout(ms(1), || note("due"));
    run_once().unwrap();
    assert_eq!(notes(), "due");
}

#[test]
fn a_stopped_handle_lets_go_of_what_its_callback_captured() {
    let [a, b, c] = [(); 3].map(|()| Remote::new());
    let listener = net::listen("127.0.0.1:0", move |_| _ = a.clone()).unwrap();
    let signal = signal::on_signal(signal::Signal::WindowChange, move || _ = b.clone()).unwrap();
    let _hook = on_idle(move |hook| c.post(|| ()).map(|()| hook.stop()));
    listener.close(|| note("closed"));
    signal.stop();
    assert_eq!(run_notes(), "closed");
}
