use crate::*;
use rondel_reactor::*;
use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

#[test]
fn a_task_resumes_from_the_microtask_queue() {
    let (promise, resolver) = Promise::pending();
    spawn(async { promise.await.map(note) });
    set_immediate(|| {
        resolver.resolve("task");
        next_tick(|| note("tick"));
    });
    set_immediate(|| note("immediate"));
    assert_eq!(run_notes(), "tick task immediate");
}

#[test]
fn a_task_is_woken_from_another_thread() {
    for _ in 0..200 {
        let done = Arc::new(AtomicBool::new(false));
        let mut started = false;
        let task = spawn(poll_fn(move |cx| {
            if !std::mem::replace(&mut started, true) {
                let (done, waker) = (done.clone(), cx.waker().clone());
                std::thread::spawn(move || {
                    waker.wake_by_ref();
                    done.store(true, Ordering::Relaxed);
                    waker.wake();
                });
            }
            if done.load(Ordering::Relaxed) { Poll::Ready(Ok(7)) } else { Poll::Pending }
        }));
        assert_eq!(task.wait().unwrap(), 7);
    }
}

#[test]
fn no_busy_task_starves_the_loop() {
    fn breed(stop: Rc<Cell<bool>>) {
        if !stop.get() {
            spawn(async { breed(stop) });
        }
    }
    let stop = Rc::new(Cell::new(false));
    let [waking, awaiting, timer] = [(); 3].map(|()| stop.clone());
    spawn(poll_fn(move |cx| {
        cx.waker().wake_by_ref();
        if waking.get() { Poll::Ready(()) } else { Poll::Pending }
    }));
    spawn(async move {
        while !awaiting.get() {
            Promise::ready(Ok(())).await?;
        }
        Ok(())
    });
    breed(stop.clone());
    set_timeout(ms(3), move || timer.set(true));
    run().unwrap();
    assert!(stop.get());
}

#[test]
fn a_panic_rejects_the_tasks_promise() {
    let task = spawn(async {
        sleep(ms(1)).await?;
        Ok(None::<u8>.iter().sum::<u8>().checked_sub(1).expect("underflow"))
    });
    assert_eq!(task.wait().unwrap_err().kind(), ErrorKind::Panic);
}
