//! Turning new clients away, for a pause or for maintenance.

use axum::http::StatusCode;

use crate::admin::{Error, Routes, State, Who};
use crate::transport::Intake;

pub fn routes() -> Routes {
    Routes::new()
        .post("/api/node/listeners/suspend", Who::Administrator, async |api| set(api, Intake::Suspended))
        .post("/api/node/listeners/resume", Who::Administrator, async |api| set(api, Intake::Open))
        .post("/api/node/maintenance", Who::Administrator, async |api| set(api, Intake::Maintenance))
}

fn set(api: State, intake: Intake) -> Result<StatusCode, Error> {
    api.require_running()?;
    if std::mem::replace(&mut *api.node.intake.lock(), intake) != intake {
        tracing::warn!("the listeners {} new clients", if intake == Intake::Open { "take" } else { "turn away" });
    }
    if intake == Intake::Maintenance {
        // A shovel's own end has no port, and would only connect again.
        api.connections.close(|one| one.client.local.port() != 0, "Node was put into maintenance mode");
    }
    Ok(StatusCode::NO_CONTENT)
}
