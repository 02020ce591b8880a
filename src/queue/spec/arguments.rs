//! The queue arguments: which types take each, what values it may have, and what it sets.

use super::QueueSpec;
use super::QueueType::{self, Classic, Quorum, Stream};
use super::backoff::{Backoff, RetryType};
use super::excess::Excess;
use super::{delay, mqtt};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::message::{Entry, Millis, Value};
use crate::routing::text_argument;

/// Ten years, in milliseconds.
pub const MAX_TTL: i64 = 315_360_000_000;
const QUORUM_DELIVERY_LIMIT: u32 = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

/// What a queue's arguments come to. Times are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub kind: QueueType,
    /// Whether the queue outlives a restart, and its persistent messages with it.
    pub stored: bool,
    /// For a stream, its `x-max-age`.
    pub message_ttl: Option<u64>,
    pub expires: Option<u64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub max_priority: u8,
    pub single_active_consumer: bool,
    pub delivery_limit: Option<u32>,
    pub consumer_timeout: Option<u64>,
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_routing_key: Option<String>,
    /// Whether a dead letter waits here until some queue takes it, instead of being dropped.
    pub at_least_once: bool,
    pub backoff: Option<Box<Backoff>>,
    pub deduplication: Option<Box<Deduplication>>,
    pub group_header: Option<String>,
    /// For how long messages are kept after they have left.
    pub rewind_window: Option<u64>,
    /// Whether this is a delayed exchange's queue.
    pub delays: bool,
    /// Set by a restore, and not by an argument.
    pub excess: Option<Box<Excess>>,
}

/// The `x-deduplication` arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Deduplication {
    /// In milliseconds. With 0 there is none.
    pub window: u64,
    pub max_ids: u64,
    pub source: IdSource,
}

/// What a message is known by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IdSource {
    MessageId,
    /// The id that MQTT gives a publish at QoS 2. Nobody has asked for such a window, so when it is full it forgets its
    /// oldest ids, and refuses no message.
    PublishId,
}

impl Deduplication {
    /// For MQTT's queues. The window outlasts a failover or a restart, and the publisher's return after it.
    const OF_SUBSCRIPTIONS: Self = Self { window: 120_000, max_ids: 16_384, source: IdSource::PublishId };
}

impl Default for Deduplication {
    fn default() -> Self {
        Self { window: 0, max_ids: 1_000_000, source: IdSource::MessageId }
    }
}

struct Argument {
    key: &'static str,
    types: &'static [QueueType],
    /// On failure, says what is wrong with the value.
    set: fn(&mut Settings, &Value) -> Result<(), String>,
}

const ALL: &[QueueType] = &[Classic, Quorum, Stream];
const QUEUES: &[QueueType] = &[Classic, Quorum];

macro_rules! arguments {
    ($($key:literal, $types:expr, $set:expr;)*) => { &[$(Argument { key: $key, types: $types, set: $set }),*] };
}

