//! One shovel's task: it connects, moves messages until an end fails, and connects that end again.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, anyhow};
use futures_util::future::{OptionFuture, join};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::client::CLOSE_TIMEOUT;
use super::connect::Connector;
use super::consumer::Consumer;
use super::destination::Destination;
use super::in_flight::InFlight;
use super::incoming::Assembly;
use super::pump::{Fault, Pump};
use super::receiver::Receiver;
use super::rewrite::Rewrite;
use super::sender::Sender;
use super::settings::{AMQP10, AckMode, DeleteAfter, Settings};
use super::socket::Socket;
use super::source::Source;
use super::status::{Kind, Shovel, State};
use super::store::Store;
use super::uri::Uri;
use super::{declare, lease};
use crate::broker::{Change, Definition, Key};

struct Worker<'a> {
    connector: &'a Connector,
    shovel: &'a Shovel,
    settings: &'a Settings,
    stop: &'a CancellationToken,
    /// The other sides of its pipes.
    tasks: &'a TaskTracker,
    /// Whether it is known that the source needs no standby consumer.
    source_is_leveret: bool,
    /// Whether it has worked out how many messages it is to move.
    has_count: bool,
    source: Option<Source<'a>>,
    destination: Option<Destination>,
    /// How often each has failed. The next attempt takes its next URI.
    source_failures: usize,
    destination_failures: usize,
    in_flight: InFlight,
}

pub async fn run(connector: Arc<Connector>, shovel: Arc<Shovel>, stop: CancellationToken) {
    let settings = match Settings::read(&shovel.spec.value) {
        Ok(settings) => settings,
        Err(reason) => return shovel.enter(State::Terminated(reason)),
    };
    let mut store = Store::open(connector.broker.clone(), &shovel, &settings);
    let tasks = TaskTracker::new();
    let connect = |uri| connector.connect(&shovel, uri, &tasks);
    tokio::select! {
        () = move_messages(&connector, (&shovel, &settings), &tasks, &stop) => {}
        never = lease::keep(&settings, &shovel.is_moving, connect) => match never {},
        never = store.keep_saving() => match never {},
    }
    if !shovel.is_deleted.load(SeqCst) {
        store.save_last().await;
    }
    tasks.close();
    tasks.wait().await;
    stop.cancelled().await;
    if shovel.is_deleted.load(SeqCst) {
        store.remove().await;
    }
}

/// Returns once it is stopped, has finished or has given up. The other sides of its pipes are spawned on `tasks`.
pub async fn move_messages(
    connector: &Connector,
    (shovel, settings): (&Shovel, &Settings),
    tasks: &TaskTracker,
    stop: &CancellationToken,
) {
    let worker = Worker {
        connector,
        shovel,
        settings,
        stop,
        tasks,
        source_is_leveret: false,
        has_count: false,
        source: None,
        destination: None,
        source_failures: 0,
        destination_failures: 0,
        in_flight: InFlight::default(),
    };
    worker.keep_trying().await;
}

/// Sends the heartbeats and acks of an end that is not in use while `work` runs. Its next use shows a failure.
pub async fn keeping_alive<T>(idle: Option<&mut Socket>, work: impl Future<Output = T>) -> T {
    let keep_alive = async {
        if let Some(socket) = idle {
            while socket.transfer(false).await.is_ok() {}
        }
        pending().await
    };
    tokio::select! {
        done = work => done,
        never = keep_alive => never,
    }
}

/// An error names the end that it comes from.
async fn opening<T>(side: &str, uri: &Uri, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome =
        timeout(uri.connection_timeout, work).await.unwrap_or_else(|_| Err(anyhow!("it did not answer in time")));
    outcome.with_context(|| format!("the {side} {uri}"))
}

/// This also sends the last acks, without which confirmed messages would be moved twice.
async fn close(source: Option<Source<'_>>, destination: Option<Destination>) {
    let (source, destination) = (source.map(Source::close), destination.map(Destination::close));
    _ = timeout(CLOSE_TIMEOUT, join(OptionFuture::from(source), OptionFuture::from(destination))).await;
}

