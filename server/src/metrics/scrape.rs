//! The route that serves the metrics.

use crate::group::LoopGroup;
use crate::metrics::render;
use crate::{Request, Response, set_immediate};
use bytes::Bytes;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

/// The handler of a metrics route. The scrapes of one turn share their text, so that many
/// cannot make it slow.
pub(crate) fn handler(group: Arc<LoopGroup>) -> impl Fn(&Request, Response) {
    let waiting = Rc::new(RefCell::new(Vec::new()));
    move |_, res| {
        let res = res.header("content-type", "text/plain; version=0.0.4; charset=utf-8");
        waiting.borrow_mut().push(res);
        if waiting.borrow().len() == 1 {
            let (group, waiting) = (group.clone(), waiting.clone());
            set_immediate(move || {
                let scrapes = waiting.take();
                let text = Bytes::from(render(&group));
                for res in scrapes {
                    res.send(text.clone());
                }
            });
        }
    }
}
