//! A response of 101, after which its connection speaks another protocol.

use std::any::Any;

/// Marks a request that asks for another protocol, and is alone on its connection.
pub(crate) struct MayUpgrade;

/// What takes the connection over, if the response is still 101 when it is written. Only the
/// transport knows what that is.
pub(crate) struct Upgrade(pub Box<dyn Any>);

#[cfg(feature = "websocket")]
impl super::Response {
    pub(crate) fn may_upgrade(&self) -> bool {
        self.exchange.holds::<MayUpgrade>()
    }

    pub(crate) fn upgrade<'a>(
        self,
        fields: impl IntoIterator<Item = (&'a str, &'a str)>,
        upgrade: Upgrade,
    ) {
        let response = self.change(|reply| {
            reply.status = 101;
            fields.into_iter().try_for_each(|(name, value)| reply.set_header(name, value))
        });
        if response.is_open() {
            response.exchange.hold(upgrade);
            // This lets an error of the handler still take the place of the 101.
            response.exchange.extras().failure.is_live_stream = true;
            response.end();
        }
    }
}
