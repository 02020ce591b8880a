//! What dead-lettering does to a message: `x-death` and its companion headers.

use crate::broker::Envelope;
use crate::message::{Message, Millis, Properties, RawValue, Table, Value};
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
        let original = Properties::decode(message.properties).unwrap_or_default();
        let (mut deaths, mut unattended) = (message.deaths as usize, Vec::new());
        let properties = Properties { expiration: None, ..original }.encode_with_headers(|headers| {
            let mut history =
                if let Some(Value::Array(items)) = headers.remove("x-death") { items } else { Vec::new() };
            let is_this = |death: &Value| {
                field(death, "queue") == Some(self.queue.as_bytes())
                    && field(death, "reason") == Some(self.reason.name().as_bytes())
            };
            let earlier = history.iter().position(is_this);
            deaths += usize::from(earlier.is_none_or(|index| index >= deaths));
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
            for which in ["first", "last"].into_iter().skip(usize::from(!is_first)) {
                headers.insert(&format!("x-{which}-death-exchange"), Value::String(message.exchange.into()));
                headers.insert(&format!("x-{which}-death-queue"), self.queue.into());
                headers.insert(&format!("x-{which}-death-reason"), self.reason.name().into());
            }
            if self.routing_key.is_some() {
                headers.remove("CC");
            }
        });
        DeadLetter { properties, deaths: deaths as u32, unattended }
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

fn cc<'a>(properties: &Properties<'a>) -> &'a [u8] {
    properties.headers.and_then(|headers| headers.get(b"CC")?.as_array()).unwrap_or_default()
}

/// Where a message was before it last died, as `x-death` has it.
pub struct LastDeath {
    pub queue: Vec<u8>,
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
}

pub fn last(message: &Message<'_>) -> Option<LastDeath> {
    let death = RawValue::items(message.header("x-death")?.as_array()?).next()?.decode();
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
