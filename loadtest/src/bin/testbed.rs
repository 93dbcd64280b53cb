//! The service that load tests and checks aim at, written on the public API as a user would.
//! `docs/performance.md` lists its settings.

use rondel::admin::Admin;
use rondel::client::{self, Client};
use rondel::net::Bound;
use rondel::stream::Reader;
use rondel::websocket::Topics;
use rondel::{
    App, Broadcast, Bytes, Error, ErrorKind, Files, Request, Response, Result, Router, Tls,
    async_handler, dns, middleware, offload, set_immediate, set_interval, set_timeout,
};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::Ipv4Addr;
use std::str::FromStr;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::Duration;

fn main() -> Result<()> {
    let socket = match listenfd::ListenFd::from_env().take_tcp_listener(0)? {
        Some(inherited) => inherited.into(),
        None => Bound::tcp((Ipv4Addr::LOCALHOST, setting("PORT")?.unwrap_or(8080)))?,
    };
    let socket = match (setting::<String>("TLS_CERT")?, setting::<String>("TLS_KEY")?) {
        (Some(chain), Some(key)) => socket.tls(Tls::from_pem_files(chain, key)?),
        (None, None) => socket,
        _ => return Err(Error::new("set both TLS_CERT and TLS_KEY, or neither")),
    };
    if let Some(port) = setting("ADMIN_PORT")? {
        Admin::new().listen(port)?;
    }
    let resolver = setting("DNS_SERVER")?.map(|server| dns::Resolver::with_servers([server]));
    rondel::run_loops(setting("LOOPS")?.unwrap_or(1), socket, || app(resolver.clone()))
}

fn setting<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty());
    let parse =
        |text: String| text.parse().map_err(|why| Error::new(format!("{name}={text}: {why}")));
    text.map(parse).transpose()
}

fn app(resolver: Option<dns::Resolver>) -> Result<App> {
    let mut app = App::new();
    if let Some(timeout) = setting("TIMEOUT_MS")?.map(Duration::from_millis) {
        let limits = app.limits();
        (limits.head_timeout, limits.body_timeout) = (timeout, timeout);
        (limits.idle_timeout, limits.write_timeout) = (timeout, timeout);
    }
    if setting("ACCESS_LOG")? == Some(1) {
        app.wrap(middleware::access_log(std::io::stdout())?);
    }
    if let Some(folder) = setting::<String>("STATIC_DIR")? {
        app.files("/static", Files::new(folder)?);
    }
    if let Some(resolver) = resolver {
        let resolver = resolver.deadline(Duration::from_secs(2));
        app.get("/resolve/{name}", move |req, res| resolve(&resolver, req, res));
    }
    answers(&mut app);
    input(&mut app, setting("ROUTES")?.unwrap_or(200));
    wrapped(&mut app);
    scheduling(&mut app);
    streams(&mut app);
    broadcasts(&mut app);
    if let Some(upstream) = setting::<String>("UPSTREAM")? {
        gateway(&mut app, upstream)?;
    }
    app.metrics("/metrics");
    Ok(app)
}

fn answers(app: &mut App) {
    #[derive(Serialize)]
    struct Greeting {
        message: &'static str,
    }

    app.get("/plaintext", |_, res| res.send("Hello, World!"));
    app.get("/json", |_, res| res.json(&Greeting { message: "Hello, World!" }));
    app.get("/status/{code}", |req, res| {
        req.param("code").map(|code| res.status(code).send("status"))
    });
    app.get("/redirect", |req, res| {
        let to = req.query_value("to").ok_or_else(|| Error::with_status(400, "`to` is missing"));
        to.map(|to| res.redirect(&to))
    });
    app.get("/panic", |_, _| -> () { panic!("this route always panics") });
    app.get("/drop", |_, _| ());
}

