//! A connection that has left HTTP for another protocol.

use super::Service;
use crate::message::{Switched, Turn};
use crate::metrics::Ending;
use crate::time::Time;
use rondel_reactor::plumbing::Socket;

impl Switched {
    /// Does a turn's work, and gives the next deadline.
    #[inline(never)]
    pub(super) fn serve(
        &mut self,
        socket: &mut Socket,
        is_overdue: bool,
        service: &Service,
    ) -> Result<Time, Ending> {
        let mut turn = Turn {
            socket,
            limits: &service.limits,
            stats: &service.stats,
            is_shutting_down: service.is_closing(),
            is_overdue,
            has_progressed: false,
        };
        let deadline = self.protocol.serve(&mut turn)?;
        service.charge(&mut self.account, self.protocol.buffered_bytes(), turn.has_progressed);
        service.sweep_by(deadline);
        Ok(deadline)
    }
}
