//! `/api/policies` and `/api/operator-policies`, which differ in one flag.

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use serde_json::{Value, json};

use super::losses::LimitChange;
use super::{Body, Error, Routes, Scope, State, View, Who, change};
use crate::broker::{Broker, Definition, Key};
use crate::ops::definitions::describe;
use crate::ops::definitions::forms::Policy;

pub fn routes() -> Routes {
    of_kind::<false>("/api/policies", Who::Policymaker)
        .merge(of_kind::<true>("/api/operator-policies", Who::Administrator))
}

fn of_kind<const OPERATOR: bool>(all: &str, author: Who) -> Routes {
    let one = &format!("{all}/{{vhost}}/{{name}}");
    Routes::new()
        .get(all, Who::Management, list::<OPERATOR>)
        .get(&format!("{all}/{{vhost}}"), Who::Management, list::<OPERATOR>)
        .get(one, author, show::<OPERATOR>)
        .put(one, author, put::<OPERATOR>)
        .delete(one, author, clear::<OPERATOR>)
}

type VhostAndName = Path<(String, String)>;

async fn list<const OPERATOR: bool>(api: State, scope: Scope, view: View) -> Result<Response, Error> {
    let wanted = |key: &Key| matches!(key, Key::Policy { vhost, operator, .. } if *operator == OPERATOR && scope.has_vhost(vhost));
    let all = api.broker.definitions(wanted);
    view.values(|| all.into_iter().filter_map(describe::policy).collect()).await
}

async fn show<const OPERATOR: bool>(api: State, Path((vhost, name)): VhostAndName) -> Result<Json<Value>, Error> {
    let key = Key::Policy { vhost, operator: OPERATOR, name };
    Ok(Json(api.broker.definition(&key).and_then(describe::policy).ok_or_else(|| key.not_found())?))
}

async fn put<const OPERATOR: bool>(
    api: State,
    Path((vhost, name)): VhostAndName,
    request: LimitChange,
    Body(policy): Body<Policy>,
) -> Result<Response, Error> {
    let (body, spec) = (json!(policy), policy.named(name, OPERATOR));
    let change = change::declare(&api, Definition::Policy { vhost: vhost.clone(), spec: spec.clone() });
    let preview = move |broker: &Broker| {
        spec.check_pattern()?;
        broker.preview_policies(&vhost, &[spec], None)
    };
    request.carry_out(body, preview, change).await
}

/// Another policy may then apply.
async fn clear<const OPERATOR: bool>(
    api: State,
    Path((vhost, name)): VhostAndName,
    request: LimitChange,
) -> Result<Response, Error> {
    let key = Key::Policy { vhost: vhost.clone(), operator: OPERATOR, name };
    let change = change::remove(&api, key.clone());
    request.carry_out(json!({}), move |broker: &Broker| broker.preview_policies(&vhost, &[], Some(&key)), change).await
}
