//! Trailers, from the client through a proxy to a server, and back.

use crate::*;

fn serve(app: App) -> Result<String> {
    Ok(format!("http://{}", app.listen("127.0.0.1:0")?.local_addr()?))
}

#[test]
fn trailers_pass_through_a_proxy_in_both_directions() -> Result<()> {
    let mut upstream = App::new();
    upstream.post("/{any}", |req, res| {
        let trailers = Trailers::new();
        let body = res.trailers(&trailers).stream();
        body.write(req.bytes());
        trailers.set("x-seen", &format!("{:?}", req.trailers().to_vec()))?;
        body.end();
        Ok(())
    });
    let upstream = serve(upstream)?;
    let forward = move |req: &Request, res: Response| {
        client::forward(req, &upstream).header("x-user", "ann").relay(res);
    };
    let mut proxy = App::new();
    proxy.post("/buffered", forward.clone());
    proxy.post("/streamed", forward).stream_body(99);
    let proxy = serve(proxy)?;

    let trailers = Trailers::new();
    for name in ["x-sum", "X_User", "x-forwarded-for"] {
        trailers.set(name, "7")?;
    }
    for path in ["buffered", "streamed"] {
        let request = client::post(format!("{proxy}/{path}")).body("hi").trailers(&trailers);
        let answer = request.send().wait()?;
        assert_eq!(answer.text()?, "hi");
        assert_eq!(answer.trailers().get("X-Seen").unwrap(), r#"[("x-sum", "7")]"#);
    }
    Ok(())
}

#[test]
fn a_response_that_cannot_have_trailers_goes_without_them() {
    let mut app = App::new();
    app.get("/", |req, res| {
        let trailers = Trailers::new();
        trailers.set("x-sum", "7")?;
        let res = res.trailers(&trailers);
        match req.query_string() {
            Some(_) => res.fail(Error::with_status(400, "no")),
            None => res.send("hi"),
        }
        Ok(())
    });
    let bench = Bench::new(app);
    assert_eq!(bench.raw("GET / HTTP/1.0\r\n\r\n").answers(), "200 hi | end");
    assert_eq!(bench.raw("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n").answers(), "200 ");
    assert_eq!(bench.raw(get("/?fail")).answers(), "400 no");
}
