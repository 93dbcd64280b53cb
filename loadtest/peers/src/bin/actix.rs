use actix_web::web::{self, Bytes, Form, Json, Path, PayloadConfig, Query};
use actix_web::{App, HttpServer};
use peers::{Item, Order, Post, Search};
use std::collections::BTreeMap;

#[actix_web::main]
async fn main() -> std::io::Result<()> {
    let app = || {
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
    HttpServer::new(app).workers(1).listen(peers::listener()?)?.run().await
}
