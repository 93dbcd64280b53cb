use crate::*;
use rondel_reactor::*;
use std::cell::OnceCell;
use std::rc::Rc;

#[test]
fn listeners_may_change_the_emitter_while_it_emits() {
    let events = Emitter::<u8>::new();
    let (inner, doomed) = (events.clone(), Rc::new(OnceCell::new()));
    let victim = doomed.clone();
    events.once(move |n| {
        note(format!("once{n}"));
        assert!(inner.off(*victim.get().unwrap()));
        inner.on(|n| note(format!("new{n}")));
        inner.emit(&2);
    });
    doomed.get_or_init(|| events.on(|_| note("removed")));
    events.on(|n| note(format!("old{n}")));
    events.emit(&1);
    assert_eq!(run_notes(), "once1 old2 new2 old1");
    assert_eq!(events.listener_count(), 2);
}

#[test]
fn a_failing_listener_does_not_silence_the_rest() {
    on_error(|error, origin| note(format!("{}:{error}", origin.kind.name())));
    let events = Emitter::<str>::new();
    events.on(|text| Err(Error::new(text)));
    events.on(|text| note(text));
    events.emit("a");
    assert_eq!(notes(), "listener:a a");
}
