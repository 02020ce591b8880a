//! Users, and their passwords in RabbitMQ's own form, so that either broker can import the other's.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sha2::Digest;
use subtle::ConstantTimeEq;

use crate::exception::{Exception, ReplyCode};

const SALT: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UserSpec {
    pub name: String,
    pub password: Password,
    pub tags: Vec<String>,
    pub max_connections: Option<u64>,
    pub max_channels: Option<u64>,
}

impl UserSpec {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hashing {
    #[default]
    #[serde(rename = "rabbit_password_hashing_sha256", alias = "SHA256", alias = "sha256")]
    Sha256,
    #[serde(rename = "rabbit_password_hashing_sha512", alias = "SHA512", alias = "sha512")]
    Sha512,
    #[serde(rename = "rabbit_password_hashing_md5", alias = "MD5", alias = "md5")]
    Md5,
}

impl Hashing {
    /// The salt, then the hash of the salt and the password.
    fn salted(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        let input = [salt, password].concat();
        match self {
            Self::Sha256 => [salt, &sha2::Sha256::digest(input)].concat(),
            Self::Sha512 => [salt, &sha2::Sha512::digest(input)].concat(),
            Self::Md5 => [salt, &md5::Md5::digest(input)].concat(),
        }
    }
}

/// The default admits no password at all.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Password {
    pub hashing: Hashing,
    /// In base64.
    pub hash: String,
}

impl Password {
    pub fn new(password: &str, hashing: Hashing) -> Result<Self, Exception> {
        let mut salt = [0; SALT];
        getrandom::fill(&mut salt).map_err(|error| ReplyCode::InternalError.because(error))?;
        Ok(Self { hashing, hash: BASE64_STANDARD.encode(hashing.salted(&salt, password.as_bytes())) })
    }

    /// Refuses a hash that no password could have.
    pub fn check(&self) -> Result<(), String> {
        let size = BASE64_STANDARD.decode(&self.hash).map_err(|_| "it is not base64")?.len();
        let expected = self.hashing.salted(&[0; SALT], &[]).len();
        if size == 0 || size == expected {
            Ok(())
        } else {
            Err(format!("it has {size} bytes, but {:?} gives {expected}", self.hashing))
        }
    }

    /// Takes the same time whatever is wrong. An empty password is never right.
    pub fn admits(&self, password: &[u8]) -> bool {
        let stored = BASE64_STANDARD.decode(&self.hash).unwrap_or_default();
        let offered = self.hashing.salted(stored.get(..SALT).unwrap_or(&[0; SALT]), password);
        bool::from(offered.ct_eq(&stored)) && !password.is_empty()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Password").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_from_rabbitmq_admits_its_password_alone() {
        let hash = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR".into();
        let password = Password { hashing: Hashing::Sha256, hash };
        assert!(password.admits(b"test12"));
        assert!(!password.admits(b"test13"));
        assert!(!Password::default().admits(b""));
    }
}
