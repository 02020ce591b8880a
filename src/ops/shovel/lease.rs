//! Keeps a source queue from expiring (`x-expires`) while the shovel cannot consume from it. A passive declare counts
//! as use, and takes no message.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::client::{CLOSE_TIMEOUT, Client};
use super::declare;
use super::settings::Settings;
use super::uri::Uri;
use crate::message::RawTable;

/// Between two declares. AMQP does not tell how soon a queue expires.
const INTERVAL: Duration = Duration::from_millis(250);
/// After a failure, unless the shovel's own delay is shorter.
const RECONNECT_DELAY: Duration = Duration::from_secs(5);

/// It has a connection of its own, which is open only while `is_moving` is false.
pub async fn keep<'a, F: Future<Output = Result<Client>>>(
    settings: &'a Settings,
    is_moving: &watch::Sender<bool>,
    connect: impl Fn(&'a Uri) -> F,
) -> Infallible {
    let Some(queue) = settings.source.lasting_queue() else { return pending().await };
    let (mut is_moving, mut client, mut failures) = (is_moving.subscribe(), None, 0);
    loop {
        _ = is_moving.wait_for(|is_moving| !is_moving).await;
        let renew = async {
            sleep(INTERVAL).await;
            loop {
                let uri = settings.source.uri(failures);
                if let Ok(Ok(opened)) = timeout(uri.connection_timeout, connect(uri)).await {
                    renew(client.insert(opened), queue, uri).await;
                }
                close(client.take()).await;
                failures += 1;
                sleep(settings.reconnect_delay.clamp(INTERVAL, RECONNECT_DELAY)).await;
            }
        };
        tokio::select! {
            () = renew => {}
            _ = async { is_moving.wait_for(|&is_moving| is_moving).await.is_ok() } => {}
        }
        close(client.take()).await;
    }
}

/// Returns when a declare fails.
async fn renew(client: &mut Client, queue: &str, uri: &Uri) {
    while let Ok(Ok(_)) =
        timeout(uri.connection_timeout, declare::queue(client, queue, true, RawTable::default())).await
    {
        sleep(INTERVAL).await;
    }
}

async fn close(client: Option<Client>) {
    if let Some(mut client) = client {
        _ = timeout(CLOSE_TIMEOUT, client.close()).await;
    }
}
