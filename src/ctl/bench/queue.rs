//! The queue that a run has to itself. It is declared and deleted over AMQP 0-9-1 whatever is measured: AMQP 1.0 has no
//! standard way, and an alarm blocks the management link.

use std::time::Duration;

use anyhow::{Context, Result};

use super::options::{Options, QueueType};
use super::{GOODBYE, open};
use crate::message::{Table, Value};
use crate::ops::shovel::{self, Closed, Uri};
use crate::wire::Method;

/// How long after its run a queue expires, if the run has been killed.
const LINGER: Duration = Duration::from_secs(60);
pub const ACCESS_REFUSED: u16 = 403;

pub fn name() -> Result<String> {
    let random = getrandom::u64().ok().context("the system gives no random numbers")?;
    Ok(format!("leveret-bench-{random:016x}"))
}

pub async fn declare(uri: &Uri, queue: &str, options: &Options) -> Result<()> {
    let kind = options.queue_type.map(|kind| ("x-queue-type", Value::from(kind.name())));
    if options.queue_type != Some(QueueType::Stream) {
        let expiry = ("x-expires", Value::I32((options.duration + LINGER).as_millis() as i32));
        match declare_with(uri, queue, kind.iter().cloned().chain([expiry]).collect()).await {
            // Not every broker knows that argument, and a vhost's default type may be a stream.
            Err(error) if error.downcast_ref::<Closed>().is_some_and(|closed| closed.code != ACCESS_REFUSED) => {}
            outcome => return outcome,
        }
    }
    declare_with(uri, queue, kind.into_iter().collect()).await
}

async fn declare_with(uri: &Uri, queue: &str, arguments: Table) -> Result<()> {
    let ((ticket, passive, exclusive, auto_delete, no_wait), mut buffer) = (Default::default(), Vec::new());
    let (durable, arguments) = (true, arguments.to_raw(&mut buffer));
    ask(uri, Method::QueueDeclare { ticket, queue, passive, durable, exclusive, auto_delete, no_wait, arguments }).await
}

pub async fn delete(uri: &Uri, queue: &str) -> Result<()> {
    let (ticket, if_unused, if_empty, no_wait) = Default::default();
    ask(uri, Method::QueueDelete { ticket, queue, if_unused, if_empty, no_wait }).await
}

/// On a connection of its own, since an alarm blocks one that has published.
async fn ask(uri: &Uri, request: Method<'_>) -> Result<()> {
    let mut client = open(uri, "queue", shovel::open).await?;
    let outcome = client.call(request).await;
    _ = tokio::time::timeout(GOODBYE, client.close()).await;
    outcome
}