impl<'a> Worker<'a> {
    async fn keep_trying(mut self) {
        loop {
            let error = match self.attempt().await {
                Ok(()) => match self.finish().await {
                    Ok(()) => return,
                    Err(error) => error,
                },
                Err(Fault::Channel) => match self.stop.run_until_cancelled(self.reopen_channel()).await {
                    Some(Err(error)) => self.lose_destination(error).await,
                    Some(Ok(())) => continue,
                    None => break,
                },
                Err(Fault::Destination(error)) => self.lose_destination(error).await,
                Err(Fault::Source(error)) => self.lose_source(error).await,
            };
            self.shovel.is_moving.send_replace(false);
            self.shovel.report(&self.in_flight, false);
            self.shovel.enter(State::Terminated(format!("{error:#}")));
            if self.needs_standby()
                && let Some(Err(error)) = self.stop.run_until_cancelled(self.open_source(true)).await
            {
                self.lose_source(error).await;
            }
            let (delay, source) = (self.settings.reconnect_delay, self.source.as_mut().map(Source::socket));
            let pause = keeping_alive(self.destination.as_mut().map(Destination::socket), sleep(delay));
            if delay.is_zero() || self.stop.run_until_cancelled(keeping_alive(source, pause)).await.is_none() {
                break;
            }
        }
        self.close_both().await;
    }

    /// RabbitMQ lets a quorum queue expire unless it has a consumer. So while the destination is down, one consumer
    /// takes a single message. A leveret needs none, since the lease's passive declares count as use.
    fn needs_standby(&self) -> bool {
        let Settings { source, ack_mode, reconnect_delay, .. } = self.settings;
        let is_foreign = !self.source_is_leveret && self.uris()[0].host.is_some();
        let may_expire = source.lasting_queue().is_some()
            && !self.shovel.is_link()
            && self.shovel.bookmark.borrow().resume_at().is_none();
        let is_waiting = self.source.is_none() && self.destination.is_none() && !reconnect_delay.is_zero();
        is_waiting && is_foreign && may_expire && *ack_mode != AckMode::NoAck && !self.in_flight.has_requeued()
    }

    fn uris(&self) -> [&'a Uri; 2] {
        [self.settings.source.uri(self.source_failures), self.settings.destination.uri(self.destination_failures)]
    }

    /// Ends well when the shovel is told to stop, or has moved all that it was to move.
    async fn attempt(&mut self) -> Result<(), Fault> {
        let stop = self.stop;
        self.shovel.status.lock().uris = self.uris().map(Uri::to_string);
        // The source is not consumed from until there is somewhere to put its messages.
        if self.destination.is_none() {
            let Some(opened) = stop.run_until_cancelled(self.open_destination()).await else { return Ok(()) };
            opened.map_err(Fault::Destination)?;
        }
        if self.source.is_none() {
            self.pump().await?;
            let Some(opened) = stop.run_until_cancelled(self.open_source(false)).await else { return Ok(()) };
            opened.map_err(Fault::Source)?;
        }
        // With messages at hand, the destination's answer shows whether the failure is over.
        if self.in_flight.is_answered() {
            self.shovel.enter(State::Running);
        }
        self.shovel.is_moving.send_replace(true);
        self.pump().await
    }

    async fn pump(&mut self) -> Result<(), Fault> {
        let (shovel, settings, uris) = (self.shovel, self.settings, self.uris().map(Uri::to_string));
        let Some(destination) = &mut self.destination else { return Ok(()) };
        let rewrite = Rewrite::new(shovel, settings, &self.connector.broker.node_name, uris);
        let (source, in_flight) = (self.source.as_mut(), &mut self.in_flight);
        Pump { shovel, settings, source, destination, in_flight, rewrite }.run(self.stop).await
    }

    async fn open_destination(&mut self) -> Result<()> {
        let ([_, to], end) = (self.uris(), &self.settings.destination);
        let open = opening("destination", to, async {
            let destination = match end.protocol {
                AMQP10 => Destination::Amqp10(Sender::new(self.connector.connect_amqp10(self.shovel, to).await?)),
                _ => Destination::Amqp091(
                    self.connector.connect(self.shovel, to, self.tasks).await?,
                    Assembly::default(),
                ),
            };
            self.destination.insert(destination).prepare(end, &self.shovel.spec.name).await
        });
        keeping_alive(self.source.as_mut().map(Source::socket), open).await
    }

