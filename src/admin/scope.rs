//! The names in a route's path, for a handler that serves a list and its narrower forms alike.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use serde::Deserialize;

use super::change::missing;
use super::{Api, Error};
use crate::broker::{Broker, Key, Vhost};

/// A vhost or a user that the path names exists, or the request ends in 404.
#[derive(Default, Deserialize)]
pub struct Scope {
    vhost: Option<String>,
    user: Option<String>,
}

impl FromRequestParts<Arc<Api>> for Scope {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Error> {
        let path = Option::<Path<Self>>::from_request_parts(parts, api).await.map_err(Error::bad_request)?;
        let scope = path.map(|Path(scope)| scope).unwrap_or_default();
        if let Some(user) = &scope.user {
            api.broker.user(user).ok_or_else(|| missing(&Key::User(user.clone())))?;
        }
        if let Some(vhost) = &scope.vhost {
            api.broker.vhost(vhost)?;
        }
        Ok(scope)
    }
}

impl Scope {
    pub fn has_vhost(&self, name: &str) -> bool {
        self.vhost.as_ref().is_none_or(|vhost| vhost == name)
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.user.as_ref().is_none_or(|user| user == name)
    }

    /// By name.
    pub fn vhosts(&self, broker: &Broker) -> Vec<Arc<Vhost>> {
        let mut vhosts = broker.vhosts();
        vhosts.retain(|vhost| self.has_vhost(&vhost.name));
        vhosts.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        vhosts
    }
}
