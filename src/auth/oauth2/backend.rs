//! Checks a token, and makes an account of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt, try_join_all};

use super::claims;
use super::download::TIMEOUT;
use super::key_store::KeyStore;
use super::scopes::Scopes;
use super::settings::ResourceServer;
use super::token::{Claims, Token};
use crate::auth::backend::{Account, Backend, CallLimits, Credentials, Proof, Refusal};

const MAX_NAME: usize = 255;

pub struct Oauth2(Vec<Server>);

struct Server {
    /// The audience of its tokens.
    id: String,
    settings: ResourceServer,
    keys: KeyStore,
}

impl Oauth2 {
    /// It reads the files that the settings name, and asks no provider yet.
    pub fn new(servers: &BTreeMap<String, ResourceServer>) -> Result<Self, String> {
        if servers.is_empty() {
            return Err("there is no resource server".into());
        }
        let each = servers.iter().map(|(id, settings)| {
            let keys = settings.check().and_then(|()| KeyStore::new(settings));
            let keys = keys.map_err(|reason| format!("resource server '{id}': {reason}"))?;
            Ok(Server { id: id.clone(), settings: settings.clone(), keys })
        });
        each.collect::<Result<_, _>>().map(Self)
    }

    async fn account(&self, proof: Proof<'_>) -> Result<Account, Refusal> {
        let Proof::Password(text) = proof else { return Err(denied("there is no token")) };
        let token = Token::parse(text).map_err(denied)?;
        let Server { id, settings, keys } = self.server_for(&token.claims).map_err(denied)?;

        // What needs no key comes first, so that it causes no download.
        let algorithm = token.algorithm().map_err(denied)?;
        if settings.algorithms.as_ref().is_some_and(|allowed| !allowed.contains(&algorithm)) {
            return Err(denied("the token's algorithm is not among those allowed"));
        }
        let found = keys.find(token.key_id().map_err(denied)?.or(settings.default_key.as_deref())).await?;
        token.verify(&found.keys).map_err(denied)?;

        let claims = &token.claims;
        check_issuer(claims, settings, found.issuer.as_deref()).map_err(denied)?;
        let expires = claims.check_times(SystemTime::now()).map_err(denied)?;
        if expires.is_none() && settings.require_exp {
            return Err(denied("the token has no 'exp'"));
        }
        let scopes = Scopes::new(claims::scopes(claims, id, settings).map_err(denied)?, claims);
        let name = user_name(claims, settings).map_err(denied)?;
        Ok(Account { name, tags: scopes.tags.clone(), expires, rights: Arc::new(scopes) })
    }

    /// The one that the audience names, or else the one that takes any audience.
    fn server_for(&self, claims: &Claims) -> Result<&Server, String> {
        let audience = claims.words("aud")?;
        let mut fitting = Vec::from_iter(self.0.iter().filter(|server| audience.contains(&server.id.as_str())));
        if fitting.is_empty() {
            fitting.extend(self.0.iter().filter(|server| !server.settings.verify_aud));
        }
        match fitting[..] {
            [server] => Ok(server),
            [] => Err(format!("the token's audience '{:.200}' names no resource server", audience.join(" "))),
            _ => Err("the token's audience fits several resource servers".into()),
        }
    }
}

fn denied(reason: impl Into<String>) -> Refusal {
    Refusal::Denied(reason.into())
}

/// With no issuer in the settings or from discovery, the key alone says whose the token is.
fn check_issuer(claims: &Claims, settings: &ResourceServer, discovered: Option<&str>) -> Result<(), String> {
    let given = settings.issuer.iter().chain(&settings.accepted_issuers).map(String::as_str);
    let accepted = Vec::from_iter(given.chain(discovered));
    let Some(expected) = accepted.first() else { return Ok(()) };
    let issuer = claims.text("iss").ok_or("the token names no issuer")?;
    if accepted.iter().any(|one| canonical(one) == canonical(issuer)) {
        return Ok(());
    }
    Err(format!("the token's issuer '{issuer:.200}' is not '{expected}', nor among accepted_issuers"))
}

/// Settings often leave out a last slash. And Entra has two names for a tenant, by the version of its tokens.
fn canonical(issuer: &str) -> String {
    let issuer = issuer.trim_end_matches('/');
    match issuer.strip_prefix("https://sts.windows.net/") {
        Some(tenant) => format!("https://login.microsoftonline.com/{tenant}/v2.0"),
        None => issuer.into(),
    }
}

fn user_name(claims: &Claims, settings: &ResourceServer) -> Result<String, String> {
    let preferred = settings.preferred_username_claims.iter().map(String::as_str).chain(["sub", "client_id"]);
    match preferred.filter_map(|claim| claims.text(claim)).find(|name| !name.is_empty()) {
        Some(name) if name.len() > MAX_NAME => Err(format!("the token's user name is longer than {MAX_NAME} bytes")),
        name => Ok(name.unwrap_or("unknown").into()),
    }
}

impl Backend for Oauth2 {
    fn authenticate<'a>(&'a self, credentials: Credentials<'a>) -> BoxFuture<'a, Result<Account, Refusal>> {
        self.account(credentials.proof).boxed()
    }

    fn authorize<'a>(&'a self, credentials: Credentials<'a>) -> BoxFuture<'a, Result<Account, Refusal>> {
        self.account(credentials.proof).boxed()
    }

    fn probe(&self) -> BoxFuture<'_, Result<(), String>> {
        try_join_all(self.0.iter().map(|server| server.keys.probe())).map_ok(drop).boxed()
    }

    /// Discovery and the keys are two requests. Logins that wait share them, and must hold up none whose key is known.
    fn limits(&self) -> CallLimits {
        CallLimits { timeout: TIMEOUT.mul_f32(2.25), concurrency: 1 << 20 }
    }
}
