//! The machine by itself, with bytes and times as arguments.

use super::{DateLine, Machine, Turn, WaitingFor};
use crate::dispatch::{Admission, Carrier, Dispatcher};
use crate::limits::Limits;
use crate::message::{Peer, install_error_router};
use crate::routing::{Router, Table};
use crate::stats::Ending;
use crate::stream::Reader;
use crate::time::Time;
use crate::{Response, Trailers};
use rondel_reactor::plumbing::{SocketWaker, WriteQueue};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

struct Rig {
    machine: Machine,
    dispatcher: Dispatcher,
    now: Time,
}

impl Rig {
    fn new(router: Router) -> Self {
        install_error_router();
        let limits = Limits::default();
        let table = Table::new(router, &limits, Rc::new([])).unwrap();
        let dispatcher = Dispatcher::new(table, |_, _, _| Ok(()), None, limits);
        Self { machine: Machine::default(), dispatcher, now: Time::default() }
    }

    /// Does one turn, and gives what it wrote.
    fn turn(&mut self, act: impl FnOnce(&mut Machine, &mut Turn)) -> String {
        let carrier = Carrier {
            peer: Peer::new(None, false),
            waker: SocketWaker::default(),
            has_finished: false,
            has_given_up: false,
            admission: Admission::All,
            #[cfg(feature = "tls")]
            certificate: None,
        };
        let mut output = WriteQueue::default();
        let mut turn = Turn {
            dispatcher: &self.dispatcher,
            carrier: &carrier,
            output: &mut output,
            flushed: 0,
            stream_limit: usize::MAX,
            date: &DateLine::new(SystemTime::UNIX_EPOCH),
            now: self.now,
        };
        act(&mut self.machine, &mut turn);
        self.machine.write(&mut turn).unwrap();
        self.machine.wait(false, self.now);
        String::from_utf8(output.take_all()).unwrap()
    }

    fn send(&mut self, input: &str) -> String {
        self.turn(|machine, turn| {
            machine.receive(&mut input.as_bytes(), turn).unwrap();
        })
    }

    fn seconds_left(&self) -> u64 {
        self.machine.deadline(&self.dispatcher).since(self.now).as_secs()
    }
}

fn echo() -> Router {
    let mut router = Router::new();
    router.any("/", |req, res| res.send(req.body()));
    router
}

#[test]
fn responses_go_out_in_the_order_of_their_requests() {
    let waiting = Rc::new(RefCell::new(Vec::<Response>::new()));
    let (mut router, kept) = (echo(), waiting.clone());
    router.get("/later", move |_, res| kept.borrow_mut().push(res));
    let mut rig = Rig::new(router);
    assert_eq!(rig.send("GET /later HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.0\r\n\r\n"), "");
    assert_eq!(rig.machine.waiting_for().0, WaitingFor::Handler);

    waiting.take().remove(0).send("first");
    let written = rig.send("");
    assert!(written.contains("\r\n\r\nfirstHTTP/1.1 200"), "{written}");
    assert_eq!(rig.machine.closing().unwrap().ending, Ending::Finished);
}

#[test]
fn a_head_has_one_deadline_however_it_trickles() {
    let mut rig = Rig::new(echo());
    rig.send("GET / HT");
    rig.now = rig.now + Duration::from_secs(20);
    rig.send("GET / HTTP");
    assert_eq!(rig.seconds_left(), 10);
    let written = rig.turn(|machine, turn| machine.on_timeout(turn).unwrap());
    assert!(written.starts_with("HTTP/1.1 408"), "{written}");
    assert!(rig.machine.closing().unwrap().must_linger);
}

#[test]
fn a_body_earns_its_time_by_its_bytes() {
    let mut rig = Rig::new(echo());
    rig.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\n\r\nx");
    assert_eq!(rig.seconds_left(), 5);
    rig.now = rig.now + Duration::from_secs(4);
    rig.send(&"x".repeat(2399));
    assert_eq!(rig.seconds_left(), 6);
    rig.send(&"x".repeat(50_000));
    assert_eq!(rig.seconds_left(), 60);
}

#[test]
fn a_streamed_body_is_read_only_as_it_is_consumed() {
    let taken = Rc::new(RefCell::new(None::<Reader>));
    let (mut router, slot) = (Router::new(), taken.clone());
    let keep = move |req: &crate::Request, res: Response| {
        slot.replace(Some(req.stream()));
        res.end();
    };
    router.post("/", keep).stream_body(1 << 20);
    let mut rig = Rig::new(router);
    rig.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 999999\r\n\r\n");
    rig.send(&"x".repeat(40_000));
    assert!(rig.machine.wants_input(0));
    rig.send(&"x".repeat(40_000));
    assert!(!rig.machine.wants_input(0));

    let reader = taken.take().unwrap();
    assert_eq!(reader.take_ready(1).count(), 1);
    assert!(rig.machine.wants_input(0));
}

#[test]
fn trailers_pass_in_both_directions_without_those_that_must_be_headers() {
    let mut router = Router::new();
    router.post("/", |req, res| res.trailers(&req.trailers()).send(req.body()));
    let written = Rig::new(router).send(
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n\
         2\r\nhi\r\n0\r\nX-Sum:  7 \r\nContent-Length: 1\r\nnonsense\r\n\r\n",
    );
    assert!(written.ends_with("chunked\r\n\r\n2\r\nhi\r\n0\r\nx-sum: 7\r\n\r\n"), "{written}");
    assert!(Trailers::new().set("Content-Length", "1").is_err());
}
