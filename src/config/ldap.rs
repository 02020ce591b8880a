//! The section `[auth.ldap]`.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::error::Error;
use super::values::{self, Secret};
use crate::auth::ldap::{
    self, Bind, Groups, Identity, Lookup, Policy, Pooling, Query, Rule, Server, TagQueries, Template,
};
use crate::tls::{Check, Dialing, Version};

const MAX_CONNECTIONS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [auth.ldap] section")]
pub struct Ldap {
    #[serde(deserialize_with = "each")]
    pub servers: Vec<Server>,
    pub starttls: bool,
    #[serde(deserialize_with = "values::timeout")]
    timeout: Duration,
    #[serde(deserialize_with = "idle_timeout")]
    idle_timeout: Option<Duration>,
    #[serde(deserialize_with = "max_connections")]
    max_connections: usize,
    #[serde(deserialize_with = "values::optional_path")]
    ca: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional_path")]
    certificate: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional_path")]
    key: Option<PathBuf>,
    key_password: Option<Secret>,
    #[serde(deserialize_with = "values::tls_version")]
    min_version: Version,
    #[serde(deserialize_with = "verify")]
    verify: Check,
    #[serde(deserialize_with = "values::optional_name")]
    pub server_name: Option<String>,
    #[serde(deserialize_with = "user_pattern")]
    user_dn_pattern: Option<Template>,
    #[serde(deserialize_with = "user_pattern")]
    user_bind_pattern: Option<Template>,
    lookup_base: Option<String>,
    #[serde(deserialize_with = "values::optional_name")]
    lookup_attribute: Option<String>,
    #[serde(deserialize_with = "optional")]
    lookup_bind: Option<Account>,
    lookup_password: Option<Secret>,
    /// `None` is the lookup's.
    #[serde(deserialize_with = "optional")]
    query_bind: Option<Account>,
    query_password: Option<Secret>,
    /// `None` is the lookup's.
    group_base: Option<String>,
    #[serde(deserialize_with = "values::name")]
    member_attribute: String,
    nested_groups: bool,
    #[serde(deserialize_with = "rules")]
    rules: Vec<Rule>,
    #[serde(deserialize_with = "optional")]
    vhost_query: Option<Query>,
    #[serde(deserialize_with = "optional")]
    resource_query: Option<Query>,
    #[serde(deserialize_with = "optional")]
    topic_query: Option<Query>,
    #[serde(deserialize_with = "optional")]
    tag_queries: Option<TagQueries>,
}

/// Whom searches are made as.
#[derive(Clone, Debug, PartialEq)]
enum Account {
    AsUser,
    Anonymous,
    Named(String),
}

impl FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "" => Err("expected as_user, anon, or an account's name"),
            "as_user" => Ok(Self::AsUser),
            "anon" => Ok(Self::Anonymous),
            _ => Ok(Self::Named(text.into())),
        }
    }
}

fn optional<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<Option<T>, D::Error> {
    values::parsed(from, |text| text.parse().map(Some).map_err(|error: T::Err| error.to_string()))
}

fn each<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<Vec<T>, D::Error> {
    values::names(from)?.iter().map(|text| text.parse().map_err(D::Error::custom)).collect()
}

/// Without a variable, whoever knew one account's password could log in under any name.
fn user_pattern<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Template>, D::Error> {
    let names_user =
        |pattern: &Template| ["${username}", "${ad_user}"].iter().any(|name| pattern.as_str().contains(name));
    optional(from)?
        .filter(names_user)
        .map(Some)
        .ok_or_else(|| D::Error::custom("it must have ${username} or ${ad_user}"))
}

fn pattern<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Template>, D::Error> {
    let pattern: Option<Template> = optional(from)?;
    pattern.iter().try_for_each(Template::check_pattern).map(|()| pattern).map_err(D::Error::custom)
}

fn idle_timeout<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    match toml::Value::deserialize(from)? {
        zero if zero.as_str().map(humantime::parse_duration) == Some(Ok(Duration::ZERO)) => Ok(Some(Duration::ZERO)),
        other => values::optional_timeout(other).map_err(|error| D::Error::custom(error.message())),
    }
}

fn max_connections<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    let count = values::optional_count(from).ok().flatten().filter(|&count| count <= MAX_CONNECTIONS);
    count.ok_or_else(|| D::Error::custom(format_args!("expected a number from 1 to {MAX_CONNECTIONS}")))
}

fn verify<'de, D: Deserializer<'de>>(from: D) -> Result<Check, D::Error> {
    values::one_of(from, &[("full", Check::Everything), ("authority", Check::Authority), ("none", Check::Nothing)])
}

fn rules<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Rule>, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields, expecting = "an [[auth.ldap.rules]] section")]
    struct Written {
        #[serde(deserialize_with = "optional")]
        group: Option<Template>,
        #[serde(deserialize_with = "values::names")]
        tags: Vec<String>,
        #[serde(deserialize_with = "each")]
        vhosts: Vec<Template>,
        #[serde(deserialize_with = "pattern")]
        configure: Option<Template>,
        #[serde(deserialize_with = "pattern")]
        write: Option<Template>,
        #[serde(deserialize_with = "pattern")]
        read: Option<Template>,
        #[serde(deserialize_with = "pattern")]
        topic_write: Option<Template>,
        #[serde(deserialize_with = "pattern")]
        topic_read: Option<Template>,
    }
    let check =
        |(Written { group, tags, vhosts, configure, write, read, topic_write, topic_read }, number): (_, usize)| {
            let has_patterns =
                [&configure, &write, &read, &topic_write, &topic_read].iter().any(|given| given.is_some());
            if vhosts.is_empty() && (has_patterns || tags.is_empty()) {
                return Err(D::Error::custom(format_args!("rule {number} needs vhosts; [\"*\"] is all of them")));
            }
            Ok(Rule { group, tags, vhosts, configure, write, read, topic_write, topic_read })
        };
    Vec::<Written>::deserialize(from)?.into_iter().zip(1..).map(check).collect()
}

