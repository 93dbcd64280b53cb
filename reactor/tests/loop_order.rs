//! Small programs, each with the one order in which Node runs its callbacks.
//!
//! `data/README.md` has the format. `LOOP_ORDER_CASES` names another file of cases.

use rondel_reactor::*;
use serde::Deserialize;
use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

#[derive(Deserialize)]
struct Case {
    name: String,
    program: Vec<Step>,
    trace: Vec<String>,
}

#[derive(Deserialize)]
struct Step {
    op: Op,
    #[serde(default)]
    id: String,
    #[serde(default)]
    ms: f64,
    #[serde(default)]
    times: u32,
    #[serde(default)]
    body: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Op {
    Log,
    Block,
    NextTick,
    Microtask,
    SetImmediate,
    SetTimeout,
    SetInterval,
    Pool,
    Close,
    Clear,
    Unref,
}

#[derive(Clone, Copy)]
enum Handle {
    Timer(Timer),
    Immediate(Immediate),
}

thread_local! {
    static TRACE: RefCell<Vec<&'static str>> = RefCell::default();
    static HANDLES: RefCell<HashMap<&'static str, Handle>> = RefCell::default();
}

impl Step {
    fn callback(&'static self) {
        TRACE.with_borrow_mut(|trace| trace.push(&self.id));
        self.body.iter().for_each(Self::perform);
    }

    fn perform(&'static self) {
        let delay = Duration::from_secs_f64(self.ms / 1000.0);
        let keep = |handle| HANDLES.with_borrow_mut(|handles| _ = handles.insert(&self.id, handle));
        let handle = || HANDLES.with_borrow(|handles| handles[&*self.id]);
        match self.op {
            Op::Log => self.callback(),
            Op::Block => std::thread::sleep(delay),
            Op::NextTick => next_tick(|| self.callback()),
            Op::Microtask => queue_microtask(|| self.callback()),
            Op::SetImmediate => keep(Handle::Immediate(set_immediate(|| self.callback()))),
            Op::SetTimeout => keep(Handle::Timer(set_timeout(delay, || self.callback()))),
            Op::SetInterval => {
                let mut left = self.times;
                keep(Handle::Timer(set_interval(delay, move |timer| {
                    self.callback();
                    left -= 1;
                    if left == 0 {
                        timer.clear();
                    }
                })));
            }
            Op::Pool => offload(|| Ok(())).then(|done| done.map(|()| self.callback())),
            Op::Close => on_idle(|_| ()).close(|| self.callback()),
            Op::Clear => match handle() {
                Handle::Timer(timer) => timer.clear(),
                Handle::Immediate(immediate) => immediate.clear(),
            },
            Op::Unref => match handle() {
                Handle::Timer(timer) => _ = timer.unref(),
                Handle::Immediate(_) => panic!("only timers can be unref'd"),
            },
        }
    }
}

#[test]
fn every_case_gives_nodes_trace() {
    let bundled = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/loop_order.jsonl");
    let path = std::env::var("LOOP_ORDER_CASES").unwrap_or(bundled.into());
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.lines().filter(|line| !line.is_empty());
    let cases: &[Case] =
        lines.map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<_>>().leak();

    let mut failures = Vec::new();
    for case in cases {
        // A new thread has a new loop.
        let on_fresh_loop = std::thread::spawn(|| {
            case.program.iter().for_each(Step::perform);
            run().unwrap();
            TRACE.take()
        });
        let trace = on_fresh_loop.join().unwrap();
        if trace != case.trace {
            failures.push(format!("{}\n  node: {:?}\n  ours: {trace:?}", case.name, case.trace));
        }
    }
    println!("{} of {} cases agree", cases.len() - failures.len(), cases.len());
    assert!(!cases.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
}
