//! The watermarks behind the memory and disk alarms, for which RabbitMQ's API has no routes.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admin::{Body, Error, Routes, State, Who};
use crate::resources::{Resources, Watermark};

pub fn routes() -> Routes {
    Routes::new().put("/api/node/memory-high-watermark", Who::Administrator, set_memory).put(
        "/api/node/disk-free-limit",
        Who::Administrator,
        set_disk,
    )
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Setting {
    Relative(f64),
    Absolute(u64),
}

impl Setting {
    fn watermark(self, most: f64) -> Result<Watermark, Error> {
        match self {
            Self::Absolute(bytes) => Ok(Watermark::Absolute(bytes)),
            Self::Relative(factor) if (0.0..=most).contains(&factor) => Ok(Watermark::Relative(factor)),
            Self::Relative(factor) => Err(Error::bad_request(format_args!("{factor} is not between 0 and {most}"))),
        }
    }
}

async fn set_memory(api: State, Body(setting): Body<Setting>) -> Result<StatusCode, Error> {
    api.broker.set_memory_watermark(setting.watermark(1.0)?);
    Ok(StatusCode::NO_CONTENT)
}

async fn set_disk(api: State, Body(setting): Body<Setting>) -> Result<StatusCode, Error> {
    api.broker.set_disk_watermark(setting.watermark(f64::INFINITY)?);
    Ok(StatusCode::NO_CONTENT)
}

/// The alarms in effect, as `rabbitmqctl status` lists them.
pub fn describe(resources: &Resources, node: &str) -> Value {
    let raised =
        [("memory", resources.alarms.memory), ("disk", resources.alarms.disk)].into_iter().filter(|(_, on)| *on);
    raised.map(|(resource, _)| json!({"type": "resource_limit", "resource": resource, "node": node})).collect()
}
