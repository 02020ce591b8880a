//! Settings as Erlang terms, `[{Application, [{Key, Value}]}]`, turned into the keys of `rabbitmq.conf`.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

use super::entry::{ENCRYPTED, Entries, Entry, Origin};
use super::oauth2::terms as oauth2;
use super::shovels;
use crate::config::Error;
use crate::flavor::read_text;
use crate::flavor::terms::{self, Term, Value};

/// As for `rabbitmq.conf`.
const MAX_ENTRIES: usize = 10_000;

/// The starts of keys that `rabbitmq.conf` spells otherwise. Each is tried on what the ones before have made.
const RENAMED: &[(&str, &str)] = &[
    ("rabbitmq_auth_backend_cache", "auth_cache"),
    ("rabbitmq_auth_backend_http", "auth_http"),
    ("rabbitmq_auth_backend_ldap", "auth_ldap"),
    ("rabbitmq_auth_backend_oauth2", "auth_oauth2"),
    ("rabbitmq_management", "management"),
    ("rabbitmq_management_agent", "management_agent"),
    ("rabbitmq_mqtt", "mqtt"),
    ("rabbitmq_prometheus", "prometheus"),
    ("rabbitmq_shovel", "shovel"),
    ("rabbitmq_stomp", "stomp"),
    ("rabbitmq_stream", "stream"),
    ("rabbitmq_trust_store", "trust_store"),
    ("rabbitmq_web_dispatch", "http_dispatch"),
    ("rabbitmq_web_mqtt", "web_mqtt"),
    ("rabbitmq_web_stomp", "web_stomp"),
    ("auth_ldap.pool_size", "auth_ldap.connection_pool_size"),
    ("auth_ldap.resource_access_query", "auth_ldap.queries.resource_access"),
    ("auth_ldap.ssl_options.server_name_indication", "auth_ldap.ssl_options.sni"),
    ("auth_ldap.tag_queries", "auth_ldap.queries.tags"),
    ("auth_ldap.topic_access_query", "auth_ldap.queries.topic_access"),
    ("auth_ldap.vhost_access_query", "auth_ldap.queries.vhost_access"),
    ("auth_oauth2.extra_scopes_source", "auth_oauth2.additional_scopes_key"),
    ("cluster_formation.peer_discovery_dns", "cluster_formation.dns"),
    ("cluster_formation.peer_discovery_k8s", "cluster_formation.k8s"),
    ("cluster_nodes", "cluster_formation.classic_config.nodes"),
    ("definitions.local_path", "definitions.local.path"),
    ("kernel.inet_dist_listen_min", "distribution.listener.port_range.min"),
    ("kernel.inet_dist_use_interface", "distribution.listener.interface"),
    ("log.categories", "log"),
    ("log.console.enabled", "log.console"),
    ("log.file.count", "log.file.rotation.count"),
    ("log.file.file", "log.file"),
    ("log.file.size", "log.file.rotation.size"),
    ("log_root", "log.dir"),
    ("management.ssl_config", "management.ssl"),
    ("management.tcp_config", "management.tcp"),
    ("mqtt.ssl_listeners", "mqtt.listeners.ssl"),
    ("mqtt.tcp_listeners", "mqtt.listeners.tcp"),
    ("prometheus.ssl_config", "prometheus.ssl"),
    ("prometheus.tcp_config", "prometheus.tcp"),
    ("ssl_listeners", "listeners.ssl"),
    ("stomp.default_user.login", "stomp.default_user"),
    ("stomp.default_user.passcode", "stomp.default_pass"),
    ("stomp.ssl_listeners", "stomp.listeners.ssl"),
    ("stomp.tcp_listeners", "stomp.listeners.tcp"),
    ("stream.ssl_listeners", "stream.listeners.ssl"),
    ("stream.tcp_listeners", "stream.listeners.tcp"),
    ("tcp_listeners", "listeners.tcp"),
    ("web_mqtt.ssl_config", "web_mqtt.ssl"),
    ("web_mqtt.tcp_config", "web_mqtt.tcp"),
    ("web_stomp.ssl_config", "web_stomp.ssl"),
    ("web_stomp.tcp_config", "web_stomp.tcp"),
    ("management.ssl.ssl_opts", "management.ssl"),
    ("prometheus.ssl.ssl_opts", "prometheus.ssl"),
];

/// What one application's key is set to.
pub struct Setting {
    pub application: String,
    pub key: String,
    pub value: Term,
}

