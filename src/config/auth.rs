//! The section `[auth]`: the chain of back ends, its cache and the throttle, and the HTTP back end.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Value;
use url::Url;

use super::error::Error;
use super::ldap::Ldap;
use super::note::Note;
use super::values::{self, Secret};
use crate::auth::http::Method;
use crate::auth::oauth2::ResourceServer;
use crate::auth::{BackendKind, CacheLimits, CallLimits, Step, ThrottleLimits};
use crate::tls::Version;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [auth] section")]
pub struct Auth {
    #[serde(deserialize_with = "steps")]
    pub backends: Vec<Step>,
    /// In place of `backends`, for the HTTP API.
    #[serde(deserialize_with = "optional_steps")]
    pub api_backends: Option<Vec<Step>>,
    pub cache: Cache,
    pub throttle: Throttle,
    pub http: HttpBackend,
    pub ldap: Ldap,
    /// By id.
    pub oauth2: BTreeMap<String, ResourceServer>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [auth.cache] section")]
pub struct Cache {
    #[serde(deserialize_with = "values::timeout")]
    pub ttl: Duration,
    #[serde(deserialize_with = "cache_size")]
    pub size: NonZeroUsize,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [auth.throttle] section")]
pub struct Throttle {
    #[serde(deserialize_with = "burst")]
    pub burst: Option<usize>,
    #[serde(deserialize_with = "values::timeout")]
    pub interval: Duration,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [auth.http] section")]
pub struct HttpBackend {
    #[serde(deserialize_with = "method")]
    pub method: Method,
    pub user_url: Option<ServiceUrl>,
    pub vhost_url: Option<ServiceUrl>,
    pub resource_url: Option<ServiceUrl>,
    pub topic_url: Option<ServiceUrl>,
    #[serde(deserialize_with = "values::timeout")]
    pub timeout: Duration,
    #[serde(deserialize_with = "values::optional_path")]
    pub ca: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional_path")]
    pub certificate: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional_path")]
    pub key: Option<PathBuf>,
    pub key_password: Option<Secret>,
    pub verify: bool,
    #[serde(deserialize_with = "values::tls_version")]
    pub min_version: Version,
}

/// Neither `Debug` nor an error shows its query, which may hold a key.
#[derive(Clone, PartialEq)]
pub struct ServiceUrl(pub Url);

impl fmt::Debug for ServiceUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.0.origin().ascii_serialization(), self.0.path())
    }
}

impl<'de> Deserialize<'de> for ServiceUrl {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let url = Value::deserialize(from)?.as_str().and_then(|text| Url::parse(text.trim()).ok());
        match url.filter(|url| ["http", "https"].contains(&url.scheme())) {
            None => Err(D::Error::custom("expected a URL that starts with http:// or https://")),
            Some(url) if url.username().is_empty() && url.password().is_none() => Ok(Self(url)),
            Some(_) => Err(D::Error::custom("a login in the URL is not sent; use a client certificate or the query")),
        }
    }
}

fn method<'de, D: Deserializer<'de>>(from: D) -> Result<Method, D::Error> {
    values::one_of(from, &[("get", Method::Get), ("post", Method::Post)])
}

fn cache_size<'de, D: Deserializer<'de>>(from: D) -> Result<NonZeroUsize, D::Error> {
    let size = values::optional_count(from).ok().flatten().filter(|size| (16..=1_000_000).contains(size));
    size.and_then(NonZeroUsize::new).ok_or_else(|| D::Error::custom("expected a number from 16 to 1000000"))
}

fn burst<'de, D: Deserializer<'de>>(from: D) -> Result<Option<usize>, D::Error> {
    match values::optional_count(from)? {
        Some(10_001..) => Err(D::Error::custom("expected a number from 1 to 10000, or off")),
        burst => Ok(burst),
    }
}

