use axum::Router;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::{Sse, sse::Event};
use axum::routing::get;
use futures_util::{StreamExt, TryStreamExt};
use std::sync::LazyLock;
use tokio::sync::broadcast::Sender;
use tokio_stream::wrappers::BroadcastStream;

static ROOM: LazyLock<Sender<Message>> = LazyLock::new(|| Sender::new(1024));
static FEED: LazyLock<Sender<Event>> = LazyLock::new(|| Sender::new(1024));

pub fn routes() -> Router {
    let join = async |upgrade: WebSocketUpgrade| upgrade.read_buffer_size(4096).on_upgrade(member);
    let publish = async |text: String| {
        let _ = FEED.send(Event::default().data(text));
        StatusCode::NO_CONTENT
    };
    let feed = async || Sse::new(BroadcastStream::new(FEED.subscribe()));
    Router::new().route("/ws/room", get(join)).route("/feed", get(feed).post(publish))
}

/// `forward` flushes only when no more is waiting, so a burst takes one write.
async fn member(socket: WebSocket) {
    let (sink, mut messages) = socket.split();
    let heard = BroadcastStream::new(ROOM.subscribe()).map_err(axum::Error::new);
    let sending = tokio::spawn(heard.forward(sink));
    while let Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) = messages.next().await {
        let _ = ROOM.send(message);
    }
    sending.abort();
}