pub fn read(file: &Path, entries: &mut Entries) -> Result<(), Error> {
    let at = |term: &Term| Origin::Line(file.into(), term.line);
    let Some(whole) = terms::parse_file(file, &read_text(file)?)? else { return Ok(()) };
    let pairs = |list: &Term, shape: &str| {
        let wrong = |term| at(term).error(format_args!("expected a list of {shape}"));
        let Value::List(items) = &list.value else { return Err(wrong(list)) };
        let owned = |item| pair(item).map(|(name, value)| (name.to_owned(), value.clone())).ok_or_else(|| wrong(item));
        items.iter().map(owned).collect::<Result<Vec<_>, _>>()
    };
    let mut settings = Vec::new();
    for (application, keys) in pairs(&whole, "{Application, [...]}")? {
        for (key, value) in pairs(&keys, "{Key, Value}")? {
            settings.push(Setting { application: application.clone(), key, value });
        }
    }
    add(&settings, &at, entries)
}

/// Each setting replaces all that earlier sources have said of its key.
pub fn add(settings: &[Setting], at: &dyn Fn(&Term) -> Origin, entries: &mut Entries) -> Result<(), Error> {
    let mut flat = Flat { at, entries: Vec::new() };
    for Setting { application, key, value } in settings {
        let key = renamed(if application == "rabbit" { key.clone() } else { format!("{application}.{key}") });
        flat.setting(&key, value)?;
        if flat.entries.len() > MAX_ENTRIES || settings.len() > MAX_ENTRIES {
            return Err(at(value).error(format_args!("there are more than {MAX_ENTRIES} keys")));
        }
        entries.remove_within(&key);
        oauth2::replaced_by(&key).for_each(|other| entries.remove_within(&other));
    }
    flat.entries.into_iter().for_each(|entry| entries.add(entry));
    Ok(())
}

fn renamed(key: String) -> String {
    RENAMED.iter().fold(key, |key, (from, to)| match key.strip_prefix(from) {
        Some(rest) if rest.is_empty() || rest.starts_with('.') => format!("{to}{rest}"),
        _ => key,
    })
}

fn pair(term: &Term) -> Option<(&str, &Term)> {
    match &term.value {
        Value::Tuple(parts) if parts.len() == 2 => Some((parts[0].atom()?, &parts[1])),
        _ => None,
    }
}

/// A term that `rabbitmq.conf` would write as one value.
fn scalar(term: &Term) -> Option<String> {
    fn numbers<T: TryFrom<i64>, const N: usize>(parts: &[Term]) -> Option<[T; N]> {
        let number = |part: &Term| if let Value::Integer(number) = part.value { number.try_into().ok() } else { None };
        parts.iter().map(number).collect::<Option<Vec<T>>>()?.try_into().ok()
    }
    match &term.value {
        Value::Atom(text) | Value::Text(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Float(number) => Some(format!("{number:?}")),
        Value::Tuple(_) if pair(term).is_some_and(|(tag, _)| tag == "encrypted") => Some(ENCRYPTED.into()),
        Value::Tuple(parts) => {
            let v4 = numbers::<u8, 4>(parts).map(|parts| Ipv4Addr::from(parts).to_string());
            v4.or_else(|| numbers::<u16, 8>(parts).map(|parts| Ipv6Addr::from(parts).to_string()))
        }
        Value::List(_) => None,
    }
}

/// The term as it could be written, which is how `rabbitmq.conf` has a query.
fn source(term: &Term) -> String {
    let quoted = |text: &str, quote: &str| {
        format!("{quote}{}{quote}", text.replace('\\', r"\\").replace(quote, &format!("\\{quote}")))
    };
    let each = |parts: &[Term]| Vec::from_iter(parts.iter().map(source)).join(", ");
    match &term.value {
        Value::Atom(name) => quoted(name, "'"),
        Value::Text(text) => quoted(text, "\""),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Tuple(parts) => format!("{{{}}}", each(parts)),
        Value::List(items) => format!("[{}]", each(items)),
    }
}

struct Flat<'a> {
    at: &'a dyn Fn(&Term) -> Origin,
    entries: Vec<Entry>,
}

