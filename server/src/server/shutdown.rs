//! A graceful shutdown of a loop, from its own thread or from any other.

use crate::dispatch::ShutdownDelay;
use crate::{Limits, Remote, Server, health, lock, set_immediate, set_timeout};
use rondel_reactor::plumbing::is_running;
use rondel_reactor::{Hook, log, on_prepare, stop};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

thread_local! {
    /// Watches a shutdown that is under way.
    static UNDER_WAY: RefCell<Option<Hook>> = const { RefCell::new(None) };
}

static LOOPS: Mutex<Loops> = Mutex::new(Loops::NotStarted { is_asked_to_end: false });

/// The loops of the process that are inside [`run`](crate::run).
enum Loops {
    /// A thread that is started during set-up may ask before any loop can hear it.
    NotStarted {
        is_asked_to_end: bool,
    },
    Started(Vec<(ThreadId, Remote)>),
}

/// [Closes](Server::close) this loop's servers, waits for its pool jobs, bridged futures and outgoing
/// requests that change something, and makes [`run`](crate::run) return. It waits for timers and tasks
/// only through [`delay_shutdown`](crate::delay_shutdown).
///
/// On a thread that has no loop, such as one of the pool's, it shuts down every loop of the process.
pub fn shut_down() {
    if is_running() || !Server::all().is_empty() {
        return shut_down_this_loop();
    }
    match &mut *lock(&LOOPS) {
        Loops::NotStarted { is_asked_to_end } => *is_asked_to_end = true,
        Loops::Started(loops) => {
            for (_, remote) in loops {
                if let Err(error) = remote.post(shut_down_this_loop) {
                    log::error(format_args!("cannot shut a loop down: {error}"));
                }
            }
        }
    }
}

/// Lets other threads shut this thread's loop down, until it is dropped.
pub(crate) struct Reachable;

impl Reachable {
    pub fn begin() -> Self {
        let this = (thread::current().id(), Remote::new().unref());
        let mut loops = lock(&LOOPS);
        match &mut *loops {
            Loops::Started(others) => others.push(this),
            Loops::NotStarted { is_asked_to_end } => {
                if *is_asked_to_end {
                    shut_down_this_loop();
                }
                *loops = Loops::Started(vec![this]);
            }
        }
        Self
    }
}

impl Drop for Reachable {
    fn drop(&mut self) {
        if let Loops::Started(loops) = &mut *lock(&LOOPS) {
            loops.retain(|(id, _)| *id != thread::current().id());
        }
        if let Some(hook) = UNDER_WAY.take() {
            hook.stop();
        }
    }
}

fn shut_down_this_loop() {
    if UNDER_WAY.with_borrow(Option::is_some) {
        return;
    }
    let servers = Server::all();
    let limit = servers.iter().map(Server::shutdown_timeout).max();
    let limit = limit.unwrap_or_else(|| Limits::default().shutdown_timeout);
    let open = Rc::new(Cell::new(servers.len()));
    for server in &servers {
        let open = open.clone();
        server.close(move || open.update(|open| open - 1));
    }
    let is_late = Rc::new(Cell::new(false));
    let late = is_late.clone();
    let deadline = set_timeout(limit, move || {
        // The loop stops whatever happens next, after a turn for the close callbacks of what is cut.
        set_immediate(move || set_immediate(move || late.set(true)));
        servers.iter().for_each(Server::cut_at_deadline);
    });
    let service = rondel_reactor::plumbing::Service::start();
    let hook = on_prepare(move |hook| {
        let _until_the_loop_stops = &service;
        let jobs = rondel_reactor::plumbing::outstanding() + ShutdownDelay::unfinished();
        if is_late.get() || (open.get() == 0 && jobs == 0) {
            if jobs > 0 {
                log::warn(format_args!(
                    "shutdown took too long: leaving {jobs} jobs, requests or promises"
                ));
            }
            warn_of_abandoned_tasks();
            deadline.clear();
            hook.stop();
            stop();
        }
    });
    UNDER_WAY.set(Some(hook));
}

/// Those that no request started are usually meant to be endless.
fn warn_of_abandoned_tasks() {
    let mut tasks = health::tasks().into_iter().filter(|task| task.context.owner != 0);
    if let Some(first) = tasks.next() {
        let advice = "to wait for one, give it to `delay_shutdown`";
        log::warn(format_args!(
            "shutdown abandons the {first}, and {} more: {advice}",
            tasks.count()
        ));
    }
}
