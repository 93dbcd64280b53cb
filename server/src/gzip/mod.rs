//! gzip (RFC 1952) in both directions, for whole bodies and for streams. Whatever could hold up the
//! loop runs in the pool's lane for compression.

mod deflate;
mod inflate;

pub(crate) use deflate::{compress, compress_stream, fits_on_loop, is_backlogged};
pub(crate) use inflate::{decompress, decompress_stream};

use crate::stream::{Reader, Writer, pipe};
use crate::{Result, spawn};
use bytes::Bytes;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

/// No one job holds a pool thread for long.
const PIECE: usize = 256 << 10;

/// The two ends of a task that makes one stream from another.
struct Conversion {
    input: Reader,
    output: Writer,
}

impl Conversion {
    /// Runs `convert` as a task, and gives the stream that it writes.
    fn start(
        input: Reader,
        convert: impl AsyncFnOnce(&mut Self) -> Result<()> + 'static,
    ) -> Reader {
        let (output, converted) = pipe();
        spawn(async move {
            // The reader may leave while the input is quiet.
            let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            output.on_close(|| waker.wake());
            let mut conversion = Self { input, output };
            let outcome = convert(&mut conversion).await;
            conversion.output.finish(outcome);
        });
        converted
    }

    /// The next chunk of input; `None` at its end, or once nobody reads the output.
    async fn read(&mut self) -> Result<Option<Bytes>> {
        poll_fn(|cx| {
            if self.output.is_closed() {
                return Poll::Ready(Ok(None));
            }
            pin!(self.input.next()).poll(cx)
        })
        .await
    }

    async fn write(&self, chunk: Vec<u8>) -> Result<()> {
        if !self.output.write(chunk) {
            self.output.ready().await?;
        }
        Ok(())
    }
}
