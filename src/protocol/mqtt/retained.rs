//! Storing retained messages, and finding those that match a filter.

use std::sync::Arc;
use std::task::{Context, Poll};

use serde::{Deserialize, Serialize};

use super::fault::{Fault, Reason};
use super::subscriptions::Options;
use super::topic;
use crate::broker::{Change, Content, Position, RetainedMessage, Vhost};
use crate::client::Session;
use crate::message::{Entry, Millis, StoredTime};

/// How many topics are looked at in one step.
const TOPICS_PER_STEP: usize = 4096;
/// More matches than this are sent in the order in which they are stored, so that no page is read for each of them.
const IN_ORDER_OF_TOPIC: usize = 64;

/// Replaces the topic's retained message, or with an empty payload removes it. It comes before the message is routed,
/// so whoever subscribes meanwhile gets the one or the other.
pub async fn store(session: &Arc<Session>, topic: &str, content: Content, limit: usize) -> Result<Position, Fault> {
    session.check_publish(topic::exchange(session), &topic::key(topic))?;
    let (broker, vhost) = (&session.broker, &session.vhost);
    let message = (!content.payload.is_empty()).then(|| RetainedMessage { at: StoredTime(Millis::now()), content });
    let weight = message.as_ref().map_or(0, |message| message.content.weight(topic));
    if !broker.has_room_to_retain(weight.saturating_sub(vhost.retained.weight(topic).unwrap_or(0)), limit) {
        let why = format_args!("retained messages would take more than mqtt.max_retained_size, {limit} bytes");
        return Err(Reason::QuotaExceeded.because(why));
    }
    Ok(broker.apply(Change::Retain { vhost: vhost.name.clone(), topic: topic.into(), message }).await?.position)
}

/// A retained message that a persistent session has sent, and that awaits its PUBACK or PUBREC.
#[derive(Clone, Serialize, Deserialize)]
pub struct Unacknowledged {
    pub packet_id: u16,
    pub topic: String,
    /// Tells it from a later message of its topic. Entry ids and stamps differ between nodes.
    pub checksum: u32,
    pub options: Options,
}

/// A subscription's way through the retained messages that match it. It holds none of them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Search {
    pub filter: String,
    /// The last topic that has been looked at.
    after: Option<Arc<str>>,
    has_seen_all: bool,
    /// The topics that are still to be sent, the next one last. Each has the id that its message had when it was found.
    found: Vec<(u64, Arc<str>)>,
}

#[derive(PartialEq)]
pub enum Progress {
    Done,
    More,
    /// The client has to make room first, or a page has to come from the disk.
    Stalled,
}

impl Search {
    pub fn new(filter: String) -> Self {
        Self { filter, after: None, has_seen_all: false, found: Vec::new() }
    }

    /// Offers the next matches to `send`, which returns whether it had room.
    pub fn step(
        &mut self,
        vhost: &Vhost,
        context: &mut Context<'_>,
        mut send: impl FnMut(&Entry<'_>) -> bool,
    ) -> Progress {
        if self.found.is_empty() && !self.has_seen_all {
            self.find_more(vhost);
        }
        while let Some((_, topic)) = self.found.last() {
            let Poll::Ready(page) = vhost.retained.poll_read(topic, context) else { return Progress::Stalled };
            if let Some(entry) = page.as_ref().and_then(|page| page.iter().next())
                && !send(&entry)
            {
                return Progress::Stalled;
            }
            self.found.pop();
        }
        if self.has_seen_all { Progress::Done } else { Progress::More }
    }

    fn find_more(&mut self, vhost: &Vhost) {
        let is_exact = topic::is_name(&self.filter);
        let mut left = if is_exact { 1 } else { TOPICS_PER_STEP };
        self.after = vhost.retained.scan(topic::prefix(&self.filter), self.after.as_deref(), |topic, id| {
            self.found.extend(topic::matches(&self.filter, topic).then(|| (id, topic.clone())));
            left -= 1;
            left > 0
        });
        self.has_seen_all = is_exact || self.after.is_none();
        if self.found.len() > IN_ORDER_OF_TOPIC {
            self.found.sort_unstable();
        }
        self.found.reverse();
    }
}
