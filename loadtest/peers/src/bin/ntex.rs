use ntex::web::types::{Json, Path, Query};
use ntex::web::{self, App, HttpServer};
use peers::{Item, Order, Post, Search};

#[ntex::main]
async fn main() -> std::io::Result<()> {
    let app = async || {
        let mut app = App::new()
            .state(web::types::JsonConfig::default().limit(1 << 20))
            .route("/plaintext", web::get().to(async || peers::HELLO))
            .route(
                "/users/{id}/posts/{post}",
                web::get().to(async |ids: Path<(String, String)>, search: Query<Search>| {
                    Json(Post::new(ids.into_inner(), search.0))
                }),
            )
            .route("/orders", web::post().to(async |order: Json<Order>| Json(order.0.receipt())));
        for route in 0..200 {
            let item =
                move |id: Path<String>| async move { Json(Item { route, id: id.into_inner() }) };
            app = app.route(&format!("/r/{route}/items/{{id}}"), web::get().to(item));
        }
        app
    };
    HttpServer::new(app).workers(1).listen(peers::listener()?)?.run().await
}
