//! Finds the key that a token names: in the settings, in a file, or in the provider's JWK set.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::download::{Cached, Metadata, discovered, get_json};
use super::key::Key;
use super::settings::{Address, ResourceServer};
use crate::auth::backend::Refusal;
use crate::endpoint::Fetcher;
use crate::flavor::read_text;

pub struct KeyStore {
    fixed: BTreeMap<String, Key>,
    files: BTreeMap<String, PathBuf>,
    published: Option<Cached<KeySet>>,
}

pub struct Found {
    /// A provider may give one id to several, such as an RSA key and an EC key (RFC 7517, 4.5).
    pub keys: Vec<Key>,
    /// What the provider calls itself, if the key was found by discovery.
    pub issuer: Option<String>,
}

#[derive(Clone)]
enum Source {
    Jwks(Address),
    Discovery(Address),
}

struct KeySet {
    /// By id. One that cannot be used stays, so that a token which names it is refused with the reason.
    keys: BTreeMap<Option<String>, Result<Vec<Key>, String>>,
    issuer: Option<String>,
}

impl KeyStore {
    /// Refuses a file that cannot be used now.
    pub fn new(server: &ResourceServer) -> Result<Self, String> {
        let warn_if_short = |id: &str, key: &Key| {
            if let Some(length) = key.wanted_length(server.algorithms.as_deref()) {
                tracing::warn!(
                    key = id,
                    "an OAuth 2 shared secret has fewer than {length} bytes, so whoever sees a token may guess it"
                );
            }
        };
        server.key_files.iter().try_for_each(|(id, file)| read(file, id).map(|key| warn_if_short(id, &key)))?;
        let fixed = server.keys.iter().map(|(id, text)| match Key::parse(text.reveal(), id) {
            Ok(key) => {
                warn_if_short(id, &key);
                Ok((id.clone(), key))
            }
            Err(reason) => Err(format!("the key '{id}' cannot be used: {reason}")),
        });
        let source = server.jwks_uri.clone().map(Source::Jwks).or_else(|| server.discovery().map(Source::Discovery));
        let cache = |source: Source| {
            let fetcher = server.fetcher()?;
            Ok::<_, String>(Cached::new(server.key_refresh, move || download(fetcher.clone(), source.clone())))
        };
        Ok(Self {
            fixed: fixed.collect::<Result<_, String>>()?,
            files: server.key_files.clone(),
            published: source.map(cache).transpose()?,
        })
    }

    /// Without an `id`, it is the provider's key that has none.
    pub async fn find(&self, id: Option<&str>) -> Result<Found, Refusal> {
        if let Some(key) = id.and_then(|id| self.fixed.get(id)) {
            return Ok(Found { keys: vec![key.clone()], issuer: None });
        } else if let Some((id, file)) = id.and_then(|id| self.files.get_key_value(id)) {
            let key = read_again(file, id).await.map_err(Refusal::Unavailable)?;
            return Ok(Found { keys: vec![key], issuer: None });
        }
        let unknown = || match id {
            Some(id) => Refusal::Denied(format!("there is no key '{id:.100}'")),
            None => Refusal::Denied("the token names no key, and there is no default_key".into()),
        };
        let id = id.map(String::from);
        let set = self.published.as_ref().ok_or_else(unknown)?.get(|set| set.keys.contains_key(&id)).await;
        let set = set.map_err(Refusal::Unavailable)?;
        match set.keys.get(&id).ok_or_else(unknown)? {
            Ok(keys) => Ok(Found { keys: keys.clone(), issuer: set.issuer.clone() }),
            Err(reason) => Err(Refusal::Denied(format!("the token's key cannot be used: {reason}"))),
        }
    }

    pub async fn probe(&self) -> Result<(), String> {
        for (id, file) in &self.files {
            read_again(file, id).await?;
        }
        match &self.published {
            Some(published) if !published.probe().await?.keys.values().any(Result::is_ok) => {
                Err("the provider publishes no key that can be used".into())
            }
            _ => Ok(()),
        }
    }
}

fn read(file: &Path, id: &str) -> Result<Key, String> {
    let text = read_text(file).map_err(|error| error.to_string())?;
    Key::parse(&text, id).map_err(|reason| format!("cannot use the key in {}: {reason}", file.display()))
}

/// A file is read at each use, so that a change or a removal holds at once.
async fn read_again(file: &Path, id: &str) -> Result<Key, String> {
    let (file, id) = (file.to_owned(), id.to_owned());
    tokio::task::spawn_blocking(move || read(&file, &id)).await.map_err(|error| error.to_string())?
}

async fn download(fetcher: Fetcher, source: Source) -> Result<KeySet, String> {
    #[derive(Deserialize)]
    struct Jwks {
        keys: Vec<Value>,
    }
    let (address, issuer) = match source {
        Source::Jwks(address) => (address, None),
        Source::Discovery(address) => {
            let metadata: Metadata = get_json(&fetcher, &address).await?;
            (discovered("jwks_uri", &metadata.jwks_uri)?, Some(metadata.issuer))
        }
    };
    let mut keys = BTreeMap::<_, Result<Vec<Key>, String>>::new();
    for jwk in get_json::<Jwks>(&fetcher, &address).await?.keys {
        let (id, key) = (jwk["kid"].as_str().map(String::from), Key::from_published(&jwk));
        match keys.get_mut(&id) {
            // One that cannot be used, such as a key for encryption, does not spoil the others of its id.
            Some(Ok(others)) => others.extend(key.ok()),
            _ => _ = keys.insert(id, key.map(|key| vec![key])),
        }
    }
    Ok(KeySet { keys, issuer })
}
