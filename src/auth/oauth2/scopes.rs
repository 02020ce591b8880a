//! What a token's scopes allow.

use std::collections::BTreeSet;
use std::future::ready;

use futures_util::future::{BoxFuture, FutureExt};

use super::token::Claims;
use super::wildcard::Wildcard;
use crate::auth::backend::{Question, Refusal, Rights};
use crate::auth::permission::Access;
use crate::exception::Resource;

#[derive(Default)]
pub struct Scopes {
    pub tags: Vec<String>,
    permissions: Vec<Permission>,
    /// Those that are neither a tag nor a permission.
    unused: Vec<String>,
}

/// `ACCESS:VHOST/NAME`, or `ACCESS:VHOST/NAME/KEY`.
struct Permission {
    scope: String,
    access: Access,
    vhost: Wildcard,
    name: Wildcard,
    /// Without one, it allows no routing key on a topic exchange.
    key: Option<Wildcard>,
}

impl Scopes {
    /// `scopes` have no prefix. `claims` are the values of their variables.
    pub fn new(scopes: BTreeSet<String>, claims: &Claims) -> Self {
        let mut all = Self::default();
        for scope in scopes {
            match (scope.strip_prefix("tag:"), Permission::parse(&scope, claims)) {
                (Some(tag), _) => all.tags.push(tag.into()),
                (None, Some(permission)) => all.permissions.push(permission),
                (None, None) => all.unused.push(scope),
            }
        }
        all
    }

    fn allowing(&self, question: Question<'_>) -> Option<&Permission> {
        self.permissions.iter().find(|permission| match question {
            Question::Vhost { vhost, .. } => permission.vhost.matches(vhost, vhost),
            Question::Resource { resource, access } => permission.covers(resource, access),
            Question::Topic { exchange, access, key, .. } => {
                permission.covers(exchange, access)
                    && permission.key.as_ref().is_some_and(|keys| keys.matches(key, exchange.vhost))
            }
        })
    }
}

impl Permission {
    fn parse(scope: &str, claims: &Claims) -> Option<Self> {
        let (access, patterns) = match scope.split_once(':')? {
            ("configure", patterns) => (Access::Configure, patterns),
            ("write", patterns) => (Access::Write, patterns),
            ("read", patterns) => (Access::Read, patterns),
            _ => return None,
        };
        // As in RabbitMQ, a variable without a claim stands for its own name.
        let mut parts = patterns.split('/').map(|part| Wildcard::new(part, &|name| claims.text(name).unwrap_or(name)));
        let (vhost, name) = (parts.next()??, parts.next()??);
        let key = parts.next().flatten();
        parts.next().is_none().then(|| Self { scope: scope.into(), access, vhost, name, key })
    }

    #[inline]
    fn covers(&self, Resource { vhost, name, .. }: Resource<'_>, access: Access) -> bool {
        self.access == access && self.vhost.matches(vhost, vhost) && self.name.matches(name, vhost)
    }
}

impl Rights for Scopes {
    fn decide(&self, question: Question<'_>) -> Option<bool> {
        Some(self.allowing(question).is_some())
    }

    fn ask<'a>(&'a self, question: Question<'a>) -> BoxFuture<'a, Result<String, Refusal>> {
        let refusal = match question {
            Question::Topic { .. } => "no scope of the token matches in all three parts, VHOST/EXCHANGE/KEY",
            _ => "no scope of the token matches",
        };
        let reason = self.allowing(question).map(|permission| format!("the token has the scope {}", permission.scope));
        ready(reason.ok_or_else(|| Refusal::Denied(refusal.into()))).boxed()
    }

    fn writes_any_topic(&self, exchange: Resource<'_>) -> bool {
        let mut covering = self.permissions.iter().filter(|permission| permission.covers(exchange, Access::Write));
        covering.any(|permission| permission.key.as_ref().is_some_and(Wildcard::matches_everything))
    }

    fn describe(&self) -> Vec<String> {
        let used = self.permissions.iter().map(|permission| format!("scope {}", permission.scope));
        used.chain(self.unused.iter().map(|scope| format!("scope {scope}, which gives nothing"))).collect()
    }
}
