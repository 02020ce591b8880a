//! What the source's management API says that its queues hold, whether or not a consumer could have it.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

use super::api::{key, text};
use super::origin::Origin;
use super::row::{Kind, Row, Totals};
use crate::broker::delay;

/// This asks the queues themselves. RabbitMQ's statistics are older, by a time that its operator sets.
const ROUTE: &str = "queues?disable_stats=true&enable_queue_totals=true\
    &columns=vhost,name,node,state,messages,messages_ready,messages_unacknowledged";
const WORKING: [&str; 4] = ["running", "idle", "flow", "live"];

/// By vhost and name.
pub type Listing = BTreeMap<(String, String), Totals>;

/// Of the chosen vhosts.
pub async fn list(origin: &Origin, rows: &[Row]) -> Result<Listing> {
    let mut listing = Listing::new();
    for queue in origin.api.get::<Vec<Value>>(ROUTE).await? {
        let count = |field: &str| queue[field].as_u64();
        let totals = Totals {
            node: text(&queue, "node"),
            bad_state: queue["state"].as_str().filter(|state| !WORKING.contains(state)).map(Into::into),
            messages: count("messages"),
            ready: count("messages_ready").unwrap_or(0),
            unacked: count("messages_unacknowledged").unwrap_or(0),
            segments: None,
        };
        // One that is going down may be listed twice.
        if listing.get(&key(&queue)).is_none_or(|other| other.bad_state.is_none()) {
            listing.insert(key(&queue), totals);
        }
    }
    listing.retain(|(vhost, _), _| origin.has_chosen(vhost));
    let needs_segments = !origin.is_leveret && origin.speaks("stream");
    if rows.iter().any(|row| row.needs_statistics() || needs_segments && row.kind == Kind::Stream) {
        for queue in origin.api.get::<Vec<Value>>("queues?columns=vhost,name,messages,segments").await? {
            if let Some(totals) = listing.get_mut(&key(&queue)) {
                totals.messages = totals.messages.or(queue["messages"].as_u64());
                totals.segments = queue["segments"].as_u64().filter(|_| needs_segments);
            }
        }
    }
    let is_delayed = |row: &Row| row.kind == Kind::Unmovable && delay::exchange_of(&row.name).is_some();
    if !origin.is_leveret && rows.iter().any(is_delayed) {
        add_delayed_exchanges(origin, &mut listing).await?;
    }
    Ok(listing)
}

/// Each node of RabbitMQ keeps its own delayed messages, and the API counts only those of the node that answers.
async fn add_delayed_exchanges(origin: &Origin, listing: &mut Listing) -> Result<()> {
    let is_alone = origin.api.get::<Vec<Value>>("nodes?columns=name").await?.len() == 1;
    let exchanges: Vec<Value> = origin.api.get("exchanges?columns=vhost,name,type,messages_delayed").await?;
    for exchange in exchanges.iter().filter(|exchange| origin.has_chosen(&text(exchange, "vhost"))) {
        let messages = exchange["messages_delayed"].as_u64().filter(|&count| is_alone || count > 0);
        listing.extend(super::origin::delay_queue(exchange).map(|key| (key, Totals { messages, ..Totals::default() })));
    }
    Ok(())
}
