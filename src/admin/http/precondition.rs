//! `If-Match` and `If-None-Match`, by which a change is made only to the definition that its author has seen.

use std::convert::Infallible;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::change;
use crate::admin::{Error, State};
use crate::broker::{Change, Definition, Key};
use crate::exception::{Exception, ReplyCode};

#[derive(Clone)]
pub struct Precondition {
    /// `*`, or entity tags.
    must_match: Option<String>,
    pub must_be_new: bool,
}

impl<S: Sync> FromRequestParts<S> for Precondition {
    type Rejection = Infallible;

    async fn from_request_parts(Parts { headers, .. }: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let must_match = headers.get(header::IF_MATCH).map(|tags| String::from_utf8_lossy(tags.as_bytes()).into());
        Ok(Self { must_match, must_be_new: headers.contains_key(header::IF_NONE_MATCH) })
    }
}

fn entity_tag(definition: &Definition) -> String {
    let digest = Sha256::digest(serde_json::to_vec(definition).unwrap_or_default());
    format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(digest))
}

fn changed(key: &Key) -> Exception {
    ReplyCode::ResourceLocked.because(format_args!("somebody has changed the {key} meanwhile"))
}

impl Precondition {
    /// The answer to a GET, with the `ETag` that a later change can name.
    pub fn show(api: &State, key: &Key, describe: fn(Definition) -> Option<Value>) -> Result<Response, Error> {
        let definition = api.broker.definition(key).ok_or_else(|| key.not_found())?;
        Ok(([(header::ETAG, entity_tag(&definition))], Json(describe(definition))).into_response())
    }

    /// Pass its error through [`Self::refused`].
    pub fn check(&self, key: &Key, current: Option<&Definition>) -> Result<(), Exception> {
        match (current, self.must_match.as_deref()) {
            (Some(_), _) if self.must_be_new => {
                Err(ReplyCode::ResourceLocked.because(format_args!("the {key} already exists")))
            }
            (None, Some(_)) => Err(key.not_found()),
            // A proxy that compresses a reply marks its tag as weak.
            (Some(current), Some(tags)) if tags != "*" && !tags.contains(&entity_tag(current)) => Err(changed(key)),
            _ => Ok(()),
        }
    }

    pub fn refused(refusal: Exception) -> Error {
        if refusal.code == ReplyCode::ResourceLocked { Error::exists(refusal.text) } else { refusal.into() }
    }

    /// The definition with this key, if it is as the request demands.
    pub fn current(&self, api: &State, key: &Key) -> Result<Option<Definition>, Error> {
        let current = api.broker.definition(key);
        self.check(key, current.as_ref()).map(|()| current).map_err(Self::refused)
    }

    /// Declares the definition with this key or, given `None`, removes it.
    pub async fn replace(&self, api: &State, key: Key, new: Option<Definition>) -> Result<StatusCode, Error> {
        if self.must_match.is_none() && !self.must_be_new {
            return match new {
                Some(new) => change::declare(api, new).await,
                None => change::remove(api, key).await,
            };
        }
        let (expected, conflict) = (self.current(api, &key)?.map(Box::new), changed(&key));
        let status = change::put_status(expected.is_none() && new.is_some());
        let applied = change::apply(api, Change::Swap { key, expected, new: new.map(Box::new) }).await?;
        if applied.conflict { Err(Self::refused(conflict)) } else { Ok(status) }
    }
}
