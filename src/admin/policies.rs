//! `/api/policies` and `/api/operator-policies`, which differ in one flag.

use axum::extract::Path;
use axum::response::Response;
use serde_json::json;

use super::losses::LimitChange;
use super::{Body, Error, Precondition, Routes, Scope, State, View, Who};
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
        .get(&format!("{one}/matches"), Who::Management, list_matches::<OPERATOR>)
        .put(one, author, put::<OPERATOR>)
        .conditional()
        .delete(one, author, clear::<OPERATOR>)
        .conditional()
}

type VhostAndName = Path<(String, String)>;

async fn list<const OPERATOR: bool>(api: State, scope: Scope, view: View) -> Result<Response, Error> {
    let wanted = |key: &Key| matches!(key, Key::Policy { vhost, operator, .. } if *operator == OPERATOR && scope.has_vhost(vhost));
    let all = api.broker.definitions(wanted);
    view.values(|| all.into_iter().filter_map(describe::policy).collect()).await
}

async fn show<const OPERATOR: bool>(api: State, Path((vhost, name)): VhostAndName) -> Result<Response, Error> {
    Precondition::show(&api, &Key::Policy { vhost, operator: OPERATOR, name }, describe::policy)
}

async fn list_matches<const OPERATOR: bool>(
    api: State,
    Path((vhost, name)): VhostAndName,
    view: View,
) -> Result<Response, Error> {
    let broker = api.broker.clone();
    let all = api.offload(move || broker.policy_matches(&vhost, OPERATOR, &name)).await??;
    view.list(|| all, |one| one.name.clone(), |one, out| out.extend(json!(one))).await
}

async fn put<const OPERATOR: bool>(
    api: State,
    Path((vhost, name)): VhostAndName,
    only: Precondition,
    request: LimitChange,
    Body(policy): Body<Policy>,
) -> Result<Response, Error> {
    let key = Key::Policy { vhost: vhost.clone(), operator: OPERATOR, name: name.clone() };
    only.current(&api, &key)?;
    let (body, spec) = (json!(policy), policy.named(name, OPERATOR));
    let change = only.replace(&api, key, Some(Definition::Policy { vhost: vhost.clone(), spec: spec.clone() }));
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
    only: Precondition,
    request: LimitChange,
) -> Result<Response, Error> {
    let key = Key::Policy { vhost: vhost.clone(), operator: OPERATOR, name };
    api.broker.find_to_delete(|| api.broker.definition(&key).ok_or_else(|| key.not_found())).await?;
    only.current(&api, &key)?;
    let change = only.replace(&api, key.clone(), None);
    request.carry_out(json!({}), move |broker: &Broker| broker.preview_policies(&vhost, &[], Some(&key)), change).await
}