const ARGUMENTS: &[Argument] = arguments! {
    "x-expires", QUEUES, |to, value| number(value, 1, MAX_TTL).map(|n| to.expires = Some(n));
    "x-message-ttl", QUEUES, |to, value| number(value, 0, MAX_TTL).map(|n| to.message_ttl = Some(n));
    // Read apart from this table, since its error has another form.
    "x-dead-letter-exchange", QUEUES, |_, _| Ok(());
    "x-dead-letter-routing-key", QUEUES, dead_letter_routing_key;
    "x-dead-letter-strategy", &[Quorum], |to, value| {
        let strategies = [("at-most-once", false), ("at-least-once", true)];
        choice(value, &strategies, "invalid_dlx_strategy").map(|chosen| to.at_least_once = chosen)
    };
    "x-max-length", QUEUES, |to, value| number(value, 0, i64::MAX).map(|n| to.max_length = Some(n));
    "x-max-length-bytes", ALL, |to, value| number(value, 0, i64::MAX).map(|n| to.max_bytes = Some(n));
    "x-max-priority", &[Classic], |to, value| {
        let n = number(value, 0, i64::MAX)?;
        n.try_into().map(|n| to.max_priority = n).map_err(|_| format!("{{max_value_exceeded,{n}}}"))
    };
    "x-overflow", QUEUES, |to, value| {
        let kinds = [
            ("drop-head", Overflow::DropHead),
            ("reject-publish", Overflow::RejectPublish),
            ("reject-publish-dlx", Overflow::RejectPublishDlx),
        ];
        choice(value, &kinds, "invalid_overflow").map(|chosen| to.overflow = chosen)
    };
    "x-single-active-consumer", QUEUES, |to, value| match value {
        Value::Bool(flag) => {
            to.single_active_consumer = *flag;
            Ok(())
        }
        other => Err(unacceptable(other)),
    };
    // A negative limit, or one too large to reach, is none.
    "x-delivery-limit", QUEUES, |to, value| integer(value).map(|n| to.delivery_limit = n.try_into().ok());
    "x-consumer-timeout", ALL, |to, value| number(value, 1, i64::MAX).map(|n| to.consumer_timeout = Some(n));
    "x-delayed-retry-type", QUEUES, |to, value| {
        let kinds = [
            ("disabled", RetryType::Disabled),
            ("all", RetryType::All),
            ("failed", RetryType::Failed),
            ("returned", RetryType::Returned),
        ];
        choice(value, &kinds, "expected disabled, all, failed or returned").map(|kind| to.backoff().kind = kind)
    };
    "x-delayed-retry-min", QUEUES, |to, value| number(value, 0, MAX_TTL).map(|n| to.backoff().min = n);
    "x-delayed-retry-max", QUEUES, |to, value| number(value, 0, MAX_TTL).map(|n| to.backoff().max = n);
    "x-delayed-retry-multiplier", QUEUES, |to, value| {
        let multiplier = value.as_float().filter(|multiplier| (1.0..=1000.0).contains(multiplier));
        to.backoff().multiplier = Some(multiplier.ok_or("expected a number from 1 to 1000")?);
        Ok(())
    };
    "x-deduplication-window", ALL, |to, value| number(value, 1, MAX_TTL).map(|n| to.deduplication().window = n);
    "x-deduplication-max-ids", ALL, |to, value| number(value, 1, i64::MAX).map(|n| to.deduplication().max_ids = n);
    "x-group-header", QUEUES, |to, value| {
        let name = Some(text(value)?).filter(|name| (1..=255).contains(&name.len()));
        to.group_header = Some(name.ok_or("the name of a header has 1 to 255 bytes")?.into());
        Ok(())
    };
    "x-rewind-window", QUEUES, |to, value| number(value, 1, MAX_TTL).map(|n| to.rewind_window = Some(n));
    "x-max-age", &[Stream], |to, value| {
        interval(text(value)?).map(|age| to.message_ttl = Some(age)).ok_or_else(|| "invalid_max_age".into())
    };

    // These are only checked. Some tune how RabbitMQ stores a queue, and the cluster reads those that place it.
    "x-queue-mode", &[Classic], |_, value| {
        choice(value, &[("default", ()), ("lazy", ())], &format!("\"unsupported queue mode '{value}'\""))
    };
    "x-queue-version", &[Classic], |_, value| match integer(value)? {
        1 | 2 => Ok(()),
        other => Err(format!("\"unsupported queue version '{other}'\"")),
    };
    "x-queue-master-locator", &[Classic], |_, value| text(value).map(drop);
    "x-queue-leader-locator", ALL, |_, value| {
        let locators = ["balanced", "client-local", "random", "least-leaders"].map(|name| (name, ()));
        choice(value, &locators, "invalid_queue_locator_arg")
    };
    "x-max-in-memory-length", &[Quorum], |_, value| number(value, 0, i64::MAX).map(drop);
    "x-max-in-memory-bytes", &[Quorum], |_, value| number(value, 0, i64::MAX).map(drop);
    "x-quorum-initial-group-size", &[Quorum], |_, value| number(value, 1, i64::MAX).map(drop);
    "x-initial-cluster-size", &[Stream], |_, value| number(value, 1, i64::MAX).map(drop);
    "x-stream-max-segment-size-bytes", &[Stream], |_, value| number(value, 0, i64::MAX).map(drop);
};

