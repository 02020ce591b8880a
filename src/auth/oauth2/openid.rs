//! OpenID Connect's authorization code flow with PKCE, which the node carries out for the console.
//!
//! Tokens and the client's secret never reach the browser. Until a login has succeeded, the node keeps nothing of it.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use hyper::header;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use url::{Url, form_urlencoded};

use super::download::{Cached, Metadata, TIMEOUT, discovered, get_json, timed_out};
use super::settings::{Address, Console, ResourceServer};
use super::token::{Token, words};
use crate::auth::backend::Refusal::{self, Denied, Unavailable};
use crate::endpoint::Fetcher;
use crate::secret::Secret;

/// RabbitMQ's, so that a client that is registered for it needs no change.
pub const CALLBACK_PATH: &str = "js/oidc-oauth/login-callback.html";
const ENTRA_DOMAINS: [&str; 4] = [".microsoftonline.com", ".microsoftonline.us", ".ciamlogin.com", ".b2clogin.com"];

pub struct OpenIdClient {
    pub resource_server: String,
    pub settings: Console,
    pub issuer: Option<String>,
    pub discovery: Address,
    fetcher: Fetcher,
    metadata: Cached<Metadata>,
}

/// What the browser keeps while the user is at the provider.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub resource_server: String,
    /// The console's URL as the browser has it. The provider refuses one that is not registered.
    pub console: String,
    verifier: String,
}

/// What the provider sends the browser back with.
#[derive(Deserialize)]
pub struct Callback {
    state: Option<String>,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

#[derive(Deserialize)]
pub struct Tokens {
    pub access_token: String,
    pub refresh_token: Option<String>,
    id_token: Option<String>,
}

impl Tokens {
    /// Of the access token, and unverified: it only tells when to refresh.
    pub fn expires(&self) -> Option<SystemTime> {
        Token::parse(self.access_token.as_bytes()).ok()?.claims.time("exp").ok()?
    }
}

impl Attempt {
    pub fn new(resource_server: String, console: String) -> Result<Self, getrandom::Error> {
        let mut random = [0; 32];
        getrandom::fill(&mut random)?;
        Ok(Self { resource_server, console, verifier: BASE64_URL_SAFE_NO_PAD.encode(random) })
    }

    /// The state and the nonce follow from the verifier, so a stolen code fits no attempt that its thief can make up.
    fn derive(&self, purpose: &str) -> String {
        hash(&format!("{purpose} {} {}", self.verifier, self.resource_server))
    }

    fn redirect_uri(&self) -> String {
        format!("{}{CALLBACK_PATH}", self.console)
    }
}

fn hash(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}

impl OpenIdClient {
    /// `None` if the console has no client for this resource server.
    pub fn new(id: &str, server: &ResourceServer) -> Result<Option<Self>, String> {
        let Some(settings) = server.console.clone() else { return Ok(None) };
        let discovery = settings.discovery_uri.clone().or_else(|| server.discovery()).ok_or("there is no issuer")?;
        let fetcher = server.fetcher()?;
        let source = (fetcher.clone(), discovery.clone());
        let metadata = Cached::new(server.key_refresh, move || {
            let (fetcher, address) = source.clone();
            async move { get_json(&fetcher, &address).await }
        });
        Ok(Some(Self {
            resource_server: id.into(),
            settings,
            issuer: server.issuer.clone(),
            discovery,
            fetcher,
            metadata,
        }))
    }

    /// Where the browser goes to log in.
    pub async fn authorization_url(&self, attempt: &Attempt) -> Result<Url, Refusal> {
        let metadata = self.metadata.get(|_| true).await.map_err(Unavailable)?;
        let given = &self.settings.authorization_endpoint;
        let Address(mut url) = endpoint("authorization_endpoint", given, &metadata.authorization_endpoint)?;
        let own = [
            ("response_type", "code".into()),
            ("client_id", self.settings.client_id.clone()),
            ("redirect_uri", attempt.redirect_uri()),
            ("scope", self.settings.scopes.clone()),
            ("state", attempt.derive("state")),
            ("nonce", attempt.derive("nonce")),
            ("code_challenge", hash(&attempt.verifier)),
            ("code_challenge_method", "S256".into()),
        ];
        url.query_pairs_mut().extend_pairs(own).extend_pairs(&self.settings.authorization_params);
        Ok(url)
    }

