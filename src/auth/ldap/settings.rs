//! How users are found in the directory, and what decides their rights.

use std::sync::Arc;

use super::connection::Identity;
use super::names::Template;
use super::rules::Policy;

pub struct Settings {
    /// The user's DN. With a lookup, the value to look for.
    pub user_dn_pattern: Template,
    /// The name to bind with before the DN is known, if that is not `user_dn_pattern`.
    pub user_bind_pattern: Option<Template>,
    pub lookup: Option<Lookup>,
    pub query_bind: Bind,
    /// Where nested groups are searched for.
    pub group_base: Option<String>,
    pub policy: Policy,
}

pub struct Lookup {
    pub base: String,
    pub attribute: String,
    pub bind: Bind,
}

/// Whose account a search uses.
#[derive(Clone)]
pub enum Bind {
    AsUser,
    As(Arc<Identity>),
}

impl Bind {
    pub(super) fn account(&self) -> Option<&Arc<Identity>> {
        if let Self::As(account) = self { Some(account) } else { None }
    }
}
