use crate::streams::produce;
use crate::*;
use rondel_reactor::net::{self, Stream};
use rondel_reactor::*;
use socket2::{Domain, Socket, Type};
use std::io::Write;
use std::net::{SocketAddr, TcpStream};

/// Both ends of a TCP connection.
fn connected() -> (Stream, Stream) {
    let (accepted, resolver) = Promise::pending();
    let mut resolver = Some(resolver);
    let listener =
        net::listen("127.0.0.1:0", move |s| resolver.take().unwrap().resolve(s)).unwrap();
    let client = net::connect(&listener.local_addr().unwrap().to_string());
    let ends = client.join(accepted).wait().unwrap();
    listener.close(|| ());
    ends
}

/// An address at which connections go unanswered, since its backlog is full.
pub fn black_hole(address: SocketAddr) -> (SocketAddr, impl Sized) {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
    socket.bind(&address.into()).unwrap();
    socket.listen(0).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (address, (TcpStream::connect(address).unwrap(), socket))
}

#[test]
fn an_echo_of_many_megabytes_ends_with_both_closed() {
    let (client, server) = connected();
    server.reader.pipe(server.writer);
    server.connection.on_close(|| note("closed"));
    client.connection.on_close(|| note("closed"));
    produce(&client.writer, 20_000_000);
    client.reader.fold(0, |n, chunk| Ok(n + chunk.len())).then(|total| total.map(note));
    let notes = run_notes();
    assert_eq!((notes.matches("closed").count(), notes.contains("20000000")), (2, true));
}

#[test]
fn a_half_closed_peer_is_still_written_to() {
    let (client, server) = connected();
    client.writer.write("question");
    client.writer.end();
    assert_eq!(server.reader.collect(99).wait().unwrap(), b"question");
    server.writer.write("answer");
    drop(server.writer);
    assert_eq!(client.reader.collect(99).wait().unwrap(), b"answer");
}

#[test]
fn a_paused_reader_holds_the_peer_back() {
    let clock = time::TestClock::start();
    let (client, server) = connected();
    let flow = server.reader.on_data(|_, _| ());
    flow.on_end(|end| end.map(|()| stop()));
    flow.pause();
    let written = produce(&client.writer, 60_000_000);
    (0..20).for_each(|_| clock.advance(ms(1)).unwrap());
    assert!(written.get() < 30_000_000);
    flow.resume();
    run().unwrap();
    assert_eq!(written.get(), 60_000_000);
}

#[test]
fn a_reset_gives_error_then_end_then_close() {
    let (client, server) = connected();
    server.connection.on_error(|_| note("error"));
    server.connection.on_close(|| note("close"));
    server.reader.on_data(|_, _| ()).on_end(|end| note(format!("failed:{}", end.is_err())));
    client.writer.fail(Error::new("abort"));
    assert_eq!(run_notes(), "error failed:true close");
}

#[test]
fn a_unix_socket_replaces_a_stale_file_but_not_a_live_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let stale = socket2::SockAddr::unix(&path).unwrap();
    Socket::new(Domain::UNIX, Type::STREAM, None).unwrap().bind(&stale).unwrap();
    net::listen_unix(&path, |stream| _ = stream.writer.write("hi")).unwrap();
    assert!(net::listen_unix(&path, drop).err().unwrap().to_string().contains("in use"));
    let greeting = net::connect_unix(&path).and_then(|stream| stream.reader.collect(9));
    assert_eq!(greeting.wait().unwrap(), b"hi");
}

#[test]
fn more_clients_than_a_turn_accepts_are_all_served_with_no_further_event() {
    let mut left = 300;
    let listener = net::listen("127.0.0.1:0", move |stream| {
        stream.reader.collect(9).then(|bytes| bytes.map(|bytes| note(bytes.len())));
        left -= 1;
        if left == 0 {
            set_immediate(stop);
        }
    });
    let listener = listener.unwrap();
    for _ in 0..300 {
        TcpStream::connect(listener.local_addr().unwrap()).unwrap().write_all(b"x").unwrap();
    }
    run().unwrap();
    listener.close(|| ());
    assert_eq!(run_notes(), ["1"; 300].join(" "));
}

#[test]
fn failures_to_connect_name_the_address() {
    let (address, hole) = black_hole(([127, 0, 0, 1], 0).into());
    let connect = || net::Connector::new().deadline(ms(30)).connect(&address.to_string()).wait();
    assert_eq!(connect().err().unwrap().kind(), ErrorKind::TimedOut);
    drop(hole);
    let refusal = net::connect(&address.to_string()).wait().err().unwrap().to_string();
    assert!(refusal.starts_with(&format!("cannot connect to {address}: Connection refused")));
    assert!(net::connect("no-port").wait().err().unwrap().to_string().contains("host:port"));
    assert!(!run_nowait().unwrap());
}

#[test]
fn a_source_that_breaks_off_resets_the_connection() {
    let (client, server) = connected();
    let (abandoned, source) = stream::pipe();
    abandoned.write("half");
    source.pipe(server.writer);
    drop(abandoned);
    assert!(client.reader.collect(99).wait().is_err());
}

#[test]
fn a_clean_close_drops_the_error_callback() {
    let ((client, server), remote) = (connected(), Remote::new());
    let connection = server.connection.clone();
    server.connection.on_error(move |_| drop((connection, remote)));
    server.connection.on_close(|| note("closed"));
    drop((client, server));
    assert_eq!(run_notes(), "closed");
}

#[test]
fn sockets_past_a_phases_budget_are_served_in_later_turns() {
    struct Slow(std::cell::Cell<u32>);

    impl rondel_reactor::plumbing::Watcher for Slow {
        fn ready(self: std::rc::Rc<Self>, _: u32, _: rondel_reactor::plumbing::Readiness) {
            std::thread::sleep(ms(8));
            self.0.update(|served| served + 1);
        }

        fn origin(&self) -> origin::Origin {
            origin::Origin::detached(origin::Kind::Io)
        }
    }

    let slow = std::rc::Rc::new(Slow(0.into()));
    // The other end is dropped, which is news for each.
    let watch =
        |(ours, _): (rondel_reactor::plumbing::Incoming, _)| ours.watch(slow.clone(), 0).unwrap();
    let _sockets = [(); 10].map(|()| watch(rondel_reactor::plumbing::Incoming::pair().unwrap()));
    run_nowait().unwrap();
    assert!(slow.0.get() <= 2);
    (0..9).for_each(|_| _ = run_nowait().unwrap());
    assert_eq!(slow.0.get(), 10);
}
