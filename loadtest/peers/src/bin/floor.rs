//! The least that a server on mio can do: read once, run httparse, write canned bytes once.

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

const LISTENER: Token = Token(usize::MAX);
const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain; charset=utf-8\r\n\
    date: Sat, 02 Jan 2027 00:00:00 GMT\r\ncontent-length: 13\r\n\r\nHello, World!";

fn main() -> io::Result<()> {
    let mut poll = Poll::new()?;
    let mut listener = TcpListener::from_std(peers::listener()?);
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;

    let mut events = Events::with_capacity(1024);
    let mut streams: Vec<Option<TcpStream>> = Vec::new();
    let (mut input, mut output) = (vec![0; 64 << 10], Vec::new());
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            other => other?,
        }
        for event in &events {
            if event.token() == LISTENER {
                while let Ok((mut stream, _)) = listener.accept() {
                    let slot = stream.as_raw_fd() as usize;
                    poll.registry().register(&mut stream, Token(slot), Interest::READABLE)?;
                    streams.resize_with(streams.len().max(slot + 1), || None);
                    streams[slot] = Some(stream);
                }
            } else {
                let slot = &mut streams[event.token().0];
                slot.take_if(|stream| !serve(stream, &mut input, &mut output));
            }
        }
    }
}

/// Returns whether the connection stays open.
fn serve(stream: &mut TcpStream, input: &mut [u8], output: &mut Vec<u8>) -> bool {
    let mut unparsed = match stream.read(input) {
        Ok(0) => return false,
        Ok(length) => &input[..length],
        Err(error) => return error.kind() == ErrorKind::WouldBlock,
    };
    output.clear();
    while !unparsed.is_empty() {
        let mut fields = [const { MaybeUninit::uninit() }; 128];
        match httparse::Request::new(&mut []).parse_with_uninit_headers(unparsed, &mut fields) {
            Ok(httparse::Status::Complete(length)) => unparsed = &unparsed[length..],
            _ => return false,
        }
        output.extend_from_slice(ANSWER);
    }
    stream.write_all(output).is_ok()
}
