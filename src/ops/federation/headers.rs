//! What a link records in the messages that it brings, and in the bindings that it sends upstream.

use super::plan::LinkKey;
use crate::message::amqp10::{CC, Head};
use crate::message::{Format, HeaderValue, Properties, Table, Value};
use crate::ops::shovel::{Incoming, Intake, Uri, sections};
use crate::routing::{Downstream, RECEIVED_FROM};

/// The argument that lists the links which a binding has crossed, the last one first.
const BOUND_FROM: &str = "x-bound-from";

fn take_hops(table: &mut Table, key: &str) -> Vec<Value> {
    if let Some(Value::Array(hops)) = table.remove(key) { hops } else { Vec::new() }
}

fn prepend(table: &mut Table, key: &str, hop: Table, earlier: Vec<Value>) {
    table.insert(key, Value::Array([Value::Table(hop)].into_iter().chain(earlier).collect()));
}

fn field<'a>(hop: &'a Value, key: &str) -> Option<&'a Value> {
    hop.as_table()?.get(key)
}

/// A user's name means nothing on another broker, unless that is trusted.
fn rewrite(message: &mut Incoming, trusts_user_id: bool, edit: impl FnOnce(&Incoming, &mut Table)) {
    if message.format == Format::Amqp10 {
        annotate(message, edit);
        if !trusts_user_id && let Some(head) = sections::without_user_id(&message.properties, message.body.len()) {
            message.properties = head;
        }
    } else if let Some(own) = Properties::decode(&message.properties) {
        let kept = Properties { user_id: own.user_id.filter(|_| trusts_user_id), ..own };
        message.properties = kept.encode_with_headers(|headers| edit(message, headers));
    }
}

/// Of all headers, only the links that the message has crossed.
fn history(message: &Incoming) -> Table {
    Table::from_iter(message.header(RECEIVED_FROM).map(|hops| (RECEIVED_FROM, hops)))
}

/// In AMQP 1.0 a link's headers are annotations, so the bare message stays as it is.
fn annotate(message: &mut Incoming, edit: impl FnOnce(&Incoming, &mut Table)) {
    let (head, mut headers) = (Head::stored(&message.properties), history(message));
    if let Some(keys) = head.annotations.get(CC) {
        headers.insert("CC", HeaderValue::Amqp10(keys).decode());
    }
    edit(message, &mut headers);
    let removed = headers.remove("CC").is_none().then_some(CC);
    message.properties = sections::with_headers(&head, &headers, removed);
}

/// `cluster` is the upstream's name.
pub fn exchange_intake(
    key: &LinkKey,
    here: Downstream,
    trusts_user_id: bool,
    (uri, cluster): (&Uri, Option<&str>),
) -> Intake {
    let mut hop = Table::from_iter([
        ("uri", Value::from(&*uri.to_string())),
        ("exchange", key.name_there.as_str().into()),
        ("redelivered", Value::Bool(false)),
    ]);
    cluster.inspect(|&name| hop.insert("cluster-name", name.into()));
    hop.insert("vhost", uri.vhost.as_str().into());
    Box::new(move |message| {
        // An upstream without the exchange type for this sends everything.
        if !here.admits(history(message).to_raw(&mut Vec::new())) {
            return false;
        }
        rewrite(message, trusts_user_id, |message, headers| {
            let (mut hop, earlier) = (hop.clone(), take_hops(headers, RECEIVED_FROM));
            hop.insert("redelivered", Value::Bool(message.redelivered));
            prepend(headers, RECEIVED_FROM, hop, earlier);
        });
        true
    })
}

/// A message may go to and fro between queues, so each upstream has one entry, which counts its visits.
pub fn queue_intake(key: &LinkKey, trusts_user_id: bool, uri: &Uri) -> Intake {
    let origin = [("uri", Value::from(&*uri.to_string())), ("queue", key.name_there.as_str().into())];
    Box::new(move |message| {
        rewrite(message, trusts_user_id, |message, headers| {
            let mut earlier = take_hops(headers, RECEIVED_FROM);
            if earlier.is_empty() {
                headers.insert("x-original-exchange", Value::String(message.exchange.clone()));
                headers.insert("x-original-routing-key", Value::String(message.routing_key.clone()));
            }
            headers.remove("CC").into_iter().for_each(|keys| headers.insert("x-original-cc", keys));
            let is_own = |hop: &mut Value| origin.iter().all(|(key, value)| field(hop, key) == Some(value));
            let visits =
                earlier.extract_if(.., is_own).filter_map(|hop| field(&hop, "visit-count")?.as_integer()).last();
            let visits = Value::I64(visits.unwrap_or(0).saturating_add(1));
            let more = [("redelivered", Value::Bool(message.redelivered)), ("visit-count", visits)];
            prepend(headers, RECEIVED_FROM, origin.iter().cloned().chain(more).collect(), earlier);
        });
        true
    })
}

/// A binding's arguments as they go to the upstream with that cluster name and vhost. `None` if it has travelled far
/// enough, or has come from there. `sender` tells it from the same binding of another exchange.
pub fn onward(mut arguments: Table, here: &Downstream, sender: &str, there: (Option<&str>, &str)) -> Option<Table> {
    let earlier = take_hops(&mut arguments, BOUND_FROM);
    let left = earlier.first().map_or(Some(i64::MAX), |last| field(last, "hops")?.as_integer()?.checked_sub(1))?;
    let is_from_there = |hop: &Value| {
        let text = |key| field(hop, key)?.as_str();
        there.0.is_some() && (text("cluster-name"), text("vhost")) == (there.0, Some(there.1))
    };
    if left < 1 || earlier.iter().any(is_from_there) {
        return None;
    }
    let hop = Table::from_iter([
        ("cluster-name", Value::from(here.cluster.as_str())),
        ("vhost", here.vhost.as_str().into()),
        ("exchange", sender.into()),
        ("hops", Value::I16(left.min(here.max_hops).try_into().unwrap_or(i16::MAX))),
    ]);
    prepend(&mut arguments, BOUND_FROM, hop, earlier);
    Some(arguments)
}