/// The arguments that a redeclare must repeat.
pub fn compared(kind: QueueType) -> impl Iterator<Item = &'static str> {
    let known = ARGUMENTS.iter().filter(move |argument| argument.types.contains(&kind));
    known.map(|argument| argument.key).filter(|&key| key != "x-consumer-timeout")
}

/// The argument that a policy sets with this key.
fn for_policy(key: &str) -> Option<&'static Argument> {
    let fixed = ["max-priority", "single-active-consumer", "quorum-initial-group-size"];
    ARGUMENTS.iter().find(|argument| argument.key.strip_prefix("x-") == Some(key)).filter(|_| !fixed.contains(&key))
}

/// A declare may have others, which have no effect.
pub fn is_known(key: &str) -> bool {
    key == "x-queue-type" || ARGUMENTS.iter().any(|known| known.key == key)
}

/// Says why a live queue cannot have this argument changed, if so.
pub fn check_alterable(key: &str) -> Result<(), &'static str> {
    let placing = ["x-initial-cluster-size", "x-queue-leader-locator", "x-queue-master-locator"];
    match key.strip_prefix("x-").and_then(for_policy) {
        Some(_) if !placing.contains(&key) => Ok(()),
        None if !is_known(key) => Err("no queue has such an argument"),
        _ => Err("it is fixed when the queue is declared; declare another queue, and redrive the messages to it"),
    }
}

/// `None` if no policy has such a key.
pub fn check_policy_value(key: &str, value: &Value) -> Option<Result<(), String>> {
    for_policy(key).map(|argument| (argument.set)(&mut Settings::default(), value))
}

/// A policy with a key that a queue's type lacks is passed over.
pub fn takes_policy_key(kind: QueueType, key: &str) -> bool {
    // Policies written for RabbitMQ count on this key to keep them off classic queues.
    let lacking = kind == Classic && key == "delivery-limit";
    let lacking = lacking || (kind != Stream && key == "stream-filter-size-bytes");
    !lacking && for_policy(key).is_none_or(|argument| argument.types.contains(&kind))
}

impl Settings {
    /// From the queue's own arguments.
    pub fn declared(spec: &QueueSpec, of: Resource<'_>) -> Result<Self, Exception> {
        let settings = Self::new(spec, of)?;
        if settings.dead_letter_routing_key.is_some() && settings.dead_letter_exchange.is_none() {
            return Err(of.invalid_argument("x-dead-letter-routing-key", "routing_key_but_no_dlx_defined"));
        }
        let least = spec.arguments.get("x-delayed-retry-min").and_then(Value::as_integer);
        if let (Some(least), Some(backoff)) = (least, &settings.backoff)
            && backoff.max < least as u64
        {
            return Err(of.invalid_argument("x-delayed-retry-max", "it is below x-delayed-retry-min"));
        }
        Ok(settings)
    }

