//! What becomes of a request's work when its client leaves or its time is up.

use crate::*;
use rondel::pool::Pool;
use std::sync::mpsc;
use std::sync::{Arc, Mutex};

/// A pool whose one thread for users' jobs is busy until this is dropped.
struct BusyPool(#[expect(dead_code, reason = "dropping it frees the thread")] mpsc::Sender<()>);

impl BusyPool {
    fn install() -> Self {
        Pool::new(2, 100).unwrap().install().unwrap();
        let (sender, receiver) = mpsc::channel();
        offload(move || Ok(receiver.recv().is_ok()));
        Self(sender)
    }
}

/// Its routes' jobs write their names in `log`.
fn app(log: &Arc<Mutex<Vec<String>>>) -> App {
    let mut app = basic_app();
    let log = log.clone();
    app.any("/job/{name}", move |req, res| {
        let (log, name) = (log.clone(), req.param::<String>("name")?);
        let mut job = offload(move || {
            log.lock().unwrap().push(name);
            Ok(())
        });
        if req.query_value("keep").is_some() {
            job = delay_shutdown(job);
        }
        job.on_ok(|()| res.send("done"));
        Ok(())
    });
    app
}

fn send(client: &TestClient, request: String) -> net::Stream {
    let stream = client.connect().unwrap();
    stream.writer.write(request);
    stream
}

fn response_of(stream: net::Stream) -> String {
    let all = stream.reader.collect(9999).wait().unwrap();
    String::from_utf8_lossy(&all[9..12]).into()
}

#[test]
fn a_timeout_drops_the_waiting_jobs_of_safe_requests_only() {
    let (pool, log) = (BusyPool::install(), Arc::default());
    let bench = Bench::new(app(&log));
    for request in [get("/job/dropped"), get("/job/kept?keep"), post("/job/posted", "A: b")] {
        let raw = bench.raw(request);
        bench.pass(seconds(61));
        assert_eq!(raw.answers(), "503 Service Unavailable");
    }
    drop(pool);
    offload(|| Ok(())).wait().unwrap();
    assert_eq!(*log.lock().unwrap(), ["kept", "posted"]);
}

#[test]
fn once_clients_give_up_the_newest_go_first_and_those_that_left_get_503() {
    let (pool, log) = (BusyPool::install(), Arc::default());
    let client = Bench::new(app(&log));
    let request = |name| send(&client, format!("GET /job/{name} HTTP/1.0\r\n\r\n"));
    let [first, second, third, patient, newest] =
        ["1", "2", "3", "patient", "newest"].map(|name| {
            let stream = request(name);
            client.pass(seconds(1));
            stream
        });
    for leaving in [&first, &second] {
        leaving.writer.end();
    }
    client.settle();
    third.writer.end();
    assert_eq!(response_of(third), "503");
    drop(pool);
    for stream in [first, second, patient, newest] {
        assert_eq!(response_of(stream), "200");
    }
    assert_eq!(*log.lock().unwrap(), ["newest", "patient", "2", "1"]);
}

#[test]
fn a_client_that_sent_fin_still_gets_its_response_and_counts_as_499() {
    let bench = Bench::new(basic_app());
    let raw = bench.raw(get("/delay/2"));
    raw.writer.end();
    bench.pass(seconds(3));
    assert_eq!(raw.answers(), "200 after 2 | end");
    let series =
        r#"rondel_http_requests_total{route="/delay/{seconds}",method="GET",status="499"}"#;
    assert_eq!(bench.metric(series), 1.0);
}

#[test]
fn deferred_middleware_starts_no_handler_after_a_timeout_or_for_a_reader_that_has_gone() {
    let mut app = App::new();
    app.wrap(|req, res, next| {
        let (req, res) = (req.to_owned(), res.long_poll());
        set_timeout(seconds(70), move || next.run(&req, res));
    });
    app.any("/{name}", |req, res| {
        note(req.path());
        res.end();
    });
    let bench = Bench::new(app);
    let leaving = [get("/reader"), post("/writer", "Content-Length: 0")].map(|it| bench.raw(it));
    let late = bench.raw(post("/late", "Content-Length: 0"));
    bench.pass(seconds(1));
    for raw in leaving {
        raw.connection.close();
    }
    bench.pass(seconds(80));
    assert_eq!(late.answers(), "503 Service Unavailable");
    assert_eq!(notes(), "/writer");
}

#[test]
fn a_response_that_has_been_replaced_cannot_fail_its_successor() {
    let mut app = App::new();
    app.get("/", |_, res| {
        set_timeout(seconds(1), || res.fail(Error::with_status(418, "stale")));
        Err(Error::with_status(400, "first"))
    });
    app.on_error(|failure, res| {
        let message = failure.message();
        set_timeout(seconds(2), || res.send(message));
    });
    let bench = Bench::new(app);
    let raw = bench.raw(get("/"));
    bench.pass(seconds(3));
    assert_eq!(raw.answers(), "400 first");
}

#[test]
fn a_route_can_have_its_tasks_cancelled_except_those_that_delay_shutdown() {
    let work = |name: &'static str| async move {
        sleep(seconds(100)).await?;
        note(name);
        Ok(())
    };
    let mut app = App::new();
    let handler = move |_: &Request, res: Response| {
        delay_shutdown(spawn(work("shielded")));
        spawn(work("task")).on_ok(|()| res.end());
    };
    app.post("/cancels", handler).cancel_on_disconnect();
    app.post("/default", handler);
    let bench = Bench::new(app);
    for (path, leaves, expected) in [
        ("/cancels", true, "shielded"),
        ("/cancels", false, "shielded"),
        ("/default", true, "shielded task"),
    ] {
        let raw = bench.raw(post(path, "Content-Length: 0"));
        bench.pass(seconds(1));
        if leaves {
            raw.writer.end();
        }
        bench.pass(seconds(200));
        assert_eq!(notes(), expected, "{path} {leaves}");
    }
}

#[cfg(feature = "client")]
#[test]
fn cancelling_closes_an_outgoing_request() -> Result<()> {
    let (arrived, on_arrival) = Promise::pending();
    let (closed, on_close) = Promise::pending();
    let resolvers = Cell::new(Some((on_arrival, on_close)));
    let mut upstream = App::new();
    upstream.get("/", move |_, res| {
        let (on_arrival, on_close) = resolvers.take().unwrap();
        res.on_close(|reason| on_close.resolve(reason));
        on_arrival.resolve(res.long_poll());
    });
    let url = format!("http://{}", upstream.listen("127.0.0.1:0")?.local_addr()?);
    let mut app = App::new();
    app.get("/", move |_, res| client::get(&url).send().on_ok(|_| res.end()))
        .cancel_on_disconnect();
    let client = TestClient::new(app)?;
    let stream = send(&client, get("/"));
    let _unanswered = arrived.wait()?;
    stream.writer.end();
    assert_eq!(closed.wait()?, CloseReason::ClientLeft);
    Ok(())
}

#[test]
fn a_task_can_be_aborted_by_its_handle() {
    let task = spawn(std::future::pending::<Result<()>>());
    task.abort_handle().abort();
    assert_eq!(task.wait().unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn fin_ends_a_long_poll_without_losing_the_responses_ahead_of_it() {
    let mut app = basic_app();
    app.get("/poll", |_, res| {
        let res = res.long_poll();
        set_timeout(seconds(50), || res.end());
    });
    let bench = Bench::new(app);
    let raw = bench.raw(get("/delay/1") + &get("/poll"));
    raw.writer.end();
    bench.pass(seconds(2));
    assert_eq!(raw.answers(), "200 after 1 | end");
}
