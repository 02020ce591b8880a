//! An upstream's definition and that of a set of them, read from RabbitMQ's keys.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::message::{self, Table};
use crate::ops::shovel::{AckMode, Keys, PREFETCH, RECONNECT_DELAY, Uri};
use crate::queue::MAX_TTL;

/// The key with the queues that are federated whatever their policies.
pub const QUEUES: &str = "queues";
/// The argument that marks what a link has declared upstream.
pub const PURPOSE: (&str, &str) = ("x-internal-purpose", "federation");
/// What a `reconnect-delay` of 0 comes to.
const LEAST_DELAY: Duration = Duration::from_millis(100);

pub type Fields = Map<String, Value>;

pub struct Upstream {
    pub uris: Vec<Uri>,
    /// Their names there, if those are others than here.
    pub exchange: Option<String>,
    pub queue: Option<String>,
    pub consumer_tag: Option<String>,
    pub prefetch: u16,
    pub reconnect_delay: Duration,
    pub ack_mode: AckMode,
    pub trusts_user_id: bool,
    pub max_hops: i64,
    /// Of the queue in which an exchange's messages wait, and whether that outlasts its link.
    pub queue_arguments: Table,
    pub keeps_queue: bool,
    pub queues: BTreeSet<String>,
}

fn choice(keys: &mut Keys, key: &str, known: [&'static str; 2]) -> Result<&'static str, String> {
    let given = keys.read(key, &known.join(" or "), |value| known.into_iter().find(|&word| value == word));
    Ok(given?.unwrap_or(known[0]))
}

fn at_least(keys: &mut Keys, key: &str, least: i64) -> Result<Option<i64>, String> {
    keys.read(key, &format!("a whole number from {least} to {MAX_TTL}"), |value| {
        value.as_i64().filter(|given| (least..=MAX_TTL).contains(given))
    })
}

/// Forms send their blank fields.
fn name(keys: &mut Keys, key: &str) -> Result<Option<String>, String> {
    Ok(keys.name(key)?.filter(|name| !name.is_empty()))
}

pub fn fields(value: &Value) -> Result<Fields, String> {
    Ok(value.as_object().ok_or("an upstream's definition is an object")?.clone())
}

impl Upstream {
    /// A URI that names no vhost stands for `vhost`.
    pub fn read(fields: Fields, vhost: &str) -> Result<Self, String> {
        let keys = &mut Keys(fields);
        let in_vhost = |uri: Uri| if uri.names_vhost { uri } else { Uri { vhost: vhost.into(), ..uri } };
        let mut queue_arguments = Table::default();
        for (key, least) in [("expires", 1), ("message-ttl", 0)] {
            at_least(keys, key, least)?
                .inspect(|&time| queue_arguments.insert(&format!("x-{key}"), message::Value::I64(time)));
        }
        name(keys, "ha-policy")?.inspect(|policy| queue_arguments.insert("x-ha-policy", policy.as_str().into()));
        queue_arguments.insert(PURPOSE.0, PURPOSE.1.into());
        queue_arguments.insert("x-queue-type", choice(keys, "queue-type", ["classic", "quorum"])?.into());
        // Both keep bindings from holding messages up. Here they always travel in batches, on a connection of their own.
        keys.flag("bind-nowait")?;
        choice(keys, "channel-use-mode", ["multiple", "single"])?;
        let seconds = keys.take("reconnect-delay", "a whole number of seconds")?.unwrap_or(RECONNECT_DELAY);
        let upstream = Self {
            uris: keys.uris("uri", Uri::parse)?.into_iter().map(in_vhost).collect(),
            exchange: name(keys, "exchange")?,
            queue: name(keys, "queue")?,
            consumer_tag: name(keys, "consumer-tag")?,
            prefetch: keys.take("prefetch-count", "a number from 0 to 65535")?.unwrap_or(PREFETCH),
            reconnect_delay: Duration::from_secs(seconds.into()).max(LEAST_DELAY),
            ack_mode: AckMode::read(keys)?,
            trusts_user_id: keys.flag("trust-user-id")?,
            max_hops: at_least(keys, "max-hops", 1)?.unwrap_or(1),
            queue_arguments,
            keeps_queue: choice(keys, "resource-cleanup-mode", ["default", "never"])? == "never",
            queues: keys.take(QUEUES, "a list of names")?.unwrap_or_default(),
        };
        keys.finish().map(|()| upstream)
    }
}

/// The upstreams that a set names, each with the keys that replace its own.
pub fn members(set: &Value) -> Result<Vec<(String, Fields)>, String> {
    let member = |value: &Value| {
        let mut keys = Keys(fields(value)?);
        let name = keys.name("upstream")?.ok_or("upstream is missing")?;
        match ["uri", QUEUES].into_iter().find(|&key| keys.0.contains_key(key)) {
            Some(key) => Err(format!("the key '{key}' is not supported in a set")),
            None => Ok((name, keys.0)),
        }
    };
    set.as_array().ok_or("an upstream set is a list")?.iter().map(member).collect()
}

/// Whether an upstream with this definition is on another broker.
pub fn is_remote(value: &Value) -> bool {
    let upstream = fields(value).and_then(|fields| Upstream::read(fields, "/"));
    upstream.is_ok_and(|upstream| upstream.uris.iter().any(|uri| uri.host.is_some()))
}

pub fn check(is_set: bool, name: &str, value: &Value) -> Result<(), String> {
    if !is_set {
        return Upstream::read(fields(value)?, "/").map(drop);
    } else if name == "all" {
        return Err("the set 'all' always stands for every upstream".into());
    }
    members(value)?.into_iter().try_for_each(|(_, mut fields)| {
        fields.insert("uri".into(), "amqp://".into());
        Upstream::read(fields, "/").map(drop)
    })
}
