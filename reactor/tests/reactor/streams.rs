use crate::*;
use bytes::Bytes;
use rondel_reactor::stream::{Writer, pipe};
use rondel_reactor::*;
use std::cell::Cell;
use std::rc::Rc;

/// Writes `total` bytes as fast as they are taken, and gives a count of those written so far.
pub fn produce(writer: &Writer, total: usize) -> Rc<Cell<usize>> {
    let written = Rc::new(Cell::new(0));
    let count = written.clone();
    writer.on_drain(move |writer| {
        while count.get() < total {
            let length = (total - count.get()).min(10_000);
            count.set(count.get() + length);
            if !writer.write(vec![b'x'; length]) {
                return;
            }
        }
        writer.end();
    });
    written
}

#[test]
fn a_paused_reader_holds_the_writer_back_through_a_pipe() {
    let ((source, middle), (onward, sink)) = (pipe(), pipe());
    let written = produce(&source, 5_000_000);
    middle.pipe(onward);
    let flow = sink.on_data(|_, _| ());
    flow.on_end(|end| end.map(|()| note("end")));
    flow.pause();
    assert_eq!(run_notes(), "");
    assert!(written.get() < 200_000);
    flow.resume();
    assert_eq!((run_notes().as_str(), written.get()), ("end", 5_000_000));
}

#[test]
fn a_writer_that_is_dropped_or_fails_in_its_drain_fails_the_stream_after_its_data() {
    on_error(|error, _| note(error));
    for drain in [|_: &Writer| Ok(()), |_: &Writer| Err(Error::new("broke"))] {
        let (writer, reader) = pipe();
        writer.write("data");
        writer.on_drain(drain);
        drop(writer);
        let flow = reader.on_data(|chunk, _| note(chunk.len()));
        flow.on_end(|end| note(format!("{:?}", end.unwrap_err().kind())));
        run().unwrap();
    }
    assert_eq!(notes(), "4 Dropped 4 broke Dropped");
}

#[test]
fn a_reader_that_goes_closes_every_stream_behind_it() {
    let ((source, middle), (onward, sink)) = (pipe(), pipe());
    middle.pipe(onward);
    source.on_close(|| note("closed"));
    drop(sink);
    assert_eq!(run_notes(), "closed");
    assert!(!source.write("late"));
    assert_eq!(source.ready().wait().unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn collect_stops_at_its_limit() {
    let (writer, reader) = pipe();
    let written = produce(&writer, usize::MAX);
    assert!(reader.collect(25_000).wait().unwrap_err().to_string().contains("25000"));
    assert!(writer.is_closed() && written.get() < 200_000);
}

#[test]
fn both_ends_can_be_awaited() {
    let (writer, mut reader) = pipe();
    spawn(async move {
        for _ in 0..100 {
            writer.ready().await?;
            writer.write(Bytes::from_static(&[0; 50_000]));
            assert!(writer.buffered() <= 100_000);
        }
        writer.end();
        Ok(())
    });
    let total = spawn(async move {
        let mut total = 0;
        while let Some(chunk) = reader.next().await? {
            total += chunk.len();
        }
        Ok(total)
    });
    assert_eq!(total.wait().unwrap(), 5_000_000);
}
