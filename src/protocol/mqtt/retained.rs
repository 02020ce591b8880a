//! Retained messages: a record for each topic.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fault::{Fault, Reason};
use super::message::Content;
use super::{EXCHANGE, topic};
use crate::broker::{Amendment, Broker, Change, Position, Record};
use crate::client::Session;
use crate::message::{Millis, StoredTime};

const PREFIX: &str = "mqtt-retained/";
/// How many records are looked at in one step.
const PAGE: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Retained {
    pub at: StoredTime,
    pub content: Content,
}

/// Replaces the topic's retained message, or with an empty payload removes it. It comes before the message is routed,
/// so whoever subscribes meanwhile gets the one or the other.
pub async fn store(session: &Arc<Session>, topic: &str, content: Content, limit: usize) -> Result<Position, Fault> {
    session.check_publish(EXCHANGE, &topic::key(topic))?;
    let (broker, vhost, name) = (&session.broker, session.vhost.name.clone(), format!("{PREFIX}{topic}"));
    let amendment = if content.payload.is_empty() {
        Amendment::Remove { holder: None }
    } else {
        let value = serde_json::to_string(&Retained { at: StoredTime(Millis::now()), content });
        let value: Arc<str> = value.map_err(|error| Reason::Unspecified.because(error))?.into();
        let new =
            Record { vhost: vhost.clone(), name: name.clone(), holder: None, durable: true, value: value.clone() };
        let growth = new.weight().saturating_sub(broker.record(&vhost, &name).map_or(0, |old| old.weight()));
        if growth > 0 && broker.unheld_record_bytes() + growth > limit {
            return Err(Reason::QuotaExceeded.because(format_args!(
                "retained messages would take more than mqtt.max_retained_size, {limit} bytes"
            )));
        }
        Amendment::Put { holder: None, durable: true, value }
    };
    Ok(broker.apply(Change::Amend { vhost, name, amendment }).await?.position)
}

/// How many retained messages of the vhost have not expired.
pub fn count_retained(broker: &Broker, vhost: &str) -> usize {
    let next_page = |page: &Vec<Record>| Some(broker.records(vhost, PREFIX, Some(&page.last()?.name), PAGE));
    let records = std::iter::successors(Some(broker.records(vhost, PREFIX, None, PAGE)), next_page).flatten();
    records.filter(|record| serde_json::from_str(&record.value).is_ok_and(|one: Retained| one.is_current())).count()
}

/// The way through the retained messages that match a filter. It holds none of them.
pub struct Search {
    pub filter: String,
    /// The name of the last record that has been dealt with.
    after: Option<String>,
}

#[derive(PartialEq)]
pub enum Progress {
    Done,
    More,
    /// The client has to make room first.
    Stalled,
}

impl Search {
    pub fn new(filter: String) -> Self {
        Self { filter, after: None }
    }

    /// Offers the next few to `send`, which returns whether it had room.
    pub fn step(&mut self, session: &Session, mut send: impl FnMut(&str, &Retained) -> bool) -> Progress {
        let (broker, prefix) = (&session.broker, format!("{PREFIX}{}", topic::prefix(&self.filter)));
        let exact = topic::is_name(&self.filter);
        let page = broker.records(&session.vhost.name, &prefix, self.after.as_deref(), if exact { 1 } else { PAGE });
        let progress = if page.len() < PAGE { Progress::Done } else { Progress::More };
        for record in page {
            let topic = &record.name[PREFIX.len()..];
            if topic::matches(&self.filter, topic) {
                match serde_json::from_str(&record.value).ok().filter(Retained::is_current) {
                    Some(retained) if !send(topic, &retained) => return Progress::Stalled,
                    Some(_) => {}
                    None => broker.discard_record(record.clone()),
                }
            }
            self.after = Some(record.name);
        }
        progress
    }
}

impl Retained {
    fn is_current(&self) -> bool {
        self.content.message().is_some_and(|message| message.ttl.is_none_or(|ttl| Millis::now() < self.at.0.plus(ttl)))
    }
}
