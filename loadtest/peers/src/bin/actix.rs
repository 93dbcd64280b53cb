use actix_web::middleware::DefaultHeaders;
use actix_web::web::{self, Bytes, Form, Json, Path, Payload, PayloadConfig, Query};
use actix_web::{App, HttpResponse, HttpServer};
use futures_util::StreamExt;
use peers::{Item, Order, Post, Search};
use std::collections::BTreeMap;

#[actix_web::main]
async fn main() -> std::io::Result<()> {
    let app = || {
        let [a, b, c, d, e] = peers::LAYERS.map(|name| DefaultHeaders::new().add((name, "yes")));
        let mut app = App::new()
            .app_data(PayloadConfig::new(1 << 20))
            .route("/plaintext", web::get().to(async || peers::HELLO))
            .route(
                "/users/{id}/posts/{post}",
                web::get().to(async |ids: Path<(String, String)>, search: Query<Search>| {
                    Json(Post::new(ids.into_inner(), search.0))
                }),
            )
            .route("/orders", web::post().to(async |order: Json<Order>| Json(order.0.receipt())))
            .route("/echo", web::post().to(async |body: Bytes| body))
            .route("/async", web::get().to(async || peers::HELLO))
            .route(
                "/upload",
                web::post().to(async |body: Payload| {
                    let length = body
                        .fold(0, async |length, chunk| length + chunk.map_or(0, |it| it.len()))
                        .await;
                    HttpResponse::Ok().body(length.to_string())
                }),
            )
            .service(
                web::resource("/layered")
                    .get(async || peers::HELLO)
                    .wrap(a)
                    .wrap(b)
                    .wrap(c)
                    .wrap(d)
                    .wrap(e),
            )
            .route(
                "/form",
                web::post().to(async |fields: Form<BTreeMap<String, String>>| Json(fields.0)),
            )
            .route(
                "/defer",
                web::get().to(async || {
                    tokio::task::yield_now().await;
                    "deferred"
                }),
            )
            .route(
                "/work/{ms}",
                web::get().to(async |ms: Path<u64>| web::block(move || peers::work(*ms)).await),
            );
        for route in 0..200 {
            let item =
                move |id: Path<String>| async move { Json(Item { route, id: id.into_inner() }) };
            app = app.route(&format!("/r/{route}/items/{{id}}"), web::get().to(item));
        }
        app
    };
    let server = HttpServer::new(app).workers(peers::setting("LOOPS", 1));
    match peers::tls() {
        Some(config) => server.listen_rustls_0_23(peers::listener()?, config)?.run().await,
        None => server.listen(peers::listener()?)?.run().await,
    }
}
