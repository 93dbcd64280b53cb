use futures_util::{StreamExt, TryStreamExt, future};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(peers::listener()?)?;
    let config = WebSocketConfig::default().read_buffer_size(peers::setting("READ_BUFFER", 4096));
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(async move {
            let socket = tokio_tungstenite::accept_async_with_config(stream, Some(config)).await?;
            let (sink, messages) = socket.split();
            messages
                .try_filter(|it| future::ready(it.is_text() || it.is_binary()))
                .forward(sink)
                .await
        });
    }
}