    async fn reopen_channel(&mut self) -> Result<()> {
        let [_, to] = self.uris();
        let Some(Destination::Amqp091(client, _)) = &mut self.destination else { return Ok(()) };
        let open = opening("destination", to, async {
            client.open_channel().await?;
            declare::destination(client, &self.settings.destination).await
        });
        keeping_alive(self.source.as_mut().map(Source::socket), open).await
    }

    async fn open_source(&mut self, is_standby: bool) -> Result<()> {
        let ([from, _], shovel, settings) = (self.uris(), self.shovel, self.settings);
        let (bookmark, max_message_size) = (&shovel.bookmark, self.connector.amqp.max_message_size);
        let open = opening(if shovel.is_link() { "upstream" } else { "source" }, from, async {
            let source = if settings.source.protocol == AMQP10 {
                let session = self.connector.connect_amqp10(shovel, from).await?;
                Source::Amqp10(Receiver::new(session, settings, bookmark, max_message_size).into())
            } else {
                let client = self.connector.connect(shovel, from, self.tasks).await?;
                self.source_is_leveret = client.is_leveret;
                Source::Amqp091(Consumer::new((client, from), settings, bookmark, max_message_size).into())
            };
            if is_standby && self.source_is_leveret {
                close(Some(source), None).await;
                return Ok(());
            }
            match self.source.insert(source) {
                Source::Amqp10(receiver) => {
                    let remaining = remaining(shovel, settings.delete_after, None, !self.has_count)?;
                    self.has_count = true;
                    receiver.attach(&shovel.spec.name, &settings.source, remaining).await
                }
                Source::Amqp091(consumer) => {
                    let (queue, ready) = declare::source(&mut consumer.client, &settings.source).await?;
                    let remaining = remaining(shovel, settings.delete_after, ready, !self.has_count)?;
                    self.has_count = true;
                    match remaining {
                        Some(0) => Ok(()),
                        remaining => consumer.consume(queue, remaining, is_standby).await,
                    }
                }
            }
        });
        keeping_alive(self.destination.as_mut().map(Destination::socket), open).await
    }

    async fn lose_destination(&mut self, error: anyhow::Error) -> anyhow::Error {
        let closing = close(None, self.destination.take());
        keeping_alive(self.source.as_mut().map(Source::socket), closing).await;
        self.destination_failures += 1;
        self.in_flight.destination_lost();
        error
    }

    async fn lose_source(&mut self, error: anyhow::Error) -> anyhow::Error {
        close(self.source.take(), None).await;
        self.source_failures += 1;
        // The queue that is bound to an exchange goes with its connection.
        let end = &self.settings.source;
        self.in_flight.source_lost(end.lasting_queue().is_some() || end.address.is_some());
        error
    }

    async fn close_both(&mut self) {
        close(self.source.take(), self.destination.take()).await;
        self.in_flight = InFlight::default();
        self.shovel.report(&self.in_flight, false);
    }

    /// One that has moved all that it was to move deletes itself, unless it has been defined anew meanwhile.
    async fn finish(&mut self) -> Result<()> {
        self.close_both().await;
        let (broker, vhost, spec) =
            (self.connector.broker.clone(), self.shovel.vhost.clone(), self.shovel.spec.clone());
        let key = Key::Shovel { vhost: vhost.clone(), name: spec.name.clone() };
        if self.shovel.is_finished() && matches!(self.shovel.kind, Kind::Dynamic) {
            let expected = Some(Definition::Shovel { vhost, spec }.into());
            let removed = broker.apply(Change::Swap { key, expected, new: None }).await?;
            self.connector.broker.synced(removed.position).await?;
        }
        Ok(())
    }
}

/// How many messages are still to be moved. The count is set when the source is first opened, and then only falls.
fn remaining(shovel: &Shovel, delete_after: DeleteAfter, ready: Option<u32>, is_first: bool) -> Result<Option<u64>> {
    let remaining = &mut shovel.status.lock().remaining;
    let total = match delete_after {
        DeleteAfter::Never => return Ok(None),
        _ if !is_first => return Ok(*remaining),
        DeleteAfter::QueueLength => ready.context("it tells a queue's length only to who may configure it")?.into(),
        DeleteAfter::Count(count) => count,
    };
    // After a crash the stored count may be more than the queue has left, and the shovel would wait for the rest.
    *remaining = Some(remaining.map_or(total, |stored| stored.min(total)));
    shovel.counted.notify_one();
    Ok(*remaining)
}
