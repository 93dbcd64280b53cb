use crate::*;
use rondel_reactor::time::{TestClock, Time};
use rondel_reactor::*;
use std::time::Instant;

#[test]
fn a_timer_is_never_early() {
    let began = Instant::now();
    sleep(ms(15)).wait().unwrap();
    assert!(began.elapsed() >= ms(15));
}

#[test]
fn refresh_starts_the_delay_again() {
    let clock = TestClock::start();
    let timer = set_timeout(ms(100), || note("fired"));
    for _ in 0..500 {
        clock.advance(ms(99)).unwrap();
        assert!(timer.refresh());
    }
    assert_eq!(notes(), "");
    clock.advance(ms(100)).unwrap();
    assert_eq!(notes(), "fired");
    assert!(!timer.refresh());
}

#[test]
fn an_old_handle_does_not_reach_a_new_timer() {
    let _clock = TestClock::start();
    let old = set_timeout(ms(1), || note("old"));
    old.clear();
    set_timeout(ms(1), || note("new"));
    old.unref().clear();
    assert_eq!(run_notes(), "new");
}

#[test]
fn only_a_referenced_timer_keeps_the_loop_alive() {
    let _clock = TestClock::start();
    set_timeout(ms(10), || note("while-alive")).unref();
    set_timeout(ms(20), || note("held")).unref().reref();
    set_timeout(ms(30), || note("never")).unref();
    assert_eq!(run_notes(), "while-alive held");
}

#[test]
fn an_interval_outlasts_its_own_panic() {
    let clock = TestClock::start();
    on_error(|error, _| note(format!("{:?}", error.kind())));
    set_interval(ms(10), |_| -> () { panic!("again") });
    clock.advance(ms(30)).unwrap();
    assert_eq!(notes(), "Panic Panic Panic");
}

#[test]
fn a_million_timers_are_cleared_and_the_rest_fire_in_order() {
    let _clock = TestClock::start();
    let set = |n: u64| (n, set_timeout(ms(1_000_000 - n), move || note(n)));
    let timers: Vec<_> = (0..1_000_000).map(set).collect();
    timers.iter().filter(|(n, _)| n % 400_000 != 0).for_each(|(_, timer)| timer.clear());
    assert_eq!(run_notes(), "800000 400000 0");
}

#[test]
fn the_test_clock_gives_each_timer_its_own_moment_and_never_goes_back() {
    let clock = TestClock::start();
    let began = Time::now();
    set_timeout(Duration::from_secs(1800), move || {
        set_timeout(Duration::from_secs(60), move || note(Time::now().since(began).as_secs()));
    });
    set_timeout(Duration::MAX, || note("never")).unref();
    clock.advance(Duration::from_secs(3600)).unwrap();
    assert_eq!(notes(), "1860");
    drop(clock);
    assert!(Time::now().since(began) >= Duration::from_secs(3600));
}

#[test]
fn the_test_clock_waits_for_the_pool_before_it_jumps() {
    let _clock = TestClock::start();
    let job = offload(|| Ok((0..100_000_u64).sum::<u64>()));
    assert_eq!(job.timeout(ms(1)).wait().unwrap(), 4_999_950_000);
}
