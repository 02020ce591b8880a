//! Retained MQTT messages, which are in no queue and cannot be read over AMQP.

use anyhow::{Context, Result};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::api::encoded;
use super::origin::Origin;
use super::row::{Kind, Row};
use super::transfer::STOPPED;

const NAME: &str = "(retained MQTT messages)";
const REMEDY: &str = "have their publishers send any that matter here, and run again with --ignore-retained";

pub struct Retained {
    pub rows: Vec<Row>,
    pub warning: Option<String>,
}

fn row(vhost: String, left: Option<u64>, failure: String) -> Row {
    Row { vhost, name: NAME.into(), kind: Kind::Unmovable, found: left, left, failure: Some(failure), ..Row::default() }
}

pub async fn look(origin: &Origin, stop: &CancellationToken) -> Retained {
    let rows = if origin.is_leveret {
        let counted = stop.run_until_cancelled(count(origin)).await.context(STOPPED).flatten();
        counted.unwrap_or_else(|cause| vec![row(String::new(), None, format!("not moved, and not counted: {cause:#}"))])
    } else {
        // They outlast a restart, and RabbitMQ's counts of MQTT logins do not. So nothing shows that there are none.
        let why = format!("not moved: RabbitMQ's MQTT plugin is on, and cannot tell whether it has any; {REMEDY}");
        Vec::from_iter(origin.speaks("mqtt").then(|| row(String::new(), None, why)))
    };
    if origin.ignore_retained {
        let warning = (!rows.is_empty()).then(|| "any retained MQTT messages stay at the source".into());
        return Retained { rows: Vec::new(), warning };
    }
    Retained { rows, warning: None }
}

async fn count(origin: &Origin) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for vhost in origin.vhosts() {
        let shown: Value = origin.api.get(&format!("vhosts/{}?columns=retained_messages", encoded(&vhost))).await?;
        match shown["retained_messages"].as_u64() {
            Some(0) => {}
            None if !origin.speaks("mqtt") => {}
            left => rows.push(row(vhost, left, format!("not moved: {REMEDY}"))),
        }
    }
    Ok(rows)
}