    pub fn new(spec: &QueueSpec, of: Resource<'_>) -> Result<Self, Exception> {
        let kind = spec.kind(of)?;
        let mut settings = Self {
            kind,
            stored: spec.is_stored(),
            delivery_limit: (kind == Quorum).then_some(QUORUM_DELIVERY_LIMIT),
            dead_letter_exchange: text_argument(of, &spec.arguments, "x-dead-letter-exchange")?,
            delays: delay::exchange_of(&spec.name).is_some(),
            ..Self::default()
        };
        let refuse = |text: String| Err(ReplyCode::PreconditionFailed.because(text));
        for Argument { key, types, set } in ARGUMENTS {
            match spec.arguments.get(key) {
                Some(_) if !types.contains(&kind) => {
                    return refuse(format!("invalid arg '{key}' for {of} of queue type {kind}"));
                }
                Some(value) => set(&mut settings, value).map_err(|why| of.invalid_argument(key, why))?,
                None => {}
            }
        }
        settings.backoff.take_if(|backoff| backoff.kind == RetryType::Disabled);
        settings.deduplication.take_if(|deduplication| deduplication.window == 0);
        if mqtt::is_subscription(&spec.name) {
            settings.deduplication.get_or_insert_with(|| Deduplication::OF_SUBSCRIPTIONS.into());
        }
        let flags = [
            ("auto-delete", spec.auto_delete),
            ("exclusive-owner", spec.owner.is_some()),
            ("non-durable", !spec.durable),
        ];
        match flags.iter().find(|(_, set)| *set) {
            _ if kind == Classic => Ok(settings),
            _ if spec.server_named => refuse(format!("Cannot declare a server-named queue for type {kind}")),
            Some((flag, _)) => refuse(format!("invalid property '{flag}' for {of}")),
            None => Ok(settings),
        }
    }

    /// Whether the queue keeps count of how often each message comes back.
    pub fn counts_returns(&self) -> bool {
        self.kind == Quorum || self.delivery_limit.is_some() || self.backoff.is_some()
    }

    #[inline]
    pub fn deadline(&self, entry: &Entry<'_>) -> Millis {
        let own = entry.ttl().filter(|_| self.kind != Stream);
        own.into_iter().chain(self.message_ttl).min().map_or(Millis::NEVER, |ttl| entry.stamp().time().plus(ttl))
    }

    fn backoff(&mut self) -> &mut Backoff {
        self.backoff.get_or_insert_default()
    }

    fn deduplication(&mut self) -> &mut Deduplication {
        self.deduplication.get_or_insert_default()
    }
}

fn dead_letter_routing_key(settings: &mut Settings, value: &Value) -> Result<(), String> {
    let key = text(value)?;
    if key.len() > 255 {
        return Err("a routing key has at most 255 bytes".into());
    }
    settings.dead_letter_routing_key = Some(key.into());
    Ok(())
}

fn unacceptable(value: &Value) -> String {
    format!("{{unacceptable_type,{}}}", value.type_name())
}

pub fn text(value: &Value) -> Result<&str, String> {
    value.as_str().ok_or_else(|| unacceptable(value))
}

fn choice<T: Copy>(value: &Value, choices: &[(&str, T)], complaint: &str) -> Result<T, String> {
    let name = text(value)?;
    choices.iter().find(|(known, _)| *known == name).map(|&(_, chosen)| chosen).ok_or_else(|| complaint.into())
}

pub fn integer(value: &Value) -> Result<i64, String> {
    value.as_integer().ok_or_else(|| format!("\"expected integer, got {}\"", value.type_name()))
}

/// `least` is 0 or 1.
pub fn number(value: &Value, least: i64, most: i64) -> Result<u64, String> {
    match integer(value)? {
        n if n < 0 => Err(format!("{{value_negative,{n}}}")),
        n if n < least => Err(format!("{{value_zero,{n}}}")),
        n if n > most => Err(format!("{{value_too_large,{n}}}")),
        n => Ok(n as u64),
    }
}

/// A time such as `7D`, in milliseconds.
pub fn interval(text: &str) -> Option<u64> {
    const DAY: u64 = 86_400;
    let units = [('Y', 365 * DAY), ('M', 30 * DAY), ('D', DAY), ('h', 3600), ('m', 60), ('s', 1)];
    let (count, seconds) = units.into_iter().find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
    count.parse::<u64>().ok().filter(|&count| count > 0)?.checked_mul(seconds * 1000)
}
