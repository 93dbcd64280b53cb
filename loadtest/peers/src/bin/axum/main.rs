mod broadcasts;
mod gateway;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Multipart, Path, Query};
use axum::http::HeaderValue;
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response, Sse, sse::Event};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use futures_util::{StreamExt, stream};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use peers::{Item, Order, Post};
use std::collections::BTreeMap;
use std::convert::Infallible;
use tower_http::compression::{CompressionLayer, CompressionLevel};

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let mut app = Router::new()
        .route("/plaintext", get(async || peers::HELLO))
        .route(
            "/users/{id}/posts/{post}",
            get(async |Path(ids), Query(search)| Json(Post::new(ids, search))),
        )
        .route("/orders", post(async |Json(order): Json<Order>| Json(order.receipt())))
        .route("/echo", post(async |body: Bytes| body))
        .route("/form", post(async |Form(fields): Form<BTreeMap<String, String>>| Json(fields)))
        .route("/upload", post(upload))
        .route("/multipart", post(multipart).layer(DefaultBodyLimit::disable()))
        .route("/async", get(async || peers::HELLO))
        .merge(layered())
        .merge(compressed())
        .merge(broadcasts::routes())
        .route("/stream/{bytes}", get(download))
        .route("/events", get(events))
        .route(
            "/defer",
            get(async || {
                tokio::task::yield_now().await;
                "deferred"
            }),
        )
        .route(
            "/work/{ms}",
            get(async |Path(ms)| {
                tokio::task::spawn_blocking(move || peers::work(ms)).await.unwrap()
            }),
        );
    for route in 0..peers::setting("ROUTES", 200) as u32 {
        let item = move |Path(id)| async move { Json(Item { route, id }) };
        app = app.route(&format!("/r/{route}/items/{{id}}"), get(item));
    }
    if let Ok(upstream) = std::env::var("UPSTREAM") {
        app = app.merge(gateway::routes(upstream));
    }
    let listener = tokio::net::TcpListener::from_std(peers::listener()?)?;
    // Serving the router itself would copy its routes for each connection.
    let Some(config) = peers::tls() else {
        return axum::serve(listener, app.into_make_service()).await;
    };
    let (acceptor, app) =
        (tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config)), app.with_state(()));
    loop {
        let (handshake, service) =
            (acceptor.accept(listener.accept().await?.0), TowerToHyperService::new(app.clone()));
        tokio::spawn(async move {
            let stream = TokioIo::new(handshake.await?);
            hyper::server::conn::http1::Builder::new()
                .serve_connection(stream, service)
                .await
                .map_err(std::io::Error::other)
        });
    }
}

fn layered() -> Router {
    peers::LAYERS.into_iter().fold(
        Router::new().route("/layered", get(async || peers::HELLO)),
        |router, name| {
            router.layer(map_response(move |mut response: Response| async move {
                response.headers_mut().insert(name, HeaderValue::from_static("yes"));
                response
            }))
        },
    )
}

fn compressed() -> Router {
    let echo = async |body: Bytes| ([("content-type", "text/plain")], body);
    Router::new()
        .route("/gzip", post(echo))
        .layer(CompressionLayer::new().quality(CompressionLevel::Precise(3)))
}

async fn multipart(mut form: Multipart) -> String {
    let mut length = 0;
    while let Ok(Some(mut field)) = form.next_field().await {
        while let Ok(Some(chunk)) = field.chunk().await {
            length += if field.file_name().is_some() { chunk.len() } else { 0 };
        }
    }
    length.to_string()
}

async fn upload(body: Body) -> String {
    let chunks = body.into_data_stream();
    chunks
        .fold(0, async |length, chunk| length + chunk.map_or(0, |chunk| chunk.len()))
        .await
        .to_string()
}

async fn download(Path(length): Path<usize>) -> Body {
    static BLOCK: [u8; 128 << 10] = [b'x'; 128 << 10];
    let piece = move |start: usize| Ok::<_, Infallible>(&BLOCK[..BLOCK.len().min(length - start)]);
    Body::from_stream(stream::iter((0..length).step_by(BLOCK.len()).map(piece)))
}

async fn events(Query(plan): Query<BTreeMap<String, u64>>) -> impl IntoResponse {
    let event = |number: u64| Ok::<_, Infallible>(Event::default().data(number.to_string()));
    Sse::new(stream::iter((0..plan["n"]).map(event)))
}
