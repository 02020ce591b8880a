//! Whether an HTTP request has come through a proxy, whose address then says nothing of the client's.

use hyper::HeaderMap;

/// Beside all that start with `x-forwarded`.
const PROXY_HEADERS: [&str; 9] = [
    "forwarded",
    "via",
    "x-real-ip",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-original-forwarded-for",
    "x-envoy-external-address",
    "true-client-ip",
    "cf-connecting-ip",
];

/// The values are not read, since the client may have written them.
pub fn is_proxied(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| name.as_str().starts_with("x-forwarded") || PROXY_HEADERS.contains(&name.as_str()))
}