impl Flat<'_> {
    /// The keys whose values have a shape of their own.
    fn setting(&mut self, key: &str, term: &Term) -> Result<(), Error> {
        let at = self.at;
        let wrong = |term: &Term, shape: &str| at(term).error(format_args!("{key}: expected {shape}"));
        let text = |term: &Term| scalar(term).ok_or_else(|| wrong(term, "a string"));
        let is_listeners = key.ends_with("listeners.tcp") || key.ends_with("listeners.ssl");
        match (key, &term.value) {
            (_, Value::List(items)) if is_listeners => {
                if items.is_empty() {
                    self.push(key, "none", term);
                }
                for (index, item) in items.iter().enumerate() {
                    let address = listener(item).ok_or_else(|| wrong(item, "a port, or {Address, Port}"))?;
                    self.push(&format!("{key}.{}", index + 1), address, item);
                }
            }
            ("loopback_users" | "default_user_tags", Value::List(names)) => {
                self.push(key, "none", term);
                for name in names {
                    self.push(&format!("{key}.{}", text(name)?), "true", name);
                }
            }
            ("default_permissions", Value::List(patterns)) if patterns.len() == 3 => {
                for (right, pattern) in ["configure", "write", "read"].into_iter().zip(patterns) {
                    self.push(&format!("{key}.{right}"), text(pattern)?, pattern);
                }
            }
            ("default_permissions", _) => return Err(wrong(term, "[Configure, Write, Read]")),
            ("vm_memory_high_watermark" | "disk_free_limit", _) => {
                let usual = if key == "disk_free_limit" { "absolute" } else { "relative" };
                let (kind, amount) = pair(term).unwrap_or((usual, term));
                self.push(&format!("{key}.{}", kind.trim_start_matches("mem_")), text(amount)?, amount);
            }
            ("cluster_formation.classic_config.nodes", Value::Tuple(parts)) if parts.len() == 2 => {
                self.numbered(key, &parts[0]);
                self.push("cluster_formation.node_type", text(&parts[1])?, &parts[1]);
            }
            ("auth_backends" | "auth_mechanisms", Value::List(items)) if items.is_empty() => {
                return Err(wrong(term, "at least one"));
            }
            (shovels::KEY, _) => {
                let wrong = |(term, why)| at(term).error(format_args!("{key}: {why}"));
                for (name, shovel) in shovels::pairs(term).map_err(wrong)? {
                    self.push(&format!("{key}.{name}"), shovels::definition(shovel).map_err(wrong)?, shovel);
                }
            }
            _ if key.starts_with("auth_ldap.queries.") => self.push(key, source(term), term),
            ("auth_ldap.dn_lookup_bind" | "auth_ldap.other_bind", Value::Tuple(parts)) if parts.len() == 2 => {
                self.push(&format!("{key}.user_dn"), text(&parts[0])?, &parts[0]);
                self.push(&format!("{key}.password"), text(&parts[1])?, &parts[1]);
            }
            _ if oauth2::is_oauth2(key) => {
                let mut flat = Vec::new();
                oauth2::flatten(key, term, &mut flat).map_err(|(term, shape)| wrong(term, shape))?;
                flat.into_iter().for_each(|(key, value, term)| self.push(&key, value, term));
            }
            // A pair of back ends looks like a key and its value.
            ("auth_backends" | "http_dispatch.auth_backends" | "auth_cache.cached_backend", _) => {
                self.numbered(key, term)
            }
            (_, Value::List(items)) if items.is_empty() && key.ends_with(".tcp") => {
                self.push(&format!("{key}.listener"), "none", term);
            }
            // Nothing in these is read, so the log need not name each part.
            (_, Value::List(items))
                if !items.is_empty() && (key.starts_with("lager.") || key.starts_with("kernel.")) =>
            {
                self.push(key, "", term);
            }
            _ => self.nested(key, term),
        }
        Ok(())
    }

    fn nested(&mut self, key: &str, term: &Term) {
        let Value::List(items) = &term.value else { return self.numbered(key, term) };
        for (index, item) in items.iter().enumerate() {
            match pair(item) {
                _ if self.entries.len() > MAX_ENTRIES => return,
                Some((name, value)) => self.nested(&renamed(format!("{key}.{name}")), value),
                None => self.nested(&format!("{key}.{}", index + 1), item),
            }
        }
    }

    fn numbered(&mut self, key: &str, term: &Term) {
        if let Some(value) = scalar(term) {
            self.push(key, value, term);
        } else if let Value::List(parts) | Value::Tuple(parts) = &term.value {
            parts.iter().zip(1..).for_each(|(part, number)| self.numbered(&format!("{key}.{number}"), part));
        }
    }

    fn push(&mut self, key: &str, value: impl Into<String>, term: &Term) {
        // One too many, by which the caller refuses them all.
        if self.entries.len() <= MAX_ENTRIES {
            self.entries.push(Entry::new(key, value, (self.at)(term)));
        }
    }
}

fn listener(term: &Term) -> Option<String> {
    let Value::Tuple(parts) = &term.value else { return scalar(term) };
    let (host, port) = (scalar(parts.first()?)?, scalar(parts.get(1)?)?);
    Some(if host == "auto" { port } else { format!("{host}:{port}") })
}
