//! What a list may hold: what its path names and its caller may see.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use serde::Deserialize;

use crate::admin::{Api, Caller, Error, Who};
use crate::broker::{Broker, Key, Vhost};

/// A vhost or a user that the path names exists, or the request ends in 404.
pub struct Scope {
    pub caller: Caller,
    broker: Arc<Broker>,
    names: Names,
    /// The vhosts that the caller's back end allows. `None` if the node's own permissions decide, or the tags.
    admitted: Option<BTreeSet<String>>,
}

#[derive(Default, Deserialize)]
struct Names {
    vhost: Option<String>,
    user: Option<String>,
}

impl FromRequestParts<Arc<Api>> for Scope {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Error> {
        let path = Option::<Path<Names>>::from_request_parts(parts, api).await.map_err(Error::bad_request)?;
        let names = path.map(|Path(names)| names).unwrap_or_default();
        if let Some(user) = &names.user {
            api.broker.user(user).ok_or_else(|| Key::User(user.clone()).not_found())?;
        }
        if let Some(vhost) = &names.vhost {
            api.broker.vhost(vhost)?;
        }
        let caller = Caller::from_request_parts(parts, api).await?;
        let admitted = match caller.stored_name().is_some() || caller.is(Who::Administrator) {
            true => None,
            false => {
                let mut vhosts = api.broker.vhosts();
                vhosts.retain(|vhost| names.vhost.as_ref().is_none_or(|name| *name == vhost.name));
                Some(caller.admitted_among(&vhosts).await?)
            }
        };
        Ok(Self { caller, broker: api.broker.clone(), names, admitted })
    }
}

impl Scope {
    /// Whether the path names this vhost or none, whoever asks.
    pub fn names_vhost(&self, name: &str) -> bool {
        self.names.vhost.as_ref().is_none_or(|vhost| vhost == name)
    }

    pub fn has_vhost(&self, name: &str) -> bool {
        self.names_vhost(name) && self.broker.vhost(name).is_ok_and(|vhost| self.sees(&vhost))
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.names.user.as_ref().is_none_or(|user| user == name)
    }

    fn sees(&self, vhost: &Vhost) -> bool {
        let is_stored = || self.caller.stored_name().is_some_and(|name| vhost.admits(name));
        self.caller.is(Who::Administrator)
            || self.admitted.as_ref().map_or_else(is_stored, |all| all.contains(&vhost.name))
    }

    /// Those whose queues, exchanges and policies the caller may see, by name.
    pub fn vhosts(&self) -> Vec<Arc<Vhost>> {
        self.select(|vhost| self.sees(vhost))
    }

    /// Those that the caller may see from outside, by name: their limits, totals and consumers.
    pub fn observed_vhosts(&self) -> Vec<Arc<Vhost>> {
        self.select(|vhost| self.caller.is(Who::Monitoring) || self.sees(vhost))
    }

    fn select(&self, allowed: impl Fn(&Vhost) -> bool) -> Vec<Arc<Vhost>> {
        let mut vhosts = self.broker.vhosts();
        vhosts.retain(|vhost| self.names_vhost(&vhost.name) && allowed(vhost));
        vhosts.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        vhosts
    }
}
