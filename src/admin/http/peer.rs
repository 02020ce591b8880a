//! Where a request has come from.

use std::net::SocketAddr;

#[derive(Clone, Copy)]
pub enum Peer {
    Owner,
    Remote(Remote),
}

#[derive(Clone, Copy)]
pub struct Remote {
    pub address: SocketAddr,
    pub local_port: u16,
    pub tls: bool,
}
