//! Gathers a token's scopes from all the claims that may hold them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::settings::ResourceServer;
use super::token::{Claims, words};
use super::wildcard::Wildcard;

const MAX_SCOPES: usize = 2048;
/// Where Keycloak's authorization services put them.
const PERMISSIONS_CLAIM: &str = "authorization.permissions.scopes";
const TAGS: [&str; 4] = ["administrator", "monitoring", "management", "policymaker"];

/// Those that are meant for the resource server `id`, without their prefix.
pub fn scopes(claims: &Claims, id: &str, server: &ResourceServer) -> Result<BTreeSet<String>, String> {
    let mut found: BTreeSet<String> = claims.words("scope")?.into_iter().map(Into::into).collect();
    for path in server.additional_scopes_keys.iter().map(String::as_str).chain([PERMISSIONS_CLAIM]) {
        under_path(&claims.0, path, id, &mut found);
    }
    let aliased = found.iter().filter_map(|scope| server.scope_aliases.get(scope)).flatten();
    let usual_prefix = format!("{id}.");
    let prefix = server.scope_prefix.as_ref().unwrap_or(&usual_prefix);
    let mut own: BTreeSet<String> =
        found.iter().chain(aliased).filter_map(|scope| scope.strip_prefix(prefix)).map(Into::into).collect();

    let details = claims.0.get("authorization_details").and_then(Value::as_array).into_iter().flatten();
    let details =
        details.filter(|detail| server.resource_server_type.as_deref().is_some_and(|kind| detail["type"] == kind));
    // These have the usual prefix, as in RabbitMQ, so with another they count for nothing.
    let requested = details.flat_map(|detail| of_request(detail, id)).take(MAX_SCOPES + 1);
    for (count, scope) in requested.enumerate() {
        own.extend(format!("{usual_prefix}{scope}").strip_prefix(prefix).map(Into::into));
        if count == MAX_SCOPES {
            return Err(too_many());
        }
    }
    if own.len() > MAX_SCOPES { Err(too_many()) } else { Ok(own) }
}

fn too_many() -> String {
    format!("the token has more than {MAX_SCOPES} scopes")
}

/// A dot in the path leads into an object, or is part of a name, as in Auth0's `https://example.com/roles`.
fn under_path(object: &serde_json::Map<String, Value>, path: &str, id: &str, found: &mut BTreeSet<String>) {
    if let Some(value) = object.get(path) {
        of_value(value, id, found);
    }
    for (dot, _) in path.match_indices('.') {
        let inner = object.get(&path[..dot]).into_iter().flat_map(items).filter_map(Value::as_object);
        inner.for_each(|inner| under_path(inner, &path[dot + 1..], id, found));
    }
}

/// An object holds scopes without a prefix, by the resource server that they are for.
fn of_value(value: &Value, id: &str, found: &mut BTreeSet<String>) {
    match value {
        Value::Object(by_server) => {
            found.extend(by_server.get(id).into_iter().flat_map(strings).map(|scope| format!("{id}.{scope}")));
        }
        other => found.extend(strings(other).into_iter().map(Into::into)),
    }
}

/// The words of a string. In a list each string is whole, since a role's name may have spaces.
fn strings(value: &Value) -> Vec<&str> {
    value.as_str().map_or_else(|| items(value).iter().filter_map(Value::as_str).collect(), |text| words(text).collect())
}

/// What is no list counts as a list of one.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// One entry of a rich authorization request (RFC 9396): each of its actions, in each of its locations.
fn of_request<'a>(detail: &'a Value, id: &'a str) -> impl Iterator<Item = String> + 'a {
    let texts = |name| items(&detail[name]).iter().filter_map(Value::as_str);
    let actions: BTreeSet<_> = texts("actions").collect();
    texts("locations").filter_map(move |location| resource(location, id)).flat_map(move |resource| {
        Vec::from_iter(actions.iter().filter_map(|&action| match action {
            "configure" | "write" | "read" => Some(format!("{action}:{resource}")),
            tag => TAGS.contains(&tag).then(|| format!("tag:{tag}")),
        }))
    })
}

/// `cluster:A/vhost:B/queue:C/routing-key:D` is `B/C/D`, if `A` is this resource server.
fn resource(location: &str, id: &str) -> Option<String> {
    let parts: BTreeMap<_, _> = location.split('/').filter_map(|part| part.split_once(':')).collect();
    let part = |name: &str| parts.get(name).copied();
    let name = match (part("queue"), part("exchange")) {
        (Some(queue), Some(exchange)) if queue != exchange => return None,
        (queue, exchange) => queue.or(exchange),
    };
    let patterns = [part("vhost"), name, part("routing-key")].map(|pattern| pattern.unwrap_or("*"));
    Wildcard::new(part("cluster")?, &|name| name)?.matches(id, "").then(|| patterns.join("/"))
}
