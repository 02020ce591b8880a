//! Retained MQTT messages, which are in no queue and cannot be read over AMQP.

use anyhow::{Context, Result};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::api::encoded;
use super::origin::Origin;
use super::row::{Kind, Row};

const NAME: &str = "(retained MQTT messages)";
const REMEDY: &str = "have their publishers send them here";

#[derive(Default)]
pub struct Retained {
    pub rows: Vec<Row>,
    pub warning: Option<String>,
}

fn row(vhost: String) -> Row {
    Row { vhost, name: NAME.into(), kind: Kind::Unmovable, ..Row::default() }
}

pub async fn look(origin: &Origin, queues: &[Row], stop: &CancellationToken) -> Retained {
    let ask = async { if origin.is_leveret { count(origin).await } else { infer(origin, queues).await } };
    let found = stop.run_until_cancelled(ask).await.context(super::STOPPED).flatten();
    found.unwrap_or_else(|cause| {
        let failure = Some(format!("not moved, and not counted: {cause:#}"));
        Retained { rows: vec![Row { failure, ..row(String::new()) }], warning: None }
    })
}

async fn count(origin: &Origin) -> Result<Retained> {
    let mut rows = Vec::new();
    for vhost in origin.vhosts() {
        let shown: Value = origin.api.get(&format!("vhosts/{}?columns=retained_messages", encoded(&vhost))).await?;
        match shown["retained_messages"].as_u64() {
            Some(0) => {}
            None if !origin.speaks("mqtt") => {}
            left => rows.push(Row { found: left, left, failure: Some(format!("not moved: {REMEDY}")), ..row(vhost) }),
        }
    }
    Ok(Retained { rows, warning: None })
}

/// RabbitMQ can neither list nor count them. All that it tells is whether MQTT is in use.
async fn infer(origin: &Origin, queues: &[Row]) -> Result<Retained> {
    if !origin.speaks("mqtt") {
        return Ok(Retained::default());
    }
    let mut is_used = queues.iter().any(|queue| queue.name.starts_with("mqtt-subscription-"));
    for node in origin.nodes() {
        let attempts: Vec<Value> = origin.api.get(&format!("auth/attempts/{}", encoded(node))).await?;
        is_used |= attempts.iter().any(|one| one["protocol"] == "mqtt" && one["auth_attempts_succeeded"] != 0);
    }
    Ok(if is_used {
        let why = format!(
            "not moved: MQTT is in use there, and RabbitMQ lists none of them; {REMEDY}, \
             disable its MQTT plugin, and run again"
        );
        Retained { rows: vec![Row { failure: Some(why), ..row(String::new()) }], warning: None }
    } else {
        let warning = "no MQTT client has used the source since it started; \
                       any retained MQTT messages from before that stay there";
        Retained { rows: Vec::new(), warning: Some(warning.into()) }
    })
}
