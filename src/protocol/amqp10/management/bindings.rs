//! `/bindings`.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};
use url::form_urlencoded;

use super::body::Body;
use super::names::{self, decode};
use super::reply::{Answer, Failure, Reply, Status};
use crate::broker::{BindingSpec, Position};
use crate::client::Session;
use crate::message::Table;
use crate::message::amqp10::{Value, Writer};
use crate::routing::Destination;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub async fn bind(session: &Session, body: Value<'_>) -> Answer {
    let known = ["source", "destination_queue", "destination_exchange", "binding_key", "arguments"];
    let body = Body::new(body, "binding field", &known)?;
    let destination = destination(body.text("destination_queue")?, body.text("destination_exchange")?);
    let (Some(source), Some(destination)) = (body.text("source")?, destination) else {
        return Err(
            Status::BadRequest.because("a binding has a source, and a destination_queue or destination_exchange")
        );
    };
    let routing_key = body.text("binding_key")?.unwrap_or_default().into();
    let spec = BindingSpec { source: source.into(), destination, routing_key, arguments: body.arguments()? };
    check_names(&spec)?;
    Ok(Reply::no_content(session.bind(spec).await?.position))
}

/// `segment` is the end of a binding's [`location`]. One that does not exist counts as removed.
pub async fn unbind(session: &Session, segment: &str) -> Answer {
    let field = |name: &str| segment.split(';').find_map(|field| field.strip_prefix(name)?.strip_prefix('='));
    let optional = |name| field(name).map(decode).transpose();
    let destination = destination(optional("dstq")?, optional("dste")?);
    let (Some(source), Some(destination), Some(routing_key), Some(hash)) =
        (optional("src")?.filter(|source| !source.is_empty()), destination, optional("key")?, field("args"))
    else {
        return Err(Status::BadRequest.because(format_args!("bad binding path segment '{segment:.1000}'")));
    };
    let plain = BindingSpec { source, destination, routing_key, arguments: Table::default() };
    check_names(&plain)?;
    if hash.is_empty() {
        return Ok(Reply::no_content(session.unbind(plain).await?.position));
    }
    session.check_binding(&plain).await?;
    let find = || alike(session, &plain).into_iter().find(|one| hash_of(&one.arguments) == hash);
    if find().is_none() {
        session.broker.refresh_definitions().await?;
    }
    Ok(Reply::no_content(match find() {
        Some(spec) => session.unbind(spec).await?.position,
        None => Position::default(),
    }))
}

/// As in RabbitMQ, this needs no permission.
pub fn list(session: &Session, query: &str) -> Answer {
    let field = |name| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value);
    let (Some(source), Some(destination), Some(key)) =
        (field("src"), destination(field("dstq"), field("dste")), field("key"))
    else {
        return Err(Status::BadRequest.because("the query must have src, key, and dstq or dste"));
    };
    let plain =
        BindingSpec { source: source.into(), destination, routing_key: key.into(), arguments: Table::default() };
    let found = alike(session, &plain);
    Ok(Reply::new(Status::Ok, Position::default(), |body| {
        body.list(|list| found.iter().for_each(|one| _ = list.map(|map| describe(one, map))));
    }))
}

fn destination<T: Into<String>>(queue: Option<T>, exchange: Option<T>) -> Option<Destination> {
    queue.map(|name| Destination::Queue(name.into())).or(exchange.map(|name| Destination::Exchange(name.into())))
}

fn check_names(spec: &BindingSpec) -> Result<(), Failure> {
    names::check_exchange(&spec.source)?;
    match &spec.destination {
        Destination::Queue(name) => names::check(name),
        Destination::Exchange(name) => names::check_exchange(name),
    }
}

/// The bindings that differ from this one at most in their arguments.
fn alike(session: &Session, spec: &BindingSpec) -> Vec<BindingSpec> {
    let Ok(mut all) = session.broker.bindings_to(&session.vhost, &spec.destination) else { return Vec::new() };
    if let Destination::Queue(name) = &spec.destination {
        all.push(BindingSpec::implied(name));
    }
    all.retain(|one| one.source == spec.source && one.routing_key == spec.routing_key);
    all
}

fn describe(spec: &BindingSpec, map: &mut Writer<'_>) {
    match &spec.destination {
        Destination::Queue(name) => map.put("destination_queue").string(name),
        Destination::Exchange(name) => map.put("destination_exchange").string(name),
    };
    map.put("source").string(&spec.source).put("binding_key").string(&spec.routing_key);
    map.put("location").string(location(spec));
    spec.arguments.write_amqp10(map.put("arguments"));
}

/// Clients put this together themselves for a binding without arguments.
fn location(spec: &BindingSpec) -> String {
    let (kind, destination) = match &spec.destination {
        Destination::Queue(name) => ("dstq", name),
        Destination::Exchange(name) => ("dste", name),
    };
    let [source, destination, key] =
        [&spec.source, destination, &spec.routing_key].map(|text| utf8_percent_encode(text, ESCAPED));
    format!("/bindings/src={source};{kind}={destination};key={key};args={}", hash_of(&spec.arguments))
}

fn hash_of(arguments: &Table) -> String {
    if arguments.is_empty() {
        return String::new();
    }
    BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(arguments.canonical().to_raw(&mut Vec::new()).bytes())[..12])
}
