use crate::*;
use rondel_reactor::time::{TestClock, Time};
use rondel_reactor::*;

fn after<T: 'static>(delay: u64, result: Result<T>) -> Promise<T> {
    sleep(ms(delay)).map(|()| result)
}

#[test]
fn a_callback_is_a_microtask_even_when_the_value_is_at_hand() {
    set_immediate(|| note("immediate"));
    Promise::ready(Ok("then")).then(|value| value.map(note));
    next_tick(|| note("tick"));
    note("caller");
    assert_eq!(run_notes(), "caller tick then immediate");
}

#[test]
fn a_chain_passes_values_and_errors_along() {
    let chain = Promise::ready(Ok(1))
        .and_then(|n| offload(move || Ok(n + 1)))
        .map(|n| -> Result<i32> { panic!("at {n}") })
        .map(|_| Ok(String::from("skipped")))
        .catch(|error| Ok(error.to_string()));
    assert!(chain.wait().unwrap().ends_with("at 2"));
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let (first, resolver) = Promise::pending();
    let last = (0..200_000).fold(first, |promise: Promise<u32>, _| promise.map(|n| Ok(n + 1)));
    drop(resolver);
    assert_eq!(last.wait().unwrap_err().kind(), ErrorKind::Dropped);
}

#[test]
fn all_and_join_keep_the_order_and_fail_at_the_first_error() {
    let _clock = TestClock::start();
    assert_eq!(Promise::all([after(9, Ok(1)), after(1, Ok(2))]).wait().unwrap(), [1, 2]);
    assert_eq!(Promise::<u8>::all([]).wait().unwrap(), Vec::<u8>::new());
    assert_eq!(after(9, Ok(1)).join(after(1, Ok("b"))).wait().unwrap(), (1, "b"));

    let began = Time::now();
    let failed = after(900, Ok(1)).join(after::<()>(5, Err(Error::new("early"))));
    assert_eq!(failed.wait().unwrap_err().to_string(), "early");
    assert_eq!(Time::now().since(began), ms(5));
    run().unwrap();
}

#[test]
fn a_race_takes_the_first_result_and_a_loser_cannot_stop_the_loop() {
    let _clock = TestClock::start();
    let race = Promise::race([after(9, Err(Error::new("late"))), after(1, Ok(2))]);
    assert_eq!(race.wait().unwrap(), 2);
    run().unwrap();
    assert!(Promise::<u8>::race([]).wait().unwrap_err().to_string().contains("at least one"));
}

#[test]
fn a_timeout_fails_a_slow_promise_and_does_not_outlive_a_quick_one() {
    let _clock = TestClock::start();
    assert_eq!(after(50, Ok(())).timeout(ms(49)).wait().unwrap_err().kind(), ErrorKind::TimedOut);
    run().unwrap();
    let began = Time::now();
    after(5, Ok("quick")).timeout(ms(60_000)).then(|value| value.map(note));
    assert_eq!((run_notes().as_str(), Time::now().since(began)), ("quick", ms(5)));
}

#[test]
fn a_settler_dropped_on_another_thread_is_an_error() {
    let (promise, settler) = Promise::<u8>::remote();
    std::thread::spawn(|| drop(settler));
    assert_eq!(promise.wait().unwrap_err().kind(), ErrorKind::Dropped);
}

#[test]
fn posts_run_in_order_and_hold_the_loop_until_the_handle_is_dropped() {
    let remote = Remote::new();
    std::thread::spawn(move || (0..5).try_for_each(|n| remote.post(move || note(n))));
    assert_eq!(run_notes(), "0 1 2 3 4");
}

#[test]
fn posting_fails_when_the_queue_is_full_or_the_loop_has_ended() {
    let remote = Remote::new();
    let refusal = (0..100_000).find_map(|_| remote.post(|| ()).err());
    assert_eq!(refusal.unwrap().kind(), ErrorKind::Busy);
    let orphan = std::thread::spawn(Remote::new).join().unwrap();
    assert_eq!(orphan.post(|| ()).unwrap_err().kind(), ErrorKind::Closed);
}
