//! What keeps another site from acting through a browser that has logged in.

use std::net::IpAddr;

use axum::http::header::{self, HeaderName};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;

use crate::admin::Error;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; font-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

pub async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Another site could add this header only after a CORS preflight, which no route grants.
pub fn is_console(headers: &HeaderMap) -> bool {
    text(headers, "x-requested-with") == Some("leveret")
}

/// Some clients send a password only when asked, and only for RabbitMQ's realm. The console has its own form, and wants
/// no dialog.
pub fn challenge(headers: &HeaderMap) -> Option<[(HeaderName, &'static str); 1]> {
    (!is_console(headers)).then_some([(header::WWW_AUTHENTICATE, "Basic realm=\"RabbitMQ Management\"")])
}

/// A browser adds a password that it remembers to any site's requests, but says whose they are.
pub fn refuse_other_sites(Parts { method, headers, .. }: &Parts) -> Result<(), Error> {
    let own = match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => site == "same-origin" || site == "none",
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, "host")),
        (None, None) => true,
    };
    if own || method.is_safe() { Ok(()) } else { Err(Error::unauthorized("another site may not change anything here")) }
}

/// Whether a browser has come by a name in DNS. Any site can point its own at loopback, and then try `guest`.
pub fn came_by_name(headers: &HeaderMap) -> bool {
    let is_fixed =
        |host: Authority| host.host() == "localhost" || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    // A script can replace the user agent, but cannot take the other two away.
    let is_browser = text(headers, "user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"))
        || headers.contains_key(header::ACCEPT_LANGUAGE)
        || headers.contains_key(header::ORIGIN);
    is_browser && !text(headers, "host").and_then(|host| host.parse().ok()).is_some_and(is_fixed)
}
