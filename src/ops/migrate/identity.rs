//! Shows that an AMQP connection leads to the broker whose management API was named.
//!
//! The API names its own AMQP port, and behind a forwarded API port that may be another broker's. Names prove
//! nothing, since two brokers can share one. So the API has to report something that only this connection has.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::api::{Api, encoded};
use super::source::Source;

/// How long another node of the cluster may take to learn of a queue.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);
/// RabbitMQ lists a connection once it has collected statistics, which by default it does every 5 seconds.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(250);

/// `name` is the connection's, and is random.
pub async fn check(api: &Api, source: &mut Source, vhost: &str, name: &str) -> Result<()> {
    let queue = source.declare_exclusive().await?;
    let deadline = Instant::now() + if queue.is_some() { QUEUE_TIMEOUT } else { CONNECTION_TIMEOUT };
    loop {
        let is_listed = match &queue {
            Some(queue) => source.during(has_queue(api, vhost, queue)).await??,
            None => source.during(has_connection(api, name)).await??,
        };
        if is_listed {
            return Ok(());
        }
        let other = "it is not the broker that has this management API; give that one's AMQP URI";
        let doubt = if queue.is_some() { "" } else { ". If it is, let the user configure ^amq\\.gen- there" };
        ensure!(Instant::now() < deadline, "{other}{doubt}");
        source.during(sleep(PAUSE)).await?;
    }
}

async fn has_queue(api: &Api, vhost: &str, queue: &str) -> Result<bool> {
    let route = format!("queues/{}/{}?disable_stats=true", encoded(vhost), encoded(queue));
    Ok(api.find::<Value>(&route).await?.is_some_and(|found| found["name"] == queue))
}

async fn has_connection(api: &Api, name: &str) -> Result<bool> {
    let all: Vec<Value> = api.get("connections?columns=client_properties.connection_name").await?;
    Ok(all.iter().any(|connection| connection["client_properties"]["connection_name"] == name))
}
