//! Counts the whole process's allocations, so this file has one test.

use rondel::{App, set_immediate};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use std::alloc::System;
use std::io::{Read, Write};
use std::net::TcpStream;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn a_keep_alive_request_allocates_nothing() {
    let (listening, address) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut app = App::new();
        app.get("/plain", |_, res| res.header("x-note", "1").send("done!"));
        app.get("/defer", |_, res| _ = set_immediate(|| res.send("done!")));
        app.post("/json/{id}", |req, res| req.param("id").map(|id: u32| res.json(&(id, "done!"))));
        app.metrics("/metrics");
        listening.send(app.listen("127.0.0.1:0")?.local_addr()?)?;
        rondel::run_without_signals()
    });
    let mut client = TcpStream::connect(address.recv().unwrap()).unwrap();

    for request in [
        "GET /plain HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /defer HTTP/1.1\r\nHost: a\r\n\r\n",
        "POST /json/7 HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}",
    ] {
        let mut allocations_in_1000 = || {
            let (region, mut answer) = (Region::new(ALLOCATOR), [0; 512]);
            for _ in 0..1000 {
                client.write_all(request.as_bytes()).unwrap();
                let length = client.read(&mut answer).unwrap();
                assert!(answer[..length].contains(&b'!'));
            }
            region.change().allocations + region.change().reallocations
        };
        // Buffers grow at first, and the metrics take more room now and then in their first minutes.
        assert_eq!((0..4).map(|_| allocations_in_1000()).min(), Some(0), "{request}");
    }
}
