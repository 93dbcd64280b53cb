use crate::*;
use rondel_reactor::pool::{JobKind, Pool, offload_cancellable};
use rondel_reactor::*;
use std::sync::{Arc, Barrier, mpsc};

/// Gives this loop a pool, and fills every thread that user jobs may have until the result drops.
pub fn occupied_pool(threads: usize, queue_limit: usize) -> (Pool, Vec<mpsc::Sender<()>>) {
    let pool = Pool::new(threads, queue_limit).unwrap();
    pool.clone().install().unwrap();
    let occupy = |_| {
        let ((release, released), (begin, begun)) = (mpsc::channel(), mpsc::channel());
        offload(move || Ok(begin.send(()).map(|()| _ = released.recv())?));
        begun.recv().unwrap();
        release
    };
    let gates = (1..threads).map(occupy).collect();
    (pool, gates)
}

#[test]
fn a_full_queue_refuses_user_jobs_while_files_are_still_read() {
    let (pool, gates) = occupied_pool(4, 2);
    let waiting = [offload(|| Ok(1)), offload(|| Ok(2))];
    assert_eq!(offload(|| Ok(3)).wait().unwrap_err().kind(), ErrorKind::Busy);
    assert!(fs::stat("/").wait().unwrap().is_dir());

    let stats = pool.stats(JobKind::User);
    assert_eq!((stats.running, stats.waiting, stats.refused), (3, 2, 1));
    drop(gates);
    assert_eq!(Promise::all(waiting).wait().unwrap(), [1, 2]);
}

#[test]
fn jobs_of_one_batch_run_side_by_side() {
    Pool::new(4, 8).unwrap().install().unwrap();
    set_immediate(|| {
        let meeting = Arc::new(Barrier::new(3));
        for meeting in [meeting.clone(), meeting.clone(), meeting] {
            offload(move || Ok(meeting.wait())).then(|met| met.map(|_| note("met")));
        }
    });
    assert_eq!(run_notes(), "met met met");
}

#[test]
fn only_a_waiting_job_can_be_cancelled() {
    let (_, gates) = occupied_pool(2, 8);
    let (cancelled, job) = offload_cancellable(|| Ok("ran"));
    let (kept, finished) = offload_cancellable(|| Ok("ran"));
    assert!(job.cancel());
    assert_eq!(cancelled.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    drop(gates);
    assert_eq!(kept.wait().unwrap(), "ran");
    assert!(!finished.cancel());
}

#[test]
fn a_panic_is_an_error_and_costs_no_thread() {
    Pool::new(2, 8).unwrap().install().unwrap();
    for _ in 0..5 {
        let error = offload(|| -> Result<()> { panic!("oops") }).wait().unwrap_err();
        assert!(error.to_string().starts_with(&format!("panicked at {}", file!())), "{error}");
    }
    assert_eq!(offload(|| Ok(1)).wait().unwrap(), 1);
}

#[test]
fn bad_settings_are_errors_at_the_callers_line() {
    let error = Pool::new(1, 8).err().unwrap();
    assert_eq!((error.site().file(), error.site().line()), (file!(), line!() - 1));
    run().unwrap();
    assert!(Pool::new(2, 8).unwrap().install().unwrap_err().to_string().contains("already"));
}

#[test]
fn jobs_of_an_exclusive_value_keep_their_order_and_hold_one_thread() -> rondel_reactor::Result<()> {
    use rondel_reactor::pool::{Exclusive, Pool};
    Pool::new(3, 8)?.install()?;
    let (value, (began, has_begun), (go, wait)) =
        (Exclusive::new(Vec::new()), std::sync::mpsc::channel(), std::sync::mpsc::channel());
    value.offload(move |_| Ok(began.send(()).map(|()| wait.recv())??));
    has_begun.recv()?;
    let panic = value.offload::<()>(|_| panic!("in a job"));
    (0..6).for_each(|number| _ = value.offload(move |all| Ok(*all.push_mut(number))));
    let all = value.offload(|all| Ok(all.clone()));
    assert_eq!(value.offload(|_| Ok(())).wait().unwrap_err().kind(), ErrorKind::Busy);
    offload(move || Ok(go.send(())?)).wait()?;
    assert_eq!(panic.wait().unwrap_err().kind(), ErrorKind::Panic);
    assert_eq!(all.wait()?, [0, 1, 2, 3, 4, 5]);
    Ok(())
}

#[test]
fn an_exclusive_value_waits_neither_for_other_jobs_nor_for_other_values() -> Result<()> {
    let (_, _gates) = occupied_pool(4, 8);
    let meeting = Arc::new(Barrier::new(8));
    let jobs = (0..8)
        .map(|_| rondel_reactor::pool::Exclusive::new(meeting.clone()).offload(|it| Ok(it.wait())));
    assert_eq!(Promise::all(jobs).wait()?.len(), 8);
    Ok(())
}

#[test]
fn compression_holds_up_neither_files_nor_user_jobs() -> Result<()> {
    Pool::new(4, 8)?.install()?;
    let gates = [(); 20].map(|()| {
        let (release, released) = mpsc::channel::<()>();
        plumbing::offload_compression(move || Ok(released.recv().is_ok()));
        release
    });
    fs::stat("/").join(offload(|| Ok(()))).wait()?;
    assert!(plumbing::compression_backlog() >= gates.len() - 2);
    Ok(())
}

#[test]
fn scheduling_inside_a_job_fails_with_its_line_and_the_way_out() {
    let line = line!() + 3;
    #[rustfmt::skip]
    let mistakes: [fn(); 9] = [
        || _ = set_timeout(ms(1), || ()),
        || _ = set_interval(ms(1), |_| ()),
        || _ = set_immediate(|| ()),
        || next_tick(|| ()),
        || _ = spawn(async {}),
        || Promise::ready(Ok(())).then(drop),
        || _ = fs::append("/dev/null", "text"),
        || _ = net::connect("127.0.0.1:1"),
        || _ = Remote::new(),
    ];
    for (mistake, line) in mistakes.into_iter().zip(line..) {
        let job = move || {
            mistake();
            Ok(())
        };
        let mut failures = vec![offload(job)];
        #[cfg(feature = "tokio")]
        failures.push(rondel_reactor::bridge::on_tokio(async move { job() }));
        failures.push(rondel_reactor::pool::Exclusive::new(()).offload(move |()| job()));
        for failure in failures {
            let message = failure.wait().unwrap_err().to_string();
            assert!(message.starts_with(&format!("panicked at {}:{line}:", file!())), "{message}");
            assert!(message.contains("`Remote`"), "{message}");
        }
    }
}
