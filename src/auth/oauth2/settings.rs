//! The settings of one resource server, `[auth.oauth2.ID]`. `docs/oauth2.md` explains each.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::{Host, Url};

use super::key::Algorithm;
use crate::endpoint::Fetcher;
use crate::secret::Secret;
use crate::tls::{Check, Dialing};

pub const DISCOVERY_PATH: &str = ".well-known/openid-configuration";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section such as [auth.oauth2.rabbitmq]")]
pub struct ResourceServer {
    pub issuer: Option<String>,
    pub accepted_issuers: Vec<String>,
    pub discovery_uri: Option<Address>,
    pub jwks_uri: Option<Address>,
    #[serde(deserialize_with = "duration")]
    pub key_refresh: Duration,
    pub ca: Option<PathBuf>,
    pub verify_certificate: bool,
    /// These two are by the key's id.
    pub key_files: BTreeMap<String, PathBuf>,
    pub keys: BTreeMap<String, Secret>,
    pub default_key: Option<String>,
    /// `None` is any that fits the key.
    pub algorithms: Option<Vec<Algorithm>>,
    pub verify_aud: bool,
    pub require_exp: bool,
    pub preferred_username_claims: Vec<String>,
    pub scope_prefix: Option<String>,
    pub additional_scopes_keys: Vec<String>,
    pub scope_aliases: BTreeMap<String, Vec<String>>,
    pub resource_server_type: Option<String>,
    pub console: Option<Console>,
}

/// How the console gets tokens for a resource server.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section such as [auth.oauth2.rabbitmq.console]")]
pub struct Console {
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub label: Option<String>,
    pub scopes: String,
    /// In place of the resource server's.
    pub discovery_uri: Option<Address>,
    /// These three are in place of what discovery finds.
    pub authorization_endpoint: Option<Address>,
    pub token_endpoint: Option<Address>,
    pub end_session_endpoint: Option<Address>,
    pub authorization_params: BTreeMap<String, String>,
    pub token_params: BTreeMap<String, String>,
}

impl ResourceServer {
    /// `None` if the issuer is only a name to compare.
    pub(super) fn discovery(&self) -> Option<Address> {
        self.discovery_uri.clone().or_else(|| Address::below(self.issuer.as_ref()?, DISCOVERY_PATH).ok())
    }

    /// Finds what would refuse every login. It reads no file.
    pub(super) fn check(&self) -> Result<(), String> {
        let is_downloading = self.jwks_uri.is_some() || self.discovery().is_some();
        let has_key = |id| self.keys.contains_key(id) || self.key_files.contains_key(id);
        if !is_downloading && self.keys.is_empty() && self.key_files.is_empty() {
            return Err("it needs an https issuer, a jwks_uri or keys".into());
        } else if !is_downloading && self.default_key.as_ref().is_some_and(|id| !has_key(id)) {
            return Err("default_key names none of its keys".into());
        } else if self.algorithms.as_ref().is_some_and(Vec::is_empty) {
            return Err("algorithms is empty".into());
        } else if self.keys.keys().any(|id| self.key_files.contains_key(id)) {
            return Err("keys and key_files have an id in common".into());
        }
        match &self.console {
            Some(console) if console.client_id.is_empty() => Err("the console needs a client_id".into()),
            Some(console) if console.discovery_uri.is_none() && self.discovery().is_none() => {
                Err("the console needs an https issuer or a discovery_uri".into())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn fetcher(&self) -> Result<Fetcher, String> {
        let check = if self.verify_certificate { Check::Everything } else { Check::Nothing };
        let dialing = Dialing { authorities: self.ca.as_deref(), check, ..Dialing::default() };
        Ok(Fetcher::new(Some(dialing.connector().map_err(|error| error.to_string())?)))
    }
}

impl Default for ResourceServer {
    fn default() -> Self {
        Self {
            issuer: None,
            accepted_issuers: Vec::new(),
            discovery_uri: None,
            jwks_uri: None,
            key_refresh: Duration::from_secs(60),
            ca: None,
            verify_certificate: true,
            key_files: BTreeMap::new(),
            keys: BTreeMap::new(),
            default_key: None,
            algorithms: None,
            verify_aud: true,
            require_exp: false,
            preferred_username_claims: Vec::new(),
            scope_prefix: None,
            additional_scopes_keys: Vec::new(),
            scope_aliases: BTreeMap::new(),
            resource_server_type: None,
            console: None,
        }
    }
}

impl Default for Console {
    fn default() -> Self {
        Self {
            client_id: String::new(),
            client_secret: None,
            label: None,
            scopes: "openid profile".into(),
            discovery_uri: None,
            authorization_endpoint: None,
            token_endpoint: None,
            end_session_endpoint: None,
            authorization_params: BTreeMap::new(),
            token_params: BTreeMap::new(),
        }
    }
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let parsed = humantime::parse_duration(&String::deserialize(from)?);
    parsed.map_err(|error| D::Error::custom(format_args!("expected a duration such as \"1m\": {error}")))
}

/// A provider's URL that nobody on the network can answer in its place.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub Url);

impl Address {
    pub fn below(base: &str, path: &str) -> Result<Self, &'static str> {
        let Self(mut url) = base.to_owned().try_into()?;
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), path.trim_start_matches('/')));
        Ok(Self(url))
    }
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&text).map_err(|_| "expected an https URL")?;
        let is_loopback = match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            None => false,
        };
        match url.scheme() {
            _ if !url.username().is_empty() || url.password().is_some() => Err("expected a URL without a login"),
            "https" => Ok(Self(url)),
            "http" if is_loopback => Ok(Self(url)),
            _ => Err("expected an https URL; http will do only on loopback"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}
