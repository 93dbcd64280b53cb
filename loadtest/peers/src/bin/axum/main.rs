use axum::body::{Body, Bytes};
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Sse, sse::Event};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use futures_util::{StreamExt, stream};
use peers::{Item, Order, Post};
use std::collections::BTreeMap;
use std::convert::Infallible;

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
    for route in 0..200 {
        let item = move |Path(id)| async move { Json(Item { route, id }) };
        app = app.route(&format!("/r/{route}/items/{{id}}"), get(item));
    }
    axum::serve(tokio::net::TcpListener::from_std(peers::listener()?)?, app).await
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
