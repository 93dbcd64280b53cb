use crate::*;
use rondel::metrics::{counter, gauge, histogram};

fn series(bench: &Bench) -> Vec<String> {
    let page = bench.get("/metrics").send().unwrap();
    let ours = page.text().lines().filter(|line| line.starts_with("rondel_http"));
    ours.map(|line| line.rsplit_once(' ').unwrap().0.into()).collect()
}

#[test]
fn requests_are_counted_by_pattern_and_no_client_adds_a_series() {
    let bench = Bench::new(basic_app());
    let flood = |numbers: std::ops::Range<u32>| {
        let request =
            |n| format!("M{n} /echo HTTP/1.1\r\nHost: a\r\n\r\n") + &get(&format!("/path/{n}"));
        let raw = bench.raw(String::from_iter(numbers.map(request)));
        raw.writer.end();
        while !raw.answers().ends_with("end") {}
    };
    flood(0..1);
    assert_eq!(bench.fetch("/delay/2"), "200 after 2");
    series(&bench);
    let before = series(&bench);
    flood(1..3000);
    assert_eq!(series(&bench), before);
    for (labels, count) in [
        (r#"route="/echo",method="OTHER",status="200""#, 3000.0),
        (r#"route="unmatched",method="GET",status="404""#, 3000.0),
    ] {
        assert_eq!(bench.metric(&format!("rondel_http_requests_total{{{labels}}}")), count);
    }
    assert_eq!(
        bench.metric("rondel_http_request_duration_seconds_sum{route=\"/delay/{seconds}\"}"),
        2.0
    );
}

#[test]
fn slow_middleware_is_named_as_itself() {
    let mut app = basic_app();
    let site = format!("{}:{}", file!(), line!() + 1);
    app.wrap(|req, res, next| {
        if req.path() == "/hello" {
            std::thread::sleep(Duration::from_millis(120));
        }
        next.run(req, res);
    });
    let bench = Bench::new(app);
    bench.fetch("/hello");
    let series = format!(
        "rondel_loop_slow_callbacks_total{{route=\"/hello\",kind=\"middleware\",site=\"{site}\"}}"
    );
    assert_eq!([bench.metric(&series), bench.metric(&series)], [1.0; 2]);
    assert!(health::Health::current().stalls().iter().all(|stall| stall.culprits.len() <= 1));
}

#[test]
fn users_add_metrics_whose_labels_stay_text_and_stay_bounded() {
    counter("test_orders_total", "Orders.").with(&[("shop", "a\"\n\\")]).add(2);
    counter("test_orders_total", "Orders.").with(&[("shop", "a\"\n\\")]).add(1);
    (0..1500)
        .for_each(|n| counter("test_users_total", "Users.").with(&[("id", &n.to_string())]).add(1));
    let level = gauge("test_level", "A level.");
    level.set(2.0);
    level.add(-0.5);
    [1.0, 5.0, 50.0]
        .into_iter()
        .for_each(|size| histogram("test_size", "Sizes.", &[1.0, 10.0]).observe(size));
    let bench = Bench::new(basic_app());
    for (series, value) in [
        (r#"test_orders_total{shop="a\"\n\\"}"#, 3.0),
        (r#"test_users_total{overflow="true"}"#, 500.0),
        ("test_level", 1.5),
        (r#"test_size_bucket{le="1"}"#, 1.0),
        (r#"test_size_bucket{le="+Inf"}"#, 3.0),
        ("test_size_sum", 56.0),
    ] {
        assert_eq!(bench.metric(series), value, "{series}");
    }
}

#[test]
fn the_admin_listener_fails_liveness_while_the_loop_is_stuck() {
    use std::io::{Read, Write};
    let admin = admin::Admin::new().stuck_after(Duration::from_millis(150)).listen(0).unwrap();
    assert!(admin.ip().is_loopback());
    let status = move |path: &str| {
        let (mut probe, mut answer) = (std::net::TcpStream::connect(admin).unwrap(), String::new());
        write!(probe, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        probe.read_to_string(&mut answer).unwrap();
        answer[9..12].to_owned()
    };
    assert_eq!(["/livez", "/readyz"].map(status), ["200", "503"]);
    basic_app().listen("127.0.0.1:0").unwrap();
    assert_eq!(status("/readyz"), "200");
    basic_app().listen("127.0.0.1:0").unwrap().close(|| ());
    assert_eq!(status("/readyz"), "200", "one of two servers still listens");

    set_immediate(move || {
        while status("/livez") == "200" {}
        note(status("/readyz"));
    });
    reactor::run_nowait().unwrap();
    assert_eq!([notes(), status("/livez")], ["503", "200"]);
}

#[test]
fn labels_add_up_and_none_can_spoil_the_page() {
    let requests = counter("test_chained_total", "Requests.");
    requests.with(&[("a", "1"), ("c", "old")]).with(&[("b", "2"), ("c", "new")]).add(1);
    requests.with(&[("a", "2"), ("b", "")]).add(1);
    requests.with(&[("a", "2")]).add(1);
    let page = Bench::new(basic_app()).fetch("/metrics");
    let series =
        Vec::from_iter(page.lines().filter_map(|it| it.strip_prefix("test_chained_total")));
    assert_eq!(series, [r#"{a="1",b="2",c="new"} 1"#, r#"{a="2"} 2"#]);
    assert!(std::panic::catch_unwind(|| requests.with(&[("__name__", "x")])).is_err());
    histogram("test_clash", "Sizes.", &[1.0]);
    assert!(std::panic::catch_unwind(|| gauge("test_clash_count", "A clash.")).is_err());
}
