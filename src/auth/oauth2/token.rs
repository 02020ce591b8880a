//! A JWT, taken apart. No error quotes the token.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::key::{Algorithm, Key};

const MAX_SIZE: usize = 64 << 10;
/// By how much the provider's clock may be ahead. A token is often used in the second in which it was made.
const CLOCK_SKEW: Duration = Duration::from_secs(5);
/// The end of the year 9999, in seconds. No clock overflows up to there.
const LAST_TIME: f64 = 253_402_300_799.0;

/// Nothing in it is to be believed before [`Token::verify`].
pub struct Token<'a> {
    header: Map<String, Value>,
    pub claims: Claims,
    signed: &'a str,
    signature: Vec<u8>,
}

pub struct Claims(pub Map<String, Value>);

impl<'a> Token<'a> {
    pub fn parse(text: &'a [u8]) -> Result<Self, &'static str> {
        if text.len() > MAX_SIZE {
            return Err("the token is larger than 64 KiB");
        }
        let bytes = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok();
        let object = |part: &str| serde_json::from_slice::<Map<String, Value>>(&bytes(part)?).ok();
        let parts = || {
            // One that was read from a file may end with a line break.
            let (signed, signature) = str::from_utf8(text).ok()?.trim().rsplit_once('.')?;
            let (header, claims) = signed.split_once('.')?;
            Some(Self {
                header: object(header)?,
                claims: Claims(object(claims)?),
                signed,
                signature: bytes(signature)?,
            })
        };
        parts().ok_or("it is no JWT")
    }

    pub fn algorithm(&self) -> Result<Algorithm, &'static str> {
        match self.header.get("alg").filter(|name| name.is_string()) {
            Some(name) if name == "none" => Err("the token is not signed"),
            name => {
                name.and_then(|name| Algorithm::deserialize(name).ok()).ok_or("the token's algorithm is not supported")
            }
        }
    }

    pub fn key_id(&self) -> Result<Option<&str>, &'static str> {
        self.header.get("kid").map(|id| id.as_str().ok_or("the token's 'kid' is not a string")).transpose()
    }

    /// One of the `keys` is enough. Keys and addresses of keys that the token itself offers are never used.
    pub fn verify(&self, keys: &[Key]) -> Result<(), &'static str> {
        if self.header.contains_key("crit") {
            return Err("the token depends on an extension of JWS");
        }
        let algorithm = self.algorithm()?;
        let outcomes = keys.iter().map(|key| key.verify(algorithm, self.signed.as_bytes(), &self.signature));
        outcomes.reduce(Result::or).unwrap_or(Err("there is no key"))
    }
}

impl Claims {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    /// The strings of a list, or the words of a string.
    pub fn words(&self, name: &str) -> Result<Vec<&str>, String> {
        match self.0.get(name) {
            None => Some(Vec::new()),
            Some(Value::String(text)) => Some(words(text).collect()),
            Some(Value::Array(items)) => Some(items.iter().filter_map(Value::as_str).collect()),
            Some(_) => None,
        }
        .ok_or_else(|| format!("the token's '{name}' is neither a string nor a list"))
    }

    /// Refuses a token that is not valid `now`, and tells when it expires.
    pub fn check_times(&self, now: SystemTime) -> Result<Option<SystemTime>, String> {
        let show = humantime::format_rfc3339_seconds;
        match (self.time("nbf")?, self.time("exp")?) {
            (_, Some(end)) if end <= now => Err(format!("the token expired at {}", show(end))),
            (Some(start), _) if start > now + CLOCK_SKEW => {
                Err(format!("the token is not valid before {}", show(start)))
            }
            (_, end) => Ok(end),
        }
    }

    pub fn time(&self, name: &str) -> Result<Option<SystemTime>, String> {
        let Some(value) = self.0.get(name) else { return Ok(None) };
        let seconds = value.as_f64().ok_or_else(|| format!("the token's '{name}' is not a number"))?;
        Ok(Some(UNIX_EPOCH + Duration::from_secs_f64(seconds.clamp(0.0, LAST_TIME))))
    }
}

/// Whether it is a JWT or the start of one, as a client with a short field for it sends.
pub fn is_token(text: &str) -> bool {
    let header = text.split_once('.').and_then(|(header, _)| BASE64_URL_SAFE_NO_PAD.decode(header).ok());
    header.is_some_and(|header| serde_json::from_slice::<Value>(&header).is_ok_and(|json| json["alg"].is_string()))
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(' ').filter(|word| !word.is_empty())
}