impl Ldap {
    pub fn pooling(&self) -> Pooling {
        Pooling { timeout: self.timeout, idle_timeout: self.idle_timeout, max_connections: self.max_connections }
    }

    fn uses_tls(&self) -> bool {
        self.starttls || self.servers.iter().any(|server| server.is_secure)
    }

    /// `None` if no server needs TLS.
    pub fn dialing(&self) -> Option<Dialing<'_>> {
        self.uses_tls().then(|| Dialing {
            authorities: self.ca.as_deref(),
            identity: self.certificate.as_deref().zip(self.key.as_deref()).map(Into::into),
            key_password: self.key_password.as_ref().map(Secret::reveal),
            min_version: self.min_version,
            check: self.verify,
        })
    }

    fn groups(&self) -> Groups<'_> {
        let base = self.group_base.as_deref().or(self.lookup_base.as_deref());
        Groups { base, member_attribute: &self.member_attribute, are_nested: self.nested_groups }
    }

    pub fn settings(&self) -> ldap::Settings {
        let bind = |account: &Option<Account>, password: &Option<Secret>| {
            let password = password.as_ref().map_or("", Secret::reveal).into();
            Some(match account.as_ref()? {
                Account::AsUser => Bind::AsUser,
                Account::Anonymous => Bind::As(Arc::default()),
                Account::Named(name) => Bind::As(Arc::new(Identity { name: name.clone(), password })),
            })
        };
        let lookup_bind = bind(&self.lookup_bind, &self.lookup_password).unwrap_or(Bind::AsUser);
        let mut policy = Policy {
            vhost: self.vhost_query.clone(),
            resource: self.resource_query.clone(),
            topic: self.topic_query.clone(),
            tags: self.tag_queries.clone().unwrap_or_default().0,
            ..Policy::default()
        };
        policy.add_rules(&self.rules, &self.groups());
        let lookup = self.lookup_base.clone().zip(self.lookup_attribute.clone());
        ldap::Settings {
            user_dn_pattern: self.user_dn_pattern.clone().unwrap_or_else(|| Template::of_variable("username")),
            user_bind_pattern: self.user_bind_pattern.clone(),
            query_bind: bind(&self.query_bind, &self.query_password).unwrap_or_else(|| lookup_bind.clone()),
            lookup: lookup.map(|(base, attribute)| Lookup { base, attribute, bind: lookup_bind }),
            group_base: self.groups().base.map(Into::into),
            policy,
        }
    }

    /// Finds a key that is set without another that it needs.
    pub(super) fn check(&self) -> Result<(), Error> {
        let is_named = |account: &Option<Account>| matches!(account, Some(Account::Named(_)));
        let (certificate, key) = (("certificate", self.certificate.is_some()), ("key", self.key.is_some()));
        let (tls, base) = (("starttls", self.uses_tls()), ("lookup_base", self.lookup_base.is_some()));
        let attribute = ("lookup_attribute", self.lookup_attribute.is_some());
        let (lookup_bind, query_bind) =
            (("lookup_bind", is_named(&self.lookup_bind)), ("query_bind", is_named(&self.query_bind)));
        let lookup_password = ("lookup_password", self.lookup_password.is_some());
        let query_password = ("query_password", self.query_password.is_some());
        let pairs =
            [(certificate, key), (base, attribute), (lookup_bind, lookup_password), (query_bind, query_password)];
        let others = [
            (("key_password", self.key_password.is_some()), key),
            (("lookup_bind", self.lookup_bind.is_some()), base),
            // Whoever sets these believes that passwords travel encrypted.
            (("ca", self.ca.is_some()), tls),
            (certificate, tls),
            (("server_name", self.server_name.is_some()), tls),
            (("verify", self.verify != Check::default()), tls),
            (("min_version", self.min_version != Version::default()), tls),
            (
                ("rules.group", self.rules.iter().any(Rule::has_short_group)),
                ("group_base", self.groups().base.is_some()),
            ),
        ];
        let mut needs = pairs.into_iter().flat_map(|(one, other)| [(one, other), (other, one)]).chain(others);
        if let Some(((key, _), (needed, _))) = needs.find(|&((_, set), (_, present))| set && !present) {
            return Err(Error::Incomplete { key: format!("auth.ldap.{key}"), needed: format!("auth.ldap.{needed}") });
        }
        if self.nested_groups && self.groups().list_names() {
            return Err(Error::Wrong("auth.ldap.nested_groups: groups with memberUid cannot be nested".into()));
        }
        Ok(())
    }

    pub(super) fn paths(&mut self) -> [&mut Option<PathBuf>; 3] {
        [&mut self.ca, &mut self.certificate, &mut self.key]
    }
}

impl Default for Ldap {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            starttls: false,
            timeout: Duration::from_secs(5),
            idle_timeout: Some(Duration::from_secs(300)),
            max_connections: 16,
            ca: None,
            certificate: None,
            key: None,
            key_password: None,
            min_version: Version::default(),
            verify: Check::default(),
            server_name: None,
            user_dn_pattern: None,
            user_bind_pattern: None,
            lookup_base: None,
            lookup_attribute: None,
            lookup_bind: None,
            lookup_password: None,
            query_bind: None,
            query_password: None,
            group_base: None,
            member_attribute: "member".into(),
            nested_groups: false,
            rules: Vec::new(),
            vhost_query: None,
            resource_query: None,
            topic_query: None,
            tag_queries: None,
        }
    }
}
