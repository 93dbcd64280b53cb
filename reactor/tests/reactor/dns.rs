use crate::*;
use rondel_reactor::dns::Resolver;
use rondel_reactor::pool::{JobKind, Pool};
use rondel_reactor::*;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::mpsc;
use trust_dns_resolver::proto::op::{Message, ResponseCode};
use trust_dns_resolver::proto::rr::{RData, Record, RecordType};

/// Starts a name server on loopback, and gives its address and the names that it is asked for.
fn name_server() -> (SocketAddr, mpsc::Receiver<String>) {
    let (udp, tcp) = std::iter::repeat_with(|| UdpSocket::bind("127.0.0.1:0").unwrap())
        .find_map(|udp| TcpListener::bind(udp.local_addr().unwrap()).ok().map(|tcp| (udp, tcp)))
        .unwrap();
    let (address, (asked, questions)) = (udp.local_addr().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        let mut packet = [0; 1500];
        while let Ok((length, client)) = udp.recv_from(&mut packet) {
            let query = Message::from_vec(&packet[..length]).unwrap();
            let _ = asked.send(query.queries[0].name().to_string());
            answer(&query, false).map(|reply| udp.send_to(&reply, client));
        }
    });
    std::thread::spawn(move || {
        for mut stream in tcp.incoming().flatten() {
            std::thread::spawn(move || -> std::io::Result<()> {
                loop {
                    let mut length = [0; 2];
                    stream.read_exact(&mut length)?;
                    let mut packet = vec![0; u16::from_be_bytes(length).into()];
                    stream.read_exact(&mut packet)?;
                    let reply = answer(&Message::from_vec(&packet).unwrap(), true).unwrap();
                    stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &*reply].concat())?;
                }
            });
        }
    });
    (address, questions)
}

fn answer(query: &Message, over_tcp: bool) -> Option<Vec<u8>> {
    let question = &query.queries[0];
    let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
    reply.add_query(question.clone());
    let name = question.name().to_string();
    let v4 = question.query_type() == RecordType::A;
    let address = match v4 {
        true => RData::A(Ipv4Addr::LOCALHOST.into()),
        false => RData::AAAA(Ipv6Addr::LOCALHOST.into()),
    };
    let record = |ttl| Record::from_rdata(question.name().clone(), ttl, address);
    match name.split('.').next()? {
        "silent" => return None,
        "large" if !over_tcp => reply.metadata.truncation = true,
        "both" | "large" | "app_db_1" => _ = reply.add_answer(record(300)),
        "fleeting" => _ = reply.add_answer(record(0)),
        "broken" => reply.metadata.response_code = ResponseCode::ServFail,
        "broken4" if v4 => reply.metadata.response_code = ResponseCode::ServFail,
        "broken6" if !v4 => reply.metadata.response_code = ResponseCode::ServFail,
        "broken4" | "broken6" | "empty" => {}
        _ => reply.metadata.response_code = ResponseCode::NXDomain,
    }
    reply.to_vec().ok()
}

const BOTH: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

fn sorted(lookup: Promise<Vec<IpAddr>>) -> Vec<IpAddr> {
    let mut addresses = lookup.wait().unwrap();
    addresses.sort();
    addresses
}

#[test]
fn answers_are_cached_for_their_ttl() {
    let (server, questions) = name_server();
    let resolver = Resolver::with_servers([server]);
    for (name, asked_again) in [("both.test", false), ("fleeting.test", true)] {
        assert_eq!(sorted(resolver.lookup(name)), BOTH);
        assert!(questions.try_iter().count() > 0);
        assert_eq!(sorted(resolver.clone().lookup(name)), BOTH);
        assert_eq!(questions.try_iter().count() > 0, asked_again);
    }
}

#[test]
fn a_missing_name_is_told_apart_from_a_failure() {
    let resolver = Resolver::with_servers([name_server().0]);
    let kind = |name| resolver.lookup(name).wait().unwrap_err().kind();
    assert_eq!(["missing.test", "empty.test"].map(kind), [ErrorKind::NotFound; 2]);
    assert_eq!(["broken.test", "broken4.test", "broken6.test"].map(kind), [ErrorKind::Other; 3]);
}

#[test]
fn a_truncated_reply_is_asked_for_again_over_tcp() {
    assert_eq!(sorted(Resolver::with_servers([name_server().0]).lookup("large.test")), BOTH);
}

#[test]
fn a_silent_server_costs_half_the_pool_until_the_deadline() {
    let pool = Pool::new(4, 64).unwrap();
    pool.clone().install().unwrap();
    let (server, questions) = name_server();
    let resolver = Resolver::with_servers([server]).deadline(ms(1000));
    for n in 0..20 {
        let lookup = resolver.lookup(&format!("silent.{n}.test"));
        lookup.then(|result| note(format!("{:?}", result.unwrap_err().kind())));
    }
    questions.recv().unwrap();
    fs::stat("/").join(offload(|| Ok(()))).wait().unwrap();
    assert!(pool.stats(JobKind::Dns).running <= 2);
    assert_eq!(run_notes(), ["TimedOut"; 20].join(" "));
}

#[test]
fn long_user_jobs_hold_up_no_look_up_and_a_cached_name_needs_no_thread() {
    let (pool, _gates) = crate::pool::occupied_pool(4, 8);
    let resolver = Resolver::with_servers([name_server().0]);
    assert_eq!(sorted(resolver.lookup("[::1]")), BOTH[1..]);
    for _ in 0..3 {
        assert_eq!(sorted(resolver.lookup("both.test")), BOTH);
    }
    assert_eq!(pool.stats(JobKind::Dns).wait.count, 1);
}

#[test]
fn a_queued_look_up_keeps_its_deadline() {
    Pool::new(2, 8).unwrap().install().unwrap();
    let (server, questions) = name_server();
    let resolver = Resolver::with_servers([server]);
    resolver.lookup("silent.test").then(drop);
    questions.recv().unwrap();
    let queued = resolver.deadline(ms(5)).lookup("both.test");
    assert_eq!(queued.wait().unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn a_name_may_have_underscores_and_localhost_needs_no_server() {
    let (server, questions) = name_server();
    let resolver = Resolver::with_servers([server]);
    assert_eq!(sorted(resolver.lookup("localhost")), BOTH);
    assert_eq!(questions.try_iter().count(), 0);
    assert_eq!(sorted(resolver.lookup("app_db_1")), BOTH);
}

#[test]
fn connecting_moves_on_from_an_address_that_refuses_or_is_silent() {
    let connector = net::Connector::new().resolver(Resolver::with_servers([name_server().0]));
    let address = net::listen("127.0.0.1:0", drop).unwrap().local_addr().unwrap();
    let connect = || connector.connect(&format!("both.test:{}", address.port())).wait().unwrap();
    assert_eq!(connect().connection.peer_addr(), Some(address));
    if TcpListener::bind("[::1]:0").is_ok() {
        let _hole = crate::sockets::black_hole((Ipv6Addr::LOCALHOST, address.port()).into());
        assert_eq!(connect().connection.peer_addr(), Some(address));
    }
}