    /// Exchanges the code for tokens. The access token is still to be checked, as any client's is.
    pub async fn redeem(&self, attempt: &Attempt, callback: Callback) -> Result<Tokens, Refusal> {
        if callback.state != Some(attempt.derive("state")) {
            return Err(Denied("the provider's answer is not for the login that this tab began".into()));
        }
        let metadata = self.metadata.get(|_| true).await.map_err(Unavailable)?;
        // RFC 9207: one provider must not pass for another.
        if callback.iss.map_or(metadata.authorization_response_iss_parameter_supported, |iss| iss != metadata.issuer) {
            return Err(Denied("the answer is not from the provider that was asked".into()));
        }
        let Some(code) = &callback.code else {
            return Err(refused(callback.error.as_deref(), callback.error_description.as_deref()));
        };
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &attempt.verifier),
            ("redirect_uri", &attempt.redirect_uri()),
        ];
        let tokens = self.request_tokens(&attempt.console, &grant).await?;
        if words(&self.settings.scopes).any(|scope| scope == "openid") {
            let id_token = tokens.id_token.as_ref().ok_or_else(|| Denied("the provider sent no ID token".into()))?;
            self.check_id_token(id_token, &metadata.issuer, &attempt.derive("nonce")).map_err(Denied)?;
        }
        Ok(tokens)
    }

    /// It has come straight from the provider, so TLS stands in for its signature (OpenID Connect Core, 3.1.3.7).
    fn check_id_token(&self, id_token: &str, issuer: &str, nonce: &str) -> Result<(), String> {
        let claims = Token::parse(id_token.as_bytes()).map_err(|reason| format!("the ID token: {reason}"))?.claims;
        let client = self.settings.client_id.as_str();
        let checks = [
            ("iss", claims.text("iss") == Some(issuer)),
            ("aud", claims.words("aud")?.contains(&client)),
            ("azp", claims.text("azp").is_none_or(|party| party == client)),
            ("nonce", claims.text("nonce") == Some(nonce)),
            ("exp", claims.check_times(SystemTime::now())?.is_some()),
        ];
        let wrong = checks.into_iter().find(|&(_, holds)| !holds);
        wrong.map_or(Ok(()), |(claim, _)| Err(format!("the ID token's '{claim}' is wrong")))
    }

    pub async fn refresh(&self, console: &str, refresh_token: &str) -> Result<Tokens, Refusal> {
        let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        let mut tokens = self.request_tokens(console, &grant).await?;
        tokens.refresh_token.get_or_insert_with(|| refresh_token.into());
        Ok(tokens)
    }

    /// Revokes the refresh token, and tells where the browser goes to end its session at the provider, if it can.
    pub async fn log_out(&self, console: &str, refresh_token: Option<&str>) -> Option<Url> {
        let metadata = self.metadata.get(|_| true).await.ok()?;
        if let (Some(token), Ok(address)) =
            (refresh_token, discovered("revocation_endpoint", &metadata.revocation_endpoint))
        {
            // The token was only ever on this node, so a failure leaves nobody with it.
            let fields = [("token", token), ("token_type_hint", "refresh_token")];
            _ = self.post(&metadata, &address, console, &fields).await;
        }
        let given = &self.settings.end_session_endpoint;
        let Address(mut url) = endpoint("end_session_endpoint", given, &metadata.end_session_endpoint).ok()?;
        // The client's id takes the place of the ID token, which would stay in the browser's history.
        url.query_pairs_mut()
            .append_pair("client_id", &self.settings.client_id)
            .append_pair("post_logout_redirect_uri", console);
        Some(url)
    }

    async fn request_tokens(&self, console: &str, grant: &[(&str, &str)]) -> Result<Tokens, Refusal> {
        let metadata = self.metadata.get(|_| true).await.map_err(Unavailable)?;
        let address = endpoint("token_endpoint", &self.settings.token_endpoint, &metadata.token_endpoint)?;
        let more = self.settings.token_params.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let fields = Vec::from_iter(grant.iter().copied().chain(more));
        // The parser's message could quote a token.
        Tokens::deserialize(self.post(&metadata, &address, console, &fields).await?)
            .map_err(|_| Unavailable(format!("{address} sent no access token")))
    }

    async fn post(
        &self,
        metadata: &Metadata,
        address: &Address,
        console: &str,
        fields: &[(&str, &str)],
    ) -> Result<Value, Refusal> {
        let (id, secret) = (self.settings.client_id.as_str(), self.settings.client_secret.as_ref().map(Secret::reveal));
        let (mut fields, mut headers) = ([fields, &[("client_id", id)]].concat(), Vec::new());
        match secret {
            Some(secret) if metadata.needs_basic_auth() => {
                headers.push((header::AUTHORIZATION, basic_auth(id, secret)))
            }
            Some(secret) => fields.push(("client_secret", secret)),
            None => {}
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        // Entra serves a single-page application, which has no secret, only if the request has an origin.
        let is_entra = address.0.domain().is_some_and(|host| ENTRA_DOMAINS.iter().any(|domain| host.ends_with(domain)));
        let origin = Url::parse(console).ok().filter(|_| is_entra && secret.is_none());
        headers.extend(origin.map(|url| (header::ORIGIN, url.origin().ascii_serialization())));
        let reply = timeout(TIMEOUT, self.fetcher.post_form_with(&headers, &address.0, form)).await;
        let unavailable = |reason| Unavailable(format!("cannot ask {address}: {reason}"));
        let (status, body) = reply.unwrap_or_else(|_| Err(timed_out())).map_err(unavailable)?;
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        match status.as_u16() {
            200..300 => Ok(json),
            400 | 401 | 403 => Err(refused(json["error"].as_str(), json["error_description"].as_str())),
            _ => Err(unavailable(format!("it answered {status}"))),
        }
    }
}

/// Unlike a user's, a client's id and secret are encoded as in a form first (RFC 6749, 2.3.1).
fn basic_auth(id: &str, secret: &str) -> String {
    let parts = [id, secret].map(|text| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())));
    format!("Basic {}", BASE64_STANDARD.encode(parts.join(":")))
}

fn endpoint(name: &str, given: &Option<Address>, found: &Option<String>) -> Result<Address, Refusal> {
    given.clone().map_or_else(|| discovered(name, found).map_err(Unavailable), Ok)
}

fn refused(error: Option<&str>, description: Option<&str>) -> Refusal {
    let reason = description.or(error).unwrap_or("it gave no reason");
    Denied(format!("the provider refused: {reason:.300}"))
}
