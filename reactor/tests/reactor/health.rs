use crate::*;
use rondel_reactor::health::{self, Health, Phase};
use rondel_reactor::origin::Kind;
use rondel_reactor::*;
use std::sync::mpsc;
use std::thread::sleep as block;

#[test]
fn a_slow_iteration_is_counted_once_with_its_line_and_phase() {
    health::on_stall(|stall| note(stall.culprits[0].origin.site.line()));
    let line = line!() + 1;
    set_timeout(ms(1), || block(ms(130)));
    assert_eq!(run_notes(), line.to_string());

    let health = Health::current();
    let [stall] = &health.stalls()[..] else { panic!("{:?}", health.stalls()) };
    assert_eq!(stall.culprits[0].origin.kind, Kind::Timer);
    assert!(stall.phases[Phase::Timers as usize] >= ms(129) && stall.cpu < ms(100));
    for _ in 0..2 {
        let snapshot = health.snapshot();
        assert_eq!((snapshot.slow_iterations, snapshot.recent.max), (1, stall.duration));
        assert_eq!(snapshot.slow_callbacks.values().sum::<u64>(), 1);
    }
}

#[test]
fn waiting_is_not_busy_time() {
    sleep(ms(150))
        .and_then(|()| {
            offload(|| {
                block(ms(150));
                Ok(())
            })
        })
        .wait()
        .unwrap();
    assert_eq!(Health::current().snapshot().slow_iterations, 0);
}

#[test]
fn many_quick_callbacks_make_a_stall_with_no_culprit() {
    health::set_threshold(ms(500));
    (0..1000).for_each(|_| _ = set_immediate(|| block(Duration::from_micros(500))));
    run().unwrap();
    let stall = &Health::current().stalls()[0];
    assert_eq!((stall.callbacks, stall.culprits.len()), (1000, 0));
}

#[test]
fn a_nested_callback_is_not_blamed_for_its_caller() {
    let events = Emitter::<()>::new();
    events.on(|()| ());
    set_immediate(move || {
        block(ms(130));
        events.emit(&());
    });
    run().unwrap();
    assert_eq!(Health::current().stalls()[0].culprits[0].origin.kind, Kind::Immediate);
}

#[test]
fn another_thread_sees_a_stall_while_it_lasts() {
    health::set_threshold(ms(20));
    let (health, (report, reported)) = (Health::current(), mpsc::channel());
    let line = line!() + 1;
    set_immediate(move || reported.recv().map(note).map_err(Error::from));
    std::thread::spawn(move || {
        let mut culprits = std::iter::repeat_with(|| health.ongoing_stall()?.culprit).flatten();
        report.send(culprits.next().unwrap().origin.site.line())
    });
    assert_eq!(run_notes(), line.to_string());
    assert!(Health::current().ongoing_stall().is_none());
}

#[test]
fn a_callback_is_charged_all_its_own_time_between_those_that_it_runs() {
    let events = Emitter::<()>::new();
    events.on(|()| ());
    set_immediate(move || {
        (0..130).for_each(|_| {
            block(ms(1));
            events.emit(&());
        })
    });
    run().unwrap();
    let culprit = Health::current().stalls()[0].culprits[0];
    assert_eq!((culprit.origin.kind, culprit.calls), (Kind::Immediate, 1));
}

#[test]
fn a_slow_stall_callback_does_not_call_itself() {
    health::on_stall(|_| {
        block(ms(110));
        note("told");
    });
    set_immediate(|| block(ms(110)));
    assert_eq!(run_notes(), "told");
}
