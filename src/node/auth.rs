//! Builds the chain of login back ends from the settings.

use std::sync::Arc;

use anyhow::Context;

use crate::admin::LoginMethods;
use crate::auth::http::{HttpBackend, Service};
use crate::auth::ldap::{Ldap, Transport};
use crate::auth::oauth2::{Oauth2, OpenIdClient};
use crate::auth::{Backend, BackendKind, CacheLimits, Chain, LoginThrottle, ThrottleLimits};
use crate::config::{Config, Secret, ServiceUrl};
use crate::endpoint::Fetcher;
use crate::tls::{Check, Dialing};

/// It reads files, but uses no network.
pub fn chain(config: &Config) -> anyhow::Result<Chain> {
    let (auth, mut backends) = (&config.auth, Vec::new());
    for kind in auth.in_use() {
        let built = backend(kind, config).with_context(|| format!("cannot set up the back end {kind}"))?;
        backends.extend(built.map(|backend| (kind, backend)));
    }
    let limits = CacheLimits { ttl: auth.cache.ttl, size: auth.cache.size };
    Ok(Chain::new(auth.backends.clone(), auth.api_backends().into(), backends, limits))
}

pub fn throttle(Config { auth, .. }: &Config) -> LoginThrottle {
    LoginThrottle::new(ThrottleLimits { burst: auth.throttle.burst, interval: auth.throttle.interval })
}

/// The console offers no provider whose tokens the API would not take.
pub fn login_methods(Config { auth, http, .. }: &Config) -> anyhow::Result<LoginMethods> {
    let takes_tokens = auth.api_backends().iter().any(|step| step.authn == BackendKind::Oauth2);
    let mut openid = Vec::new();
    for (id, server) in auth.oauth2.iter().filter(|_| takes_tokens) {
        openid.extend(OpenIdClient::new(id, server).map_err(anyhow::Error::msg)?.map(Arc::new));
    }
    Ok(LoginMethods { basic: http.basic_auth, password_form: http.password_form, openid })
}

/// The internal one is part of the chain.
fn backend(kind: BackendKind, config: &Config) -> anyhow::Result<Option<Arc<dyn Backend>>> {
    Ok(Some(match kind {
        BackendKind::Internal => return Ok(None),
        BackendKind::Oauth2 => Arc::new(Oauth2::new(&config.auth.oauth2).map_err(anyhow::Error::msg)?),
        BackendKind::Http => Arc::new(http(config)?),
        BackendKind::Ldap => Arc::new(ldap(config)?),
    }))
}

fn http(config: &Config) -> anyhow::Result<HttpBackend> {
    let http = &config.auth.http;
    let url = |given: &Option<ServiceUrl>, key: &str| {
        given.clone().map(|url| url.0).with_context(|| format!("auth.http.{key} must be set"))
    };
    let (user_url, vhost_url) = (url(&http.user_url, "user_url")?, url(&http.vhost_url, "vhost_url")?);
    let (resource_url, topic_url) = (url(&http.resource_url, "resource_url")?, url(&http.topic_url, "topic_url")?);
    let is_secure = [&user_url, &vhost_url, &resource_url, &topic_url].iter().any(|url| url.scheme() == "https");
    let dialing = Dialing {
        authorities: http.ca.as_deref(),
        identity: http.certificate.as_deref().zip(http.key.as_deref()).map(Into::into),
        key_password: http.key_password.as_ref().map(Secret::reveal),
        min_version: http.min_version,
        check: if http.verify { Check::Everything } else { Check::Nothing },
    };
    let fetcher = Fetcher::new(is_secure.then(|| dialing.connector()).transpose()?);
    let (method, timeout) = (http.method, http.timeout);
    Ok(HttpBackend(Arc::new(Service { fetcher, method, user_url, vhost_url, resource_url, topic_url, timeout })))
}

fn ldap(config: &Config) -> anyhow::Result<Ldap> {
    let ldap = &config.auth.ldap;
    let connector = ldap.dialing().map(|dialing| dialing.connector()).transpose()?;
    let transport = Transport { connector, starttls: ldap.starttls, server_name: ldap.server_name.clone() };
    Ldap::new(ldap.servers.clone(), transport, ldap.pooling(), ldap.settings())
}
