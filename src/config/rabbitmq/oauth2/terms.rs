//! The OAuth 2 settings of `advanced.config`, whose maps have strings for keys, by the keys of `rabbitmq.conf`.

use serde_json::Value as Json;

use crate::flavor::terms::{Term, Value};

/// Follows a signing key's id if the value is the key itself, and not a file.
pub const INLINE: &str = "text";
/// The keys of `rabbitmq.conf` that a `key_config` takes the place of.
const IN_KEY_CONFIG: [&str; 5] = ["default_key", "signing_keys", "algorithms", "jwks_url", "https"];

/// A key, its value, and where it was given.
pub type Flat<'a> = Vec<(String, String, &'a Term)>;
/// A term, and what was expected in its place.
type Wrong<'a> = (&'a Term, &'static str);

pub fn is_oauth2(key: &str) -> bool {
    key.starts_with("auth_oauth2.") || key.starts_with("management.oauth_")
}

pub fn replaced_by(key: &str) -> impl Iterator<Item = String> {
    IN_KEY_CONFIG.iter().filter(move |_| key == "auth_oauth2.key_config").map(|name| format!("auth_oauth2.{name}"))
}

pub fn flatten<'a>(key: &str, term: &'a Term, flat: &mut Flat<'a>) -> Result<(), Wrong<'a>> {
    let Value::List(items) = &term.value else {
        flat.push((key.into(), text(term)?, term));
        return Ok(());
    };
    if items.is_empty() && key.ends_with(".algorithms") {
        return Err((term, "at least one algorithm"));
    }
    for (item, number) in items.iter().zip(1..) {
        let Some((name, value)) = pair(item) else {
            flatten(&format!("{key}.{number}"), item, flat)?;
            continue;
        };
        let name = name.replace('.', r"\.");
        match (key.rsplit('.').next().unwrap_or(key), name.as_str(), &value.value) {
            ("signing_keys", ..) => flat.push(signing_key(format!("{key}.{name}"), value)?),
            ("scope_aliases", _, Value::List(scopes)) => {
                let scopes: Vec<_> = scopes.iter().map(text).collect::<Result<_, _>>()?;
                flat.push((format!("{key}.{name}"), scopes.join(" "), value));
            }
            ("key_config", name, _) if IN_KEY_CONFIG.contains(&name) => {
                flatten(&format!("auth_oauth2.{name}"), value, flat)?
            }
            ("key_config", ..) => flatten(&format!("auth_oauth2.https.{name}"), value, flat)?,
            (_, "extra_scopes_source", _) => flatten(&format!("{key}.additional_scopes_key"), value, flat)?,
            // The name must not be lost, though nothing is said of it.
            ("resource_servers", _, Value::List(keys)) if keys.is_empty() => {
                flat.push((format!("{key}.{name}.id"), name.replace(r"\.", "."), value));
            }
            _ => flatten(&format!("{key}.{name}"), value, flat)?,
        }
    }
    Ok(())
}

fn signing_key(key: String, term: &Term) -> Result<(String, String, &Term), Wrong<'_>> {
    let inline = format!("{key}.{INLINE}");
    Ok(match pair(term) {
        Some(("pem_file", file)) => (key, text(file)?, term),
        Some(("pem" | "json", given)) => (inline, text(given)?, term),
        Some(("map", Term { value: Value::List(fields), .. })) => {
            // Lists, such as a chain of certificates, play no part in checking a signature.
            let fields = fields.iter().filter_map(pair).filter_map(|(name, value)| Some((name, text(value).ok()?)));
            (inline, Json::from_iter(fields).to_string(), term)
        }
        _ => return Err((term, "{pem, Text}, {pem_file, Path}, {json, Text} or {map, Map}")),
    })
}

fn pair(term: &Term) -> Option<(&str, &Term)> {
    let Value::Tuple(parts) = &term.value else { return None };
    match &parts[..] {
        [Term { value: Value::Atom(name) | Value::Text(name), .. }, value] => Some((name, value)),
        _ => None,
    }
}

fn text(term: &Term) -> Result<String, Wrong<'_>> {
    match &term.value {
        Value::Atom(text) | Value::Text(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        _ => Err((term, "a string that is not encrypted")),
    }
}
