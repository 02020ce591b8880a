//! `/api/bindings`, and the bindings of one queue or exchange.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::exchanges::{Name, VhostAndName};
use super::{Body, Caller, Error, Routes, Scope, State, View, Who, change, fields, phash, sorted};
use crate::broker::{BindingSpec, Broker, Exchange, Vhost};
use crate::exception::{Exception, ReplyCode};
use crate::ops::definitions::describe;
use crate::routing::Destination;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'~');

pub fn routes() -> Routes {
    const BETWEEN: &str = "/api/bindings/{vhost}/e/{source}/{kind}/{destination}";
    const ONE: &str = "/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}";
    Routes::new()
        .get("/api/bindings", Who::Management, list)
        .get("/api/bindings/{vhost}", Who::Management, list)
        .get("/api/queues/{vhost}/{queue}/bindings", Who::Management, list_to_queue)
        .get("/api/exchanges/{vhost}/{exchange}/bindings/source", Who::Management, list_from_exchange)
        .get("/api/exchanges/{vhost}/{exchange}/bindings/destination", Who::Management, list_to_exchange)
        .get(BETWEEN, Who::Management, list_between)
        .post(BETWEEN, Who::Management, bind)
        .get(ONE, Who::Management, show)
        .delete(ONE, Who::Management, unbind)
}

#[derive(Deserialize)]
struct Ends {
    vhost: String,
    source: Name,
    kind: Kind,
    destination: String,
    /// A `properties_key`.
    #[serde(default)]
    key: String,
}

#[derive(Deserialize)]
enum Kind {
    #[serde(rename = "q")]
    Queue,
    #[serde(rename = "e")]
    Exchange,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declaration {
    routing_key: String,
    arguments: Map<String, Value>,
}

impl Ends {
    fn destination(&self) -> Destination {
        match self.kind {
            Kind::Queue => Destination::Queue(self.destination.clone()),
            Kind::Exchange => Destination::Exchange(Name::from(self.destination.clone()).0),
        }
    }

    fn between(&self, broker: &Broker, vhost: &Vhost) -> Vec<BindingSpec> {
        let mut bindings = to(broker, vhost, &self.destination());
        bindings.retain(|binding| binding.source == self.source.0);
        bindings
    }

    /// The binding that exists already, whose numbers may be of other widths, and so give another key.
    fn equivalent(&self, broker: &Broker, vhost: &Vhost, spec: &BindingSpec) -> Option<BindingSpec> {
        if spec.arguments.is_empty() {
            return None;
        }
        let (all, arguments) = (self.between(broker, vhost), spec.arguments.canonical());
        all.into_iter().find(|one| one.routing_key == spec.routing_key && one.arguments.canonical() == arguments)
    }

    fn find(&self, broker: &Broker) -> Result<BindingSpec, Exception> {
        let all = self.between(broker, &*broker.vhost(&self.vhost)?);
        // Some clients escape the key once too seldom, which leaves the routing key itself.
        let by_routing_key = || all.iter().find(|one| one.arguments.is_empty() && one.routing_key == self.key);
        let found = all.iter().find(|one| properties_key(one) == self.key).or_else(by_routing_key);
        found.cloned().ok_or_else(|| self.not_found())
    }

