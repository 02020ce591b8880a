//! A setting that must not be shown.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error};
use toml::Value;

/// A password. Neither `Debug` nor an error shows it.
#[derive(Clone, PartialEq)]
pub struct Secret(pub(crate) String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Secret").finish_non_exhaustive()
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from) {
            Ok(Value::String(text)) if text.is_empty() => Err(D::Error::custom("must not be empty")),
            Ok(Value::String(text)) => Ok(Self(text)),
            _ => Err(D::Error::custom("expected a string in quotes")),
        }
    }
}
