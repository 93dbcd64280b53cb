//! A connection that has left HTTP for another protocol.

#![cfg_attr(not(feature = "websocket"), expect(dead_code, reason = "it is the only protocol"))]

use super::context::Account;
use super::wire::{Input, Wire};
use crate::limits::Limits;
use crate::message::Upgrade;
use crate::stats::{Ending, LoopStats};
use crate::time::Time;

/// The account and the protocol share one allocation. A broadcast visits every subscriber, and each
/// further allocation would be one more cache miss for each of them.
pub(crate) struct Upgraded<P: ?Sized = dyn Protocol> {
    pub(super) account: Account,
    pub(super) protocol: P,
}

impl Upgraded {
    /// What to give a response of 101.
    pub fn wrap(protocol: impl Protocol + 'static) -> Upgrade {
        let upgraded: Box<Self> = Box::new(Upgraded { account: Account::default(), protocol });
        Upgrade(Box::new(upgraded))
    }

    pub(super) fn unwrap(Upgrade(upgrade): Upgrade) -> Box<Self> {
        *upgrade.downcast().expect("only `wrap` makes an upgrade")
    }
}

/// What a connection speaks after HTTP. It is dropped when the connection closes, or if the response
/// is never sent.
pub(crate) trait Protocol {
    /// Takes what the client sent behind its request.
    fn begin(&mut self, input: Input);

    /// Does a turn's work. An error closes the connection at once.
    fn serve(&mut self, wire: &mut Wire, conditions: &Conditions) -> Result<Next, Ending>;

    /// The memory that it holds and that nothing else is charged for.
    fn memory(&self) -> usize;

    /// The memory that it keeps alive and that is charged elsewhere.
    fn memory_of_messages(&self) -> usize;
}

pub(crate) struct Conditions<'a> {
    pub limits: &'a Limits,
    pub stats: &'a LoopStats,
    pub is_shutting_down: bool,
    /// The deadline had passed before this turn, and the socket is tried whatever poll has said.
    pub is_overdue: bool,
}

pub(crate) enum Next {
    /// Another turn is due at this time, unless something happens first.
    WaitUntil(Time),
    /// All has been sent, and the client may still be sending.
    Linger(Ending),
}
