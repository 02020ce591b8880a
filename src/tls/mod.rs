//! TLS, for listeners and for the connections that leveret opens: own certificates, the check of a peer's, and what is
//! then known of a client.

mod acceptor;
mod clients;
mod crypto;
mod dial;
mod encrypted_key;
mod explain;
mod files;
mod identity;
mod peer;
mod trusted;

pub use acceptor::{Acceptor, Audience, Certificates, Files};
pub use clients::{ClientTrust, RevocationCheck};
pub use crypto::{Version, cipher_suites};
pub use dial::{Check, Dialing, connect, connector};
pub use files::Error;
pub use peer::{AlternativeName, CertificateName, Encryption, PeerCertificate};
