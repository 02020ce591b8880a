//! What a client's connection does, whatever protocol it speaks.

mod firehose;
mod registry;
mod session;

pub use registry::{
    ChannelRecord, ChannelReport, Client, Connection, Connections, Encryption, PeerCertificate, Presence, Totals,
};
pub use session::Session;
