use bytes::Bytes;
use http_body_util::Full;
use hyper::header::CONTENT_TYPE;
use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use std::convert::Infallible;

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(peers::listener()?)?;
    loop {
        let (stream, _) = listener.accept().await?;
        let hello = hyper::service::service_fn(|_| async {
            let mut response = hyper::Response::new(Full::<Bytes>::from(peers::HELLO));
            let plain = HeaderValue::from_static("text/plain; charset=utf-8");
            response.headers_mut().insert(CONTENT_TYPE, plain);
            Ok::<_, Infallible>(response)
        });
        tokio::spawn(
            http1::Builder::new()
                .pipeline_flush(true)
                .serve_connection(TokioIo::new(stream), hello),
        );
    }
}
