//! Names for clients' sessions, and for what they declare.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

use crate::exception::{Exception, ReplyCode};

/// Never used twice while the process lives. Each process starts somewhere else, so it serves throughout a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId(pub u64);

impl SessionId {
    pub fn unique() -> Self {
        static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| (getrandom::u64().unwrap_or_default() >> 12).into());
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// A name that nobody can guess, such as `amq.gen-JzTY20BRgKO-HjmUJj0wLg`.
pub fn generated_name(prefix: &str) -> Result<String, Exception> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| ReplyCode::InternalError.because(error))?;
    Ok(format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(random)))
}
