//! A client's login.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::broker::Broker;

/// A failed login is answered only after this, which slows guessing and keeps a flood of it from other clients.
const PENALTY: Duration = Duration::from_millis(250);

pub struct Login<'a> {
    pub user: &'a str,
    pub proof: Proof<'a>,
    pub peer: SocketAddr,
    /// Whether the peer acts for somebody else, as a proxy, a web page or a shovel does. It never counts as local then.
    pub is_relayed: bool,
}

#[derive(Clone, Copy)]
pub enum Proof<'a> {
    Password(&'a [u8]),
    /// TLS has verified a client certificate with the user's name.
    Certificate,
}

impl Login<'_> {
    /// Returns whether the client is that user. If not, the log says why.
    pub async fn check(self, broker: &Broker) -> bool {
        let Self { user, proof, peer, is_relayed } = self;
        let address = Some(if is_relayed { Ipv4Addr::UNSPECIFIED.into() } else { peer.ip() });
        let checked = match proof {
            Proof::Password(password) => broker.authenticate(user, password, address),
            Proof::Certificate => broker.admit(user, address),
        };
        let Err(cause) = checked else { return true };
        // No user has a longer name, and a stranger must not fill the log.
        let reason = format!("login of user '{user:.255}' failed: {cause}");
        tracing::warn!(%peer, %reason, "refused a connection");
        tokio::time::sleep(PENALTY).await;
        false
    }
}
