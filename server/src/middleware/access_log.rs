//! A log line for each request.

use super::RequestId;
use crate::time::Time;
use crate::{CloseReason, Next, Request, Response, Result};
use rondel_reactor::log::Sink;
use std::io::Write;
use std::rc::Rc;
use std::time::SystemTime;

/// Writes a line of JSON to `output` for each request, once its answer is complete.
///
/// A thread of its own does the writing. If `output` cannot keep up, lines are dropped and counted
/// in `rondel_log_dropped_lines_total`. The query is left out, since it often holds secrets.
///
/// ```json
/// {"time":"2027-01-02T12:00:00.000Z","client":"127.0.0.1","method":"GET","path":"/notes",
///  "status":200,"bytes":512,"micros":84,"outcome":"finished","id":"9f3c1e0a5b7d2c48-2a"}
/// ```
///
/// `status` is 499 if the client left before its response was ready, and `id` is there with
/// [`request_ids`](super::request_ids). A request whose head cannot be read has no route, and is not
/// logged.
pub fn access_log(
    output: impl Write + Send + 'static,
) -> Result<impl Fn(&Request, Response, Next)> {
    let sink = Rc::new(Sink::new(output)?);
    Ok(move |req: &Request, res: Response, next: Next| {
        let (began, mut line) = (Time::recent(), Line(Vec::with_capacity(256)));
        write!(line.0, "{{\"time\":\"{}\"", humantime::format_rfc3339_millis(SystemTime::now()))
            .expect("a Vec takes any write");
        line.field("client", &req.client_ip());
        line.field("method", req.method());
        line.field("path", req.path());

        let (sink, exchange) = (sink.clone(), req.exchange().clone());
        res.on_close(move |reason: CloseReason| {
            let sent = exchange.sent();
            line.field("status", &sent.status);
            line.field("bytes", &sent.body_bytes);
            line.field("micros", &Time::recent().since(began).as_micros());
            line.field("outcome", reason.name());
            if let Some(id) = exchange.value::<RequestId>() {
                line.field("id", id.as_str());
            }
            line.0.push(b'}');
            sink.write_line(&line.0);
        });
        next.run(req, res);
    })
}

struct Line(Vec<u8>);

impl Line {
    fn field<T: serde::Serialize + ?Sized>(&mut self, name: &str, value: &T) {
        for piece in [",\"", name, "\":"] {
            self.0.extend_from_slice(piece.as_bytes());
        }
        serde_json::to_writer(&mut self.0, value).expect("text and numbers are always JSON");
    }
}