fn input(app: &mut App, routes: u32) {
    #[derive(Serialize)]
    struct Post<'a> {
        id: Cow<'a, str>,
        post: Cow<'a, str>,
        q: Option<Cow<'a, str>>,
    }

    #[derive(Serialize)]
    struct Item<'a> {
        route: u32,
        id: Cow<'a, str>,
    }

    app.get("/users/{id}/posts/{post}", |req, res| {
        res.json(&Post {
            id: req.param_str("id")?,
            post: req.param_str("post")?,
            q: req.query_value("q"),
        });
        Ok(())
    });
    for route in 0..routes {
        app.get(&format!("/r/{route}/items/{{id}}"), move |req, res| {
            req.param_str("id").map(|id| res.json(&Item { route, id }))
        });
    }
    for path in ["/", "/echo"] {
        app.any(path, |req, res| res.send(req.bytes()));
    }
    app.get("/header/{name}", |req, res| {
        let value = req.header_values(&req.param_str("name")?).next();
        value.map(|value| res.send(value)).ok_or_else(|| Error::with_status(404, "no such header"))
    });
    app.get("/cookie/{name}", |req, res| {
        let value = req.cookie(&req.param_str("name")?);
        value.map(|value| res.send(value)).ok_or_else(|| Error::with_status(404, "no such cookie"))
    });
    app.post("/form", |req, res| {
        res.json(&BTreeMap::from_iter(req.form::<Vec<(String, String)>>()?));
        Ok(())
    });
    app.post("/orders", total_order);
}

fn total_order(req: &Request, res: Response) -> Result<()> {
    #[derive(Deserialize)]
    struct Order<'a> {
        #[serde(borrow)]
        customer: Cow<'a, str>,
        #[serde(borrow)]
        items: Vec<Line<'a>>,
    }

    #[derive(Deserialize)]
    struct Line<'a> {
        #[serde(borrow, rename = "sku")]
        _sku: Cow<'a, str>,
        qty: i64,
        price: i64,
    }

    #[derive(Serialize)]
    struct Receipt<'a> {
        customer: &'a str,
        total: i64,
    }

    let Order { customer, items } = req.json()?;
    let total = items
        .iter()
        .try_fold(0_i64, |sum, line| sum.checked_add(line.qty.checked_mul(line.price)?));
    let total = total.ok_or_else(|| Error::with_status(422, "items: the total overflows"))?;
    res.json(&Receipt { customer: &customer, total });
    Ok(())
}

fn wrapped(app: &mut App) {
    let mut layered = Router::new();
    for name in ["x-one", "x-two", "x-three", "x-four", "x-five"] {
        layered.wrap(move |req, res, next| next.run(req, res.header(name, "yes")));
    }
    layered.get("/", |_, res| res.send("Hello, World!"));
    app.nest("/layered", layered);

    let mut compressed = Router::new();
    compressed.wrap(middleware::compression());
    compressed.post("/", |req, res| res.header("content-type", "text/plain").send(req.bytes()));
    app.nest("/gzip", compressed);
}

fn scheduling(app: &mut App) {
    app.get("/async", async_handler(async |_, res| res.send("Hello, World!")));
    app.get("/tokio", |_, res| {
        rondel::on_tokio(async { Ok("bridged") }).on_ok(|text| res.send(text))
    });
    app.get("/defer", |_, res| {
        set_immediate(|| res.send("deferred"));
    });
    app.get("/delay/{ms}", |req, res| {
        let ms = req.param("ms")?;
        set_timeout(Duration::from_millis(ms), move || res.send(ms.to_string()));
        Ok(())
    });
    let keep_body = async |req: &Request<'_>, res: Response| {
        rondel::sleep(Duration::from_millis(req.param("ms")?)).await?;
        res.json(&req.body().len());
        Ok(())
    };
    app.post("/keep/{ms}", async_handler(keep_body)).body_limit(32 << 20);
    app.get("/work/{ms}", |req, res| {
        let ms = req.param("ms")?;
        offload(move || Ok(hold(ms))).on_ok(|number| res.send(number));
        Ok(())
    });
    app.get("/block/{ms}", |req, res| {
        let ms = req.param("ms")?;
        match req.query_value("in").as_deref() {
            None => res.send(hold(ms)),
            Some("immediate") => _ = set_immediate(move || res.send(hold(ms))),
            Some("timer") => _ = set_timeout(Duration::ZERO, move || res.send(hold(ms))),
            Some("pool") => offload(|| Ok(())).on_ok(move |()| res.send(hold(ms))),
            Some("close") => {
                res.on_close(move |_| drop(hold(ms)));
                res.send(ms.to_string());
            }
            Some(_) => {
                return Err(Error::with_status(400, "`in` is immediate, timer, pool or close"));
            }
        }
        Ok(())
    });
}

