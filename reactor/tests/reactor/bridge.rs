use rondel_reactor::bridge::{self, on_tokio};
use rondel_reactor::{ErrorKind, Promise, Result};
use std::sync::mpsc;

/// One test, since the runtime is the process's.
#[test]
fn futures_run_on_tokio_within_a_limit_until_it_is_released() -> Result<()> {
    let port = on_tokio(async {
        Ok(tokio::net::TcpListener::bind("127.0.0.1:0").await?.local_addr()?.port())
    });
    assert_ne!(port.wait()?, 0);

    let (panic, line) = (on_tokio::<()>(async { panic!("on tokio") }).wait().unwrap_err(), line!());
    assert_eq!(panic.kind(), ErrorKind::Panic);
    assert!(panic.to_string().contains(&format!("bridge.rs:{line}")), "{panic}");

    let (alive, dropped) = mpsc::channel::<()>();
    on_tokio(async { bridge::handle() }).wait()?.spawn(async move {
        let _alive = alive;
        std::future::pending::<()>().await;
    });
    let endless = || on_tokio(std::future::pending::<Result<()>>());
    let kinds =
        Promise::all((0..16_384).map(|_| endless().map_result(|end| Ok(end.unwrap_err().kind()))));
    assert_eq!(endless().wait().unwrap_err().kind(), ErrorKind::Busy);

    bridge::release();
    assert!(dropped.recv().is_err());
    assert!(kinds.wait()?.iter().all(|&kind| kind == ErrorKind::Dropped));

    // The handle is a share too, though another thread started the runtime.
    let runtime = std::thread::scope(|scope| {
        let ((started, has_started), (end, has_ended)) = (mpsc::channel(), mpsc::channel::<()>());
        scope.spawn(move || {
            started.send(bridge::handle().is_ok()).unwrap();
            _ = has_ended.recv();
            bridge::release();
        });
        assert!(has_started.recv()?);
        bridge::handle().inspect(|_| drop(end))
    })?;
    assert_eq!(runtime.block_on(runtime.spawn(async { 1 }))?, 1);
    Ok(())
}
