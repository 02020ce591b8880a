//! A login by password, for the protocols that a page in a browser can speak.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::Via;
use crate::broker::Broker;

/// Slows down guessing.
const PENALTY: Duration = Duration::from_millis(250);
/// A stranger must not fill the log with a name that no user has.
const LOGGED_NAME: usize = 255;

/// Returns whether the client is that user. If not, the log says why.
pub async fn log_in(broker: &Broker, (peer, via): (SocketAddr, Via), user: &str, password: &[u8]) -> bool {
    // A proxy, or any site's page, can dial loopback. Its address then says nothing of who is acting.
    let address = if matches!(via, Via::OtherSite | Via::Proxy) { Ipv4Addr::UNSPECIFIED.into() } else { peer.ip() };
    let Err(reason) = broker.authenticate(user, password, Some(address)) else { return true };
    tracing::warn!(%peer, ?via, user = &user[..user.floor_char_boundary(LOGGED_NAME)], reason, "a login failed");
    tokio::time::sleep(PENALTY).await;
    false
}
