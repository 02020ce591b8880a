//! Counts and rates under the names that RabbitMQ gives them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::http::{Columns, Figures};
use super::{Object, Others, View};
use crate::broker::Vhost;
use crate::client::Connections;
use crate::message::Millis;
use crate::metrics::{Churn, Reading, Readings, Stat};

/// The milliseconds without any work after which a queue or a channel is idle.
const IDLE_AFTER: u64 = 5000;

pub fn idle_since(last_active: Millis, out: &mut Object<'_>) {
    if last_active.plus(IDLE_AFTER) <= Millis::now() {
        out.put_with("idle_since", || last_active.to_rfc3339());
    }
}

pub fn depths(readings: &Readings, out: &mut Object<'_>) {
    out.meter("messages", readings.depth());
    out.meter("messages_ready", readings[Stat::Ready]);
    out.meter("messages_unacknowledged", readings[Stat::Unacked]);
}

pub const OF_QUEUE: [(&str, Stat); 8] = [
    ("publish", Stat::Publish),
    ("deliver", Stat::Deliver),
    ("deliver_no_ack", Stat::DeliverNoAck),
    ("get", Stat::Get),
    ("get_no_ack", Stat::GetNoAck),
    ("get_empty", Stat::GetEmpty),
    ("redeliver", Stat::Redeliver),
    ("ack", Stat::Ack),
];
/// What only clients have beside those.
pub const OF_CLIENTS: [(&str, Stat); 3] = [
    ("confirm", Stat::Confirm),
    ("return_unroutable", Stat::ReturnUnroutable),
    ("drop_unroutable", Stat::DropUnroutable),
];

pub fn of_queue(readings: &Readings, out: &mut Object<'_>) {
    OF_QUEUE.into_iter().for_each(|(name, stat)| out.meter(name, readings[stat]));
    out.meter("deliver_get", readings.deliver_get());
}

/// Of a channel, or of many together.
pub fn of_clients(readings: &Readings, out: &mut Object<'_>) {
    of_queue(readings, out);
    OF_CLIENTS.into_iter().for_each(|(name, stat)| out.meter(name, readings[stat]));
}

pub fn churn(churn: &Churn, out: &mut Object<'_>) {
    for (name, meter) in [
        ("connection_created", &churn.connections_opened),
        ("connection_closed", &churn.connections_closed),
        ("channel_created", &churn.channels_opened),
        ("channel_closed", &churn.channels_closed),
        ("queue_declared", &churn.queues_declared),
        ("queue_created", &churn.queues_created),
        ("queue_deleted", &churn.queues_deleted),
    ] {
        out.meter(name, meter.read(Millis::now()));
    }
}

/// What has passed between something and the queue or exchange at the other end.
pub fn flow(kind: &str, vhost: &str, name: &str, reading: Reading) -> Value {
    Object::build(&Columns::All, Figures::All, |out| {
        out.put(kind, serde_json::json!({"name": name, "vhost": vhost}));
        out.nest("stats", |stats| stats.meter("publish", reading));
    })
}

pub fn incoming(vhost: &str, sources: Vec<(String, Reading)>) -> Vec<Value> {
    sources.into_iter().map(|(name, reading)| flow("exchange", vhost, &name, reading)).collect()
}

/// What clients have done in one vhost, or in all.
pub fn within(connections: &Connections, vhost: Option<&Vhost>) -> Readings {
    connections.totals(vhost, Millis::now()).values().map(|totals| totals.traffic).sum()
}

/// What the clients of the other nodes have done to the vhosts or exchanges of a list, by vhost and name.
pub struct Elsewhere(BTreeMap<(String, String), Vec<Value>>);

impl Elsewhere {
    pub async fn ask(others: &Others, view: &View) -> Self {
        const COLUMNS: &str = "columns=vhost,name,message_stats,recv_oct,recv_oct_details,send_oct,send_oct_details";
        let answers = match view.figures() {
            Figures::All => others.ask(COLUMNS).await,
            Figures::QueueTotals | Figures::None => Vec::new(),
        };
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for row in answers.iter().flat_map(|answer| answer.as_array().map_or(std::slice::from_ref(answer), |all| all)) {
            let text = |field| row[field].as_str().unwrap_or_default().to_owned();
            rows.entry((text("vhost"), text("name"))).or_default().push(row.clone());
        }
        Self(rows)
    }

    /// A vhost is in none.
    pub fn add(&self, vhost: &str, name: &str, out: &mut Object<'_>) {
        if !self.0.is_empty() {
            self.0.get(&(vhost.into(), name.into())).into_iter().flatten().for_each(|theirs| out.add(theirs));
        }
    }
}
