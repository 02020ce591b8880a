//! `/api/vhosts`.

use axum::extract::Path;
use axum::http::StatusCode;

use super::{Error, State};
use crate::broker::{Change, Definition, VhostSpec};

pub async fn add(api: State, Path(name): Path<String>) -> Result<StatusCode, Error> {
    let applied = api.broker.apply(Change::Declare(Definition::Vhost(VhostSpec { name, ..VhostSpec::default() })))?;
    api.broker.synced(applied.position).await.map_err(Error::internal)?;
    Ok(if applied.changed { StatusCode::CREATED } else { StatusCode::NO_CONTENT })
}