/// Holds the calling thread, and gives the number as text.
fn hold(ms: u64) -> String {
    sleep(Duration::from_millis(ms));
    ms.to_string()
}

fn streams(app: &mut App) {
    let measure = |body: Reader| body.fold(0, |length, chunk| Ok(length + chunk.len()));
    app.post("/upload", move |req, res| measure(req.stream()).on_ok(|length| res.json(&length)))
        .stream_body(u64::MAX);
    app.post("/multipart", move |req, res| {
        let form = req.multipart(move |file| measure(file.body));
        form.on_ok(|form| res.json(&form.files.iter().sum::<usize>()));
    })
    .stream_body(u64::MAX);

    let block = Bytes::from(vec![b'x'; 128 << 10]);
    app.get("/stream/{bytes}", move |req, res| {
        let (mut left, block) = (req.param::<usize>("bytes")?, block.clone());
        res.stream().on_drain(move |out| {
            let piece = block.slice(..left.min(block.len()));
            left -= piece.len();
            out.write(piece);
            if left == 0 {
                out.end();
            }
        });
        Ok(())
    });

    app.get("/events", |req, res| {
        #[derive(Deserialize)]
        struct Plan {
            n: u64,
            every: Option<u64>,
        }

        let Plan { n, every } = req.query()?;
        let (events, mut numbers) = (res.events(), 0..n);
        let Some(every @ 1..) = every.filter(|_| n > 1) else {
            events.on_drain(move |events| {
                if numbers.all(|number| events.send(number.to_string())) {
                    events.end();
                }
            });
            return Ok(());
        };
        events.send("0");
        let (sending, mut next) = (events.clone(), 1);
        let timer = set_interval(Duration::from_millis(every), move |_| {
            sending.send(next.to_string());
            next += 1;
            if next == n {
                sending.end();
            }
        });
        events.on_close(move || timer.clear());
        Ok(())
    });
}

fn broadcasts(app: &mut App) {
    static TOPICS: Topics = Topics::new();
    static FEED: LazyLock<Broadcast> = LazyLock::new(Broadcast::new);
    app.get("/ws", |req, res| {
        res.websocket(req)?.on_message(|socket, message| _ = socket.send(message));
        Ok(())
    });
    app.get("/ws/room", |req, res| {
        let socket = res.websocket(req)?;
        TOPICS.subscribe("room", &socket);
        socket.on_message(|_, message| TOPICS.publish("room", message));
        Ok(())
    });
    app.get("/feed", |_, res| FEED.subscribe(res.events()));
    app.post("/feed", |req, res| {
        FEED.send(req.text()?);
        res.status(204).end();
        Ok(())
    });
}

fn gateway(app: &mut App, upstream: String) -> Result<()> {
    let mut client = Client::new();
    if let Some(timeout) = setting("TIMEOUT_MS")? {
        client = client.timeout(Duration::from_millis(timeout));
    }
    if let Some(authority) = setting::<String>("UPSTREAM_CA")? {
        client = client.trust_pem_file(authority)?;
    }
    client.install();
    let base = upstream.clone();
    app.get(
        "/fetch/{*path}",
        async_handler(async move |req, res| {
            let url = format!("{base}/{}", req.param_str("path")?);
            for _ in 1..req.query_value("times").map_or(Ok(1), |times| times.parse())? {
                client::get(&url).send().await?;
            }
            let answer = client::get(url).send().await?;
            res.status(answer.status()).send(answer.into_body());
            Ok(())
        }),
    );
    app.any("/proxy/{*path}", move |req, res| {
        client::forward(req, &upstream).strip_prefix("/proxy").relay(res)
    })
    .stream_body(u64::MAX);
    Ok(())
}

fn resolve(resolver: &dns::Resolver, req: &Request, res: Response) -> Result<()> {
    resolver.lookup(&req.param_str("name")?).then(|addresses| match addresses {
        Ok(addresses) => res.json(&addresses),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            res.fail(Error::with_status(404, error))
        }
        Err(error) => res.fail(Error::with_status(502, error)),
    });
    Ok(())
}