/// Each is a name, or a table. A variable holds names between commas.
fn steps<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Step>, D::Error> {
    let items = match Value::deserialize(from)? {
        Value::Array(items) => items,
        Value::String(text) => text.split(',').map(|name| name.trim().into()).collect(),
        _ => return Err(D::Error::custom("expected a list of back ends")),
    };
    if items.is_empty() {
        return Err(D::Error::custom("no client could log in"));
    }
    items.into_iter().map(step).collect::<Result<_, _>>().map_err(|error| D::Error::custom(error.message()))
}

fn optional_steps<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<Step>>, D::Error> {
    steps(from).map(Some)
}

fn step(written: Value) -> Result<Step, toml::de::Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Pair {
        authn: Value,
        authz: Option<Value>,
        #[serde(default)]
        cached: bool,
    }
    let kind = |name: Value| values::one_of(name, &BackendKind::ALL.map(|kind| (kind.name(), kind)));
    if !written.is_table() {
        return kind(written).map(Step::of);
    }
    let Pair { authn, authz, cached } = written.try_into()?;
    let authn = kind(authn)?;
    Ok(Step { authn, authz: authz.map_or(Ok(authn), kind)?, cached })
}

impl Auth {
    pub fn api_backends(&self) -> &[Step] {
        self.api_backends.as_deref().unwrap_or(&self.backends)
    }

    /// The back ends that a step names.
    pub fn in_use(&self) -> BTreeSet<BackendKind> {
        self.backends.iter().chain(self.api_backends()).flat_map(|step| [step.authn, step.authz]).collect()
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        self.ldap.check()?;
        let HttpBackend { certificate, key, key_password, .. } = &self.http;
        let (certificate, key) = (("certificate", certificate.is_some()), ("key", key.is_some()));
        let needs = [(certificate, key), (key, certificate), (("key_password", key_password.is_some()), key)];
        if let Some(((key, _), (needed, _))) = needs.into_iter().find(|&((_, set), (_, present))| set && !present) {
            return Err(Error::Incomplete { key: format!("auth.http.{key}"), needed: format!("auth.http.{needed}") });
        }
        Ok(())
    }

    /// For each back end that has a section in `written`, but no place in the chain.
    pub(super) fn unused(&self, written: Option<&Value>) -> impl Iterator<Item = Note> {
        let used = self.in_use();
        let is_unused =
            move |kind: &BackendKind| !used.contains(kind) && written.is_some_and(|all| all.get(kind.name()).is_some());
        let warn = |kind| Note::warning(format!("the back end {kind} has settings, but is not among auth.backends"));
        BackendKind::ALL.into_iter().filter(is_unused).map(warn)
    }

    /// For the paths that no variable can set.
    pub(super) fn start_paths_at(&mut self, folder: &Path) {
        let files = self.oauth2.values_mut().flat_map(|server| server.key_files.values_mut().chain(&mut server.ca));
        files.for_each(|file| *file = folder.join(&*file));
    }

    pub(super) fn paths(&mut self) -> Vec<&mut Option<PathBuf>> {
        let http = [&mut self.http.ca, &mut self.http.certificate, &mut self.http.key];
        http.into_iter().chain(self.ldap.paths()).collect()
    }
}

impl Default for Auth {
    fn default() -> Self {
        let (CacheLimits { ttl, size }, ThrottleLimits { burst, interval }) =
            (CacheLimits::default(), ThrottleLimits::default());
        Self {
            backends: vec![Step::of(BackendKind::Internal)],
            api_backends: None,
            cache: Cache { ttl, size },
            throttle: Throttle { burst, interval },
            http: HttpBackend::default(),
            ldap: Ldap::default(),
            oauth2: BTreeMap::new(),
        }
    }
}

impl Default for Cache {
    fn default() -> Self {
        Auth::default().cache
    }
}

impl Default for Throttle {
    fn default() -> Self {
        Auth::default().throttle
    }
}

impl Default for HttpBackend {
    fn default() -> Self {
        Self {
            method: Method::Post,
            user_url: None,
            vhost_url: None,
            resource_url: None,
            topic_url: None,
            timeout: CallLimits::default().timeout,
            ca: None,
            certificate: None,
            key: None,
            key_password: None,
            verify: true,
            min_version: Version::default(),
        }
    }
}
