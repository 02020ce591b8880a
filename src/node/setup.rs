//! How the process was started, which a reload goes back to.

use crate::config::{Config, Flags, Keys};
use crate::logging::Log;
use crate::tls::{self, Certificates};

pub struct Setup {
    pub flags: Flags,
    pub keys: Keys,
    pub log: Log,
}

pub fn certificates(config: &Config) -> Result<Option<Certificates>, tls::Error> {
    Certificates::load(config.tls.files(), config.https.files())
}
