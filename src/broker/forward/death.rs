//! What dead-lettering does to a message: `x-death` or `x-opt-deaths`, and their companions.

use crate::broker::Envelope;
use crate::message::amqp10::{CC, Head};
use crate::message::{DeathRecord, Format, Message, Millis, Properties, RawValue, Table, Value};
use crate::queue::Reason;

/// Where and why messages die, and where they go.
pub struct Death<'a> {
    pub queue: &'a str,
    pub reason: Reason,
    pub time: Millis,
    pub exchange: &'a str,
    pub routing_key: Option<&'a str>,
}

pub struct DeadLetter {
    properties: Vec<u8>,
    deaths: u32,
    /// The queues that the message has died in since it was last published or rejected.
    unattended: Vec<Vec<u8>>,
}

fn field<'a>(death: &'a Value, key: &str) -> Option<&'a [u8]> {
    death.as_table()?.get(key)?.as_bytes()
}

impl Death<'_> {
    pub fn of(&self, message: &Message<'_>) -> DeadLetter {
        match message.format {
            Format::Amqp091 => self.of_amqp091(message),
            Format::Amqp10 => self.of_amqp10(message),
        }
    }

    /// Only the annotations change. The entry's time to live, which a dead letter lacks, overrides the header's.
    fn of_amqp10(&self, message: &Message<'_>) -> DeadLetter {
        let (head, time) = (Head::stored(message.properties), self.time.unix_millis().cast_signed());
        let (queue, reason, mut history) =
            (self.queue.as_bytes(), self.reason.name().as_bytes(), DeathRecord::all(&head));
        let is_first = history.is_empty() || head.annotations.get("x-first-death-queue").is_none();
        let earlier = history.iter().position(|death| (death.queue, death.reason) == (queue, reason));
        let deaths = own_deaths(message, earlier);
        let first = || DeathRecord {
            queue,
            reason,
            count: 0,
            first_time: time,
            last_time: time,
            exchange: message.exchange,
            routing_keys: [message.routing_key].into_iter().chain(message.format.keys(message.cc())).collect(),
            ttl: message.ttl.and_then(|ttl| ttl.try_into().ok()),
        };
        let death = earlier.map_or_else(first, |index| history.remove(index));
        history.insert(0, DeathRecord { count: death.count.saturating_add(1), last_time: time, ..death });

        let own = history.iter().take(deaths).take_while(|death| death.reason != b"rejected");
        let properties = head.annotated(self.routing_key.map(|_| CC), |map| {
            DeathRecord::write_all(&history, map);
            self.companions(message, is_first).for_each(|(key, text)| _ = map.symbol(key).string(text));
        });
        DeadLetter { properties, deaths: deaths as u32, unattended: own.map(|death| death.queue.into()).collect() }
    }

    fn of_amqp091(&self, message: &Message<'_>) -> DeadLetter {
        let original = Properties::decode(message.properties).unwrap_or_default();
        let (mut deaths, mut unattended) = (0, Vec::new());
        let properties = Properties { expiration: None, ..original }.encode_with_headers(|headers| {
            let mut history =
                if let Some(Value::Array(items)) = headers.remove("x-death") { items } else { Vec::new() };
            let is_this = |death: &Value| {
                field(death, "queue") == Some(self.queue.as_bytes())
                    && field(death, "reason") == Some(self.reason.name().as_bytes())
            };
            let earlier = history.iter().position(is_this);
            deaths = own_deaths(message, earlier);
            let mut death = match earlier.map(|index| history.remove(index)) {
                Some(Value::Table(death)) => death,
                _ => self.first(message, &original),
            };
            let count = death.get("count").and_then(Value::as_integer).unwrap_or(0);
            death.insert("count", Value::I64(count.saturating_add(1)));
            history.insert(0, Value::Table(death));

            let own = history.iter().take(deaths).take_while(|death| field(death, "reason") != Some(b"rejected"));
            unattended.extend(own.filter_map(|death| field(death, "queue")).map(Vec::from));
            let is_first = history.len() == 1 && earlier.is_none() || headers.get("x-first-death-queue").is_none();
            headers.insert("x-death", Value::Array(history));
            self.companions(message, is_first)
                .for_each(|(name, text)| headers.insert(&name, Value::String(text.into())));
            if self.routing_key.is_some() {
                headers.remove("CC");
            }
        });
        DeadLetter { properties, deaths: deaths as u32, unattended }
    }

    /// The names and values of `x-first-death-*` and `x-last-death-*`.
    fn companions<'a>(&'a self, message: &Message<'a>, is_first: bool) -> impl Iterator<Item = (String, &'a [u8])> {
        let fields = [
            ("exchange", message.exchange),
            ("queue", self.queue.as_bytes()),
            ("reason", self.reason.name().as_bytes()),
        ];
        let named = move |which| fields.map(|(field, text)| (format!("x-{which}-death-{field}"), text));
        is_first.then_some("first").into_iter().chain(["last"]).flat_map(named)
    }

    fn first(&self, message: &Message<'_>, properties: &Properties<'_>) -> Table {
        let keys = RawValue::items(cc(properties)).filter_map(RawValue::as_string);
        let keys = [message.routing_key].into_iter().chain(keys).map(|key| Value::String(key.into()));
        let expiration = properties.expiration.map(|text| ("original-expiration", Value::String(text.into())));
        let fields = [
            ("count", Value::I64(0)),
            ("reason", self.reason.name().into()),
            ("queue", self.queue.into()),
            ("time", Value::Timestamp(self.time.seconds())),
            ("exchange", Value::String(message.exchange.into())),
            ("routing-keys", Value::Array(keys.collect())),
        ];
        fields.into_iter().chain(expiration).collect()
    }
}

