//! `/api/attention`: the doctor's findings.

use axum::Json;
use serde::Deserialize;

use super::{Error, Others, Routes, Scope, State, Who, connections};
use crate::ops::doctor::{self, Finding, Visible};

pub fn routes() -> Routes {
    Routes::new().get("/api/attention", Who::Management, list).get("/api/attention/{vhost}", Who::Management, list)
}

async fn list(api: State, scope: Scope, others: Others) -> Result<Json<Vec<Finding>>, Error> {
    let probes =
        async { if scope.caller.is(Who::Monitoring) { api.broker.chain().examine().await } else { Vec::new() } };
    let ((theirs, backends), node) = (tokio::join!(others.ask_and_count(""), probes), api.clone());
    let is_relayed = api.cluster().is_some() && others.is_empty();
    let examine = move || {
        let theirs = theirs.into_iter().flat_map(|list| Vec::<Finding>::deserialize(list).unwrap_or_default());
        let (connections, access) = (connections::within(&node, &scope), scope.caller.is(Who::Administrator));
        let view = node.cluster().and_then(|cluster| cluster.view());
        // Their reasons are for those who may list them.
        let links = scope.caller.is(Who::Monitoring).then(|| (node.node.shovels.clone(), node.node.federation.clone()));
        let mut churners = node.connections.short_lived.all();
        churners.retain(|one| scope.has_vhost(&one.vhost) && scope.caller.sees_user(&one.user, one.backend));
        let certificate = node.node.tls.as_ref().map(|tls| tls.expires());
        let visible = Visible { vhosts: scope.vhosts(), connections, access, backends, churners, certificate, links };
        Json(doctor::examine(&node.broker, view.as_ref(), &visible, (!is_relayed).then(|| theirs.collect())))
    };
    api.offload(examine).await
}
