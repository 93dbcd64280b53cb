use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, Request, State};
use axum::response::Response;
use axum::routing::{any, get};
use std::collections::BTreeMap;
use std::time::Duration;

type Upstream = State<&'static (reqwest::Client, String)>;

pub fn routes(upstream: String) -> Router {
    let mut client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30));
    if let Some(authority) = std::env::var_os("UPSTREAM_CA") {
        let pem = std::fs::read(authority).unwrap();
        client = client.tls_certs_only([reqwest::Certificate::from_pem(&pem).unwrap()]);
    }
    let state = &*Box::leak(Box::new((client.build().unwrap(), upstream)));
    Router::new()
        .route("/fetch/{*path}", get(fetch))
        .route("/proxy/{*path}", any(proxy))
        .with_state(state)
}

async fn fetch(
    State((client, base)): Upstream,
    Path(path): Path<String>,
    Query(plan): Query<BTreeMap<String, u32>>,
) -> Bytes {
    let (url, mut body) = (format!("{base}/{path}"), Bytes::new());
    for _ in 0..plan["times"] {
        body = client.get(&url).send().await.unwrap().bytes().await.unwrap();
    }
    body
}

async fn proxy(
    State((client, base)): Upstream,
    Path(path): Path<String>,
    request: Request,
) -> Response {
    let (mut parts, _) = request.into_parts();
    parts.headers.remove("host");
    let request = client.request(parts.method, format!("{base}/{path}")).headers(parts.headers);
    axum::http::Response::from(request.send().await.unwrap()).map(Body::new)
}