/// How many leading records are the broker's own, once the one at `earlier`, or else a new one, has been put first.
fn own_deaths(message: &Message<'_>, earlier: Option<usize>) -> usize {
    let before = message.deaths as usize;
    before + usize::from(earlier.is_none_or(|index| index >= before))
}

fn cc<'a>(properties: &Properties<'a>) -> &'a [u8] {
    properties.headers.and_then(|headers| headers.get(b"CC")?.as_array()).unwrap_or_default()
}

/// Where a message was before it last died, as its history has it.
pub struct LastDeath {
    pub queue: Vec<u8>,
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
}

pub fn last(message: &Message<'_>) -> Option<LastDeath> {
    if message.format == Format::Amqp10 {
        let death = DeathRecord::all(&Head::stored(message.properties)).into_iter().next()?;
        let key = death.routing_keys.first().copied().unwrap_or(message.routing_key);
        return Some(LastDeath { queue: death.queue.into(), exchange: death.exchange.into(), routing_key: key.into() });
    }
    let death =
        RawValue::items(Properties::decode(message.properties)?.headers?.get(b"x-death")?.as_array()?).next()?.decode();
    let key = match death.as_table()?.get("routing-keys") {
        Some(Value::Array(keys)) => keys.first().and_then(Value::as_bytes),
        _ => None,
    };
    Some(LastDeath {
        queue: field(&death, "queue")?.into(),
        exchange: field(&death, "exchange").unwrap_or(message.exchange).into(),
        routing_key: key.unwrap_or(message.routing_key).into(),
    })
}

impl DeadLetter {
    pub fn envelope<'a>(&'a self, death: &Death<'a>, original: &Message<'a>) -> Envelope<'a> {
        let (routing_key, bcc) =
            death.routing_key.map_or((original.routing_key, original.bcc), |key| (key.as_bytes(), &[]));
        let (exchange, deaths) = (death.exchange.as_bytes(), self.deaths);
        let properties = &self.properties;
        Envelope::stored(Message {
            exchange,
            routing_key,
            bcc,
            properties,
            ttl: None,
            deaths,
            moved: true,
            due: None,
            ..*original
        })
    }

    /// Whether going to `queue` would close a cycle in which no consumer has a say.
    pub fn would_cycle(&self, queue: &str) -> bool {
        self.unattended.iter().any(|visited| visited == queue.as_bytes())
    }
}