    fn not_found(&self) -> Exception {
        let Self { vhost, source: Name(source), destination, key, .. } = self;
        ReplyCode::NotFound
            .because(format_args!("no binding '{key}' from '{source}' to '{destination}' in vhost '{vhost}'"))
    }
}

fn from(broker: &Broker, vhost: &Arc<Vhost>, source: &Exchange) -> Vec<BindingSpec> {
    if !source.is_default() {
        return broker.bindings(source);
    }
    sorted::queues(std::slice::from_ref(vhost)).iter().map(|queue| BindingSpec::implied(&queue.spec.name)).collect()
}

/// As in RabbitMQ, what does not exist has none.
fn to(broker: &Broker, vhost: &Vhost, destination: &Destination) -> Vec<BindingSpec> {
    let Ok(mut bindings) = broker.bindings_to(vhost, destination) else { return Vec::new() };
    if let Destination::Queue(name) = destination {
        bindings.push(BindingSpec::implied(name));
    }
    bindings.sort_by(|a, b| (&a.source, &a.routing_key).cmp(&(&b.source, &b.routing_key)));
    bindings
}

async fn reply(
    api: State,
    vhosts: Vec<Arc<Vhost>>,
    view: View,
    find: impl Fn(&Broker, &Arc<Vhost>) -> Vec<BindingSpec> + Send + 'static,
) -> Result<Response, Error> {
    let all = move || {
        let of = |vhost: Arc<Vhost>| find(&api.broker, &vhost).into_iter().map(move |spec| (vhost.clone(), spec));
        vhosts.into_iter().flat_map(of).collect()
    };
    view.list(all, |(_, spec)| spec.routing_key.clone(), |(vhost, spec), out| out.extend(describe(&vhost.name, spec)))
        .await
}

async fn list(api: State, scope: Scope, view: View) -> Result<Response, Error> {
    reply(api, scope.vhosts(), view, |broker, vhost| {
        sorted::exchanges(vhost).iter().flat_map(|source| from(broker, vhost, source)).collect()
    })
    .await
}

async fn list_from_exchange(
    api: State,
    scope: Scope,
    Path((_, Name(name))): VhostAndName,
    view: View,
) -> Result<Response, Error> {
    reply(api, scope.vhosts(), view, move |broker, vhost| {
        vhost.exchange(&name).map(|source| from(broker, vhost, &source)).unwrap_or_default()
    })
    .await
}

async fn list_to_exchange(
    api: State,
    scope: Scope,
    Path((_, Name(name))): VhostAndName,
    view: View,
) -> Result<Response, Error> {
    let destination = Destination::Exchange(name);
    reply(api, scope.vhosts(), view, move |broker, vhost| to(broker, vhost, &destination)).await
}

async fn list_to_queue(
    api: State,
    scope: Scope,
    Path((_, name)): Path<(String, String)>,
    view: View,
) -> Result<Response, Error> {
    let destination = Destination::Queue(name);
    reply(api, scope.vhosts(), view, move |broker, vhost| to(broker, vhost, &destination)).await
}

async fn list_between(api: State, scope: Scope, Path(ends): Path<Ends>, view: View) -> Result<Response, Error> {
    reply(api, scope.vhosts(), view, move |broker, vhost| ends.between(broker, vhost)).await
}

async fn show(api: State, Path(ends): Path<Ends>, view: View) -> Result<Response, Error> {
    let binding = ends.find(&api.broker)?;
    view.show(move |out| out.extend(describe(&ends.vhost, &binding))).await
}

async fn bind(
    api: State,
    caller: Caller,
    Path(ends): Path<Ends>,
    Body(Declaration { routing_key, arguments }): Body<Declaration>,
) -> Result<impl IntoResponse, Error> {
    let session = caller.session(&api.connections, &ends.vhost).await?;
    let arguments = fields::from_json(&arguments).map_err(Error::bad_request)?;
    let spec = BindingSpec { destination: ends.destination(), source: ends.source.0.clone(), routing_key, arguments };
    let key = properties_key(&ends.equivalent(&api.broker, &session.vhost, &spec).unwrap_or_else(|| spec.clone()));
    let location = [ends.destination, key].map(|part| utf8_percent_encode(&part, ESCAPED_IN_PATH).to_string());
    change::durably(&api, async move { session.bind(spec).await }).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, location.join("/"))]))
}

async fn unbind(api: State, caller: Caller, Path(ends): Path<Ends>) -> Result<StatusCode, Error> {
    let session = caller.session(&api.connections, &ends.vhost).await?;
    change::delete(&api, ends.not_found(), async move {
        let spec = session.broker.find_to_delete(|| ends.find(&session.broker)).await?;
        session.unbind(spec).await
    })
    .await
}

fn describe(vhost: &str, binding: &BindingSpec) -> Value {
    let mut fields = describe::binding(vhost, binding);
    fields["properties_key"] = properties_key(binding).into();
    fields
}

/// Tells apart the bindings between the same two ends, in one segment of a path. It is the same as RabbitMQ's.
fn properties_key(BindingSpec { routing_key, arguments, .. }: &BindingSpec) -> String {
    let key = utf8_percent_encode(routing_key, ESCAPED).to_string().replace("%20", "+");
    if arguments.is_empty() {
        return if key.is_empty() { "~".into() } else { key };
    }
    format!("{key}~{}", BASE64_URL_SAFE_NO_PAD.encode(phash::of_table(arguments).to_be_bytes()))
}
