//! The algorithms and the versions of the protocol.

use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{DEFAULT_VERSIONS, SupportedProtocolVersion};

/// What ring can sign with.
pub const USABLE_KEYS: &str = "RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Version {
    #[default]
    Tls12,
    Tls13,
}

impl Version {
    pub(super) fn and_newer(self) -> &'static [&'static SupportedProtocolVersion] {
        static NEWEST: [&SupportedProtocolVersion; 1] = [&TLS13];
        if self == Self::Tls13 { &NEWEST } else { DEFAULT_VERSIONS }
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// Those that a node accepts.
pub fn cipher_suites() -> Vec<&'static str> {
    provider().cipher_suites.iter().filter_map(|suite| suite.suite().as_str()).collect()
}
