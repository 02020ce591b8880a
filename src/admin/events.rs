//! `/api/events`: the event logs of all nodes, as one.

use axum::Json;
use axum::extract::{Query, RawQuery};
use serde::{Deserialize, Serialize};

use super::{Caller, Error, Others, Routes, Scope, State, Who};
use crate::events::{self, Event, parse_time};

const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 10_000;

pub fn routes() -> Routes {
    Routes::new().get("/api/events", Who::Management, list)
}

/// A misspelt one must not widen the answer.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    since: Option<String>,
    until: Option<String>,
    vhost: Option<String>,
    user: Option<String>,
    name: Option<String>,
    /// Between commas.
    kind: Option<String>,
    limit: Option<usize>,
}

#[derive(Default, Serialize, Deserialize)]
struct Page {
    /// Oldest first.
    events: Vec<Event>,
    /// Whether the limit has left out older ones.
    more: bool,
    /// The nodes that have answered.
    nodes: Vec<String>,
    /// Those that have not. What only they know is missing.
    unreachable: Vec<String>,
}

impl TryFrom<Parameters> for events::Query {
    type Error = String;

    fn try_from(Parameters { since, until, vhost, user, name, kind, limit }: Parameters) -> Result<Self, String> {
        let time =
            |name, text: Option<String>| text.map(|text| parse_time(&text).map_err(|why| format!("{name}: {why}")));
        let (since, until) = (time("since", since).transpose()?, time("until", until).transpose()?);
        let limit = Some(limit.unwrap_or(DEFAULT_LIMIT)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
        let limit = limit.ok_or_else(|| format!("limit: expected a number from 1 to {MAX_LIMIT}"))?;
        if since.zip(until).is_some_and(|(since, until)| until < since) {
            return Err("until: it is before since".into());
        }
        let kinds = kind.iter().flat_map(|all| all.split(',')).map(String::from).collect();
        Ok(Self { since, until, vhost, user, name, kinds, limit })
    }
}

async fn list(
    api: State,
    scope: Scope,
    others: Others,
    RawQuery(asked): RawQuery,
    Query(parameters): Query<Parameters>,
) -> Result<Json<Page>, Error> {
    let query = events::Query::try_from(parameters).map_err(Error::bad_request)?;
    let (theirs, node) = (others.fetch(asked.as_deref().unwrap_or_default()).await, api.clone());
    let gather = move || {
        let events = node.broker.events.read(&query, |event| is_visible(&scope, event)).map_err(Error::internal)?;
        let mut page = Page { events, nodes: vec![node.name().into()], ..Page::default() };
        for Page { events, more, nodes, .. } in theirs.iter().filter_map(|text| serde_json::from_slice(text).ok()) {
            page.events.extend::<Vec<_>>(events);
            page.nodes.extend(nodes);
            page.more |= more;
        }
        page.more |= query.conclude(&mut page.events);
        let members = node.cluster().and_then(|cluster| cluster.outline()).into_iter().flat_map(|view| view.nodes);
        page.unreachable = members.map(|member| member.name).filter(|name| !page.nodes.contains(name)).collect();
        Ok(Json(page))
    };
    api.offload(gather).await?
}

/// It takes what it takes to list the event's subject.
fn is_visible(scope: &Scope, event: &Event) -> bool {
    let (caller, subject) = (&scope.caller, event.kind.split('.').next().unwrap_or_default());
    let is_in_scope = || event.vhost.as_ref().is_some_and(|vhost| scope.has_vhost(vhost));
    match subject {
        _ if caller.is(Who::Administrator) => true,
        "queue" | "exchange" | "binding" | "policy" | "operator" | "vhost" => is_in_scope(),
        "parameter" => caller.is(Who::Policymaker) && is_in_scope(),
        "connection" => is_in_scope() && (caller.is(Who::Monitoring) || is_own(caller, event)),
        "alarm" | "node" | "leader" | "events" => caller.is(Who::Monitoring),
        _ => event.kind == "user.authentication.failure" && caller.is(Who::Monitoring),
    }
}

/// Two back ends may each have a user of that name.
fn is_own(caller: &Caller, event: &Event) -> bool {
    matches!(caller, Caller::User(user, _) if event.details.get("login").is_some_and(|login| *login == user.qualified_name()))
}
