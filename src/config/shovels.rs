//! A shovel in the config.

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

use crate::ops::shovel::Settings;

/// With the keys of a shovel's parameter. `Debug` does not show it, since its URIs hold passwords.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct StaticShovel(pub Value);

impl TryFrom<Value> for StaticShovel {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        Settings::read(&value).map(|_| Self(value))
    }
}

impl fmt::Debug for StaticShovel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("StaticShovel").finish_non_exhaustive()
    }
}
