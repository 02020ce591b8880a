//! `bench`: measures any AMQP broker, through a queue of its own.

mod amqp091;
mod amqp10;
mod confirms;
mod connection;
mod consumer;
mod meter;
mod options;
mod publisher;
mod queue;
mod report;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::time::{ClockId, clock_gettime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use options::Options;

use super::failure::{Exit, Failure};
use super::global::Global;
use super::output::{Format, Output};
use crate::ops::shovel::{Closed, Uri};
use amqp10::Amqp10;
use amqp091::Amqp091;
use connection::Connection;
use meter::Meter;
use options::Protocol;
use report::Report;

/// How long the last confirms and deliveries are waited for, and how often they are looked at.
const LAST_MESSAGES: Duration = Duration::from_secs(2);
const GLANCE: Duration = Duration::from_millis(5);
/// How long the broker has to answer a close.
const GOODBYE: Duration = Duration::from_secs(1);
/// How many connections are opened at once.
const DIALS: usize = 16;

pub fn main(args: &Global, options: &Options) -> Result<(), Failure> {
    let output = Output::new(args.style.clone());
    if output.format == Format::Csv {
        return Err(Exit::Usage.because("bench has no CSV format; use --formatter json".into()));
    }
    if options.address.is_some() && options.protocol != Protocol::Amqp10 {
        return Err(Exit::Usage.because("--address needs --protocol 1.0".into()));
    }
    let cannot_start = |error| Exit::Unavailable.because(format!("cannot start: {error}"));
    let runtime = tokio::runtime::Runtime::new().map_err(cannot_start)?;
    let outcome = runtime.block_on(async {
        let limit = Duration::from_secs(args.timeout.into());
        let late = |_| Exit::Timeout.because(format!("the node did not answer within {} s", args.timeout));
        let uri = timeout(limit, options.broker(args)).await.map_err(late)??;
        let queue = options.address.clone().map_or_else(queue::name, Ok).map_err(failure)?;
        let bench = Arc::new(Bench { uri, queue, options: options.clone(), timeout: limit });
        let interrupts = &mut Interrupts::new().map_err(cannot_start)?;
        match options.protocol {
            Protocol::Amqp091 => bench.run::<Amqp091>(&output, interrupts).await,
            Protocol::Amqp10 => bench.run::<Amqp10>(&output, interrupts).await,
        }
    });
    // A name's look-up may still be going on.
    runtime.shutdown_background();
    outcome
}

struct Bench {
    uri: Uri,
    queue: String,
    options: Options,
    /// For each step before and after the measuring.
    timeout: Duration,
}

/// The connections while they run.
struct Crew {
    meter: Arc<Meter>,
    tasks: JoinSet<Result<()>>,
    stop_publishing: CancellationToken,
    close: CancellationToken,
}

impl Bench {
    async fn run<C: Connection>(self: Arc<Self>, output: &Output, interrupts: &mut Interrupts) -> Result<(), Failure> {
        let Self { uri, queue, options, .. } = &*self;
        let duration = humantime::format_duration(options.duration);
        output.banner(format_args!("Measuring {uri} for {duration}, through the queue {queue} ..."))?;
        let clients = self.step(self.connect::<C>(), interrupts).await?;
        if options.address.is_some() {
            return self.measure(clients, output, interrupts).await;
        }
        let declared = async { queue::declare(uri, queue, options).await.context("cannot declare a queue") };
        let outcome = match self.step(declared, interrupts).await {
            Ok(()) => self.measure(clients, output, interrupts).await,
            Err(refusal @ Failure { exit: Exit::NotPermitted, .. }) => return Err(refusal),
            // The broker may have made the queue all the same.
            Err(failure) => Err(failure),
        };
        let Err(left) = self.step(queue::delete(uri, queue), interrupts).await else { return outcome };
        let reason = format!("cannot delete the queue {queue}: {}", left.reason);
        Err(match outcome {
            Ok(()) => left.exit.because(reason),
            Err(first) => first.exit.because(format!("{}; also {reason}", first.reason)),
        })
    }

    async fn step<T>(&self, work: impl Future<Output = Result<T>>, interrupts: &mut Interrupts) -> Result<T, Failure> {
        let late = |_| format!("{} did not answer within {} s; see --timeout", self.uri, self.timeout.as_secs());
        tokio::select! {
            outcome = timeout(self.timeout, work) => {
                outcome.map_err(|elapsed| Exit::Timeout.because(late(elapsed)))?.map_err(failure)
            }
            () = interrupts.next() => Err(Exit::Unavailable.because("interrupted".into())),
        }
    }

    /// The publishers, and then the consumers.
    async fn connect<C: Connection>(&self) -> Result<Vec<C>> {
        let Options { publishers, consumers, .. } = self.options;
        let roles = (0..publishers + consumers).map(|index| if index < publishers { "publisher" } else { "consumer" });
        stream::iter(roles)
            .map(|role| open(&self.uri, role, async |uri, name| C::open(uri, name).await))
            .buffered(DIALS)
            .try_collect()
            .await
    }

    async fn prepare(&self, clients: &mut [impl Connection]) -> Result<()> {
        let (publishers, consumers) = clients.split_at_mut(self.options.publishers.into());
        for client in publishers {
            client.start_publishing(&self.queue, &self.options).await.context("cannot publish")?;
        }
        for client in consumers {
            client.start_consuming(&self.queue, &self.options).await.context("cannot consume")?;
        }
        Ok(())
    }

    /// Sums up however it ends.
    async fn measure(
        self: &Arc<Self>,
        mut clients: Vec<impl Connection>,
        output: &Output,
        interrupts: &mut Interrupts,
    ) -> Result<(), Failure> {
        self.step(self.prepare(&mut clients), interrupts).await?;
        let (mut report, before, mut crew) = (Report::new(output, &self.options), cpu_time(), self.start(clients));
        let watched = tokio::select! {
            outcome = crew.watch(self.options.duration, &mut report) => Some(outcome),
            () = interrupts.next() => None,
        };
        crew.stop_publishing.cancel();
        let time = crew.meter.elapsed();
        report.add(&crew.meter.take(), time);
        let cores = cpu_time().saturating_sub(before).div_duration_f64(time);
        if !matches!(watched, Some(Err(_))) {
            _ = timeout(LAST_MESSAGES, crew.await_last_messages(&mut report)).await;
        }
        crew.close.cancel();
        report.summary(self.uri.to_string(), watched.is_none(), cores)?;
        let ends = crew.tasks.join_all().await;
        watched.unwrap_or(Ok(())).and(Result::from_iter(ends).map_err(failure))
    }

    fn start(self: &Arc<Self>, clients: Vec<impl Connection>) -> Crew {
        let (tasks, stop_publishing, close) = Default::default();
        let mut crew = Crew { meter: Meter::start().into(), tasks, stop_publishing, close };
        for (index, mut client) in (0..).zip(clients) {
            let (bench, meter) = (self.clone(), crew.meter.clone());
            let (stop, close) = (crew.stop_publishing.clone(), crew.close.clone());
            crew.tasks.spawn(async move {
                let options = &bench.options;
                let work = async {
                    if index < options.publishers {
                        publisher::run(&mut client, index, options, &meter, &stop).await.context("a publisher")
                    } else {
                        consumer::run(&mut client, &meter).await.context("a consumer")
                    }
                };
                let outcome = close.run_until_cancelled(work).await;
                _ = timeout(GOODBYE, client.close()).await;
                outcome.unwrap_or(Ok(()))
            });
        }
        crew
    }
}

impl Crew {
    /// Reports each whole second, until the time is up or a connection fails.
    async fn watch(&mut self, duration: Duration, report: &mut Report<'_>) -> Result<(), Failure> {
        loop {
            let second = Duration::from_secs(self.meter.elapsed().as_secs() + 1);
            tokio::select! {
                () = sleep(second.min(duration).saturating_sub(self.meter.elapsed())) => {}
                Some(end) = self.tasks.join_next() => return end.unwrap_or_else(|bug| Err(bug.into())).map_err(failure),
            }
            if second <= duration {
                report.interval(&self.meter.take(), self.meter.elapsed())?;
            }
            if second >= duration {
                return Ok(());
            }
        }
    }

    async fn await_last_messages(&self, report: &mut Report<'_>) {
        loop {
            sleep(GLANCE).await;
            report.total.add(&self.meter.take());
            if report.unconfirmed() + report.undelivered() == 0 {
                return;
            }
        }
    }
}

async fn open<C>(uri: &Uri, role: &str, connect: impl AsyncFnOnce(&Uri, &str) -> Result<C>) -> Result<C> {
    let opened = connect(uri, &format!("leveretctl bench: {role}")).await;
    opened.with_context(|| format!("cannot connect to {uri}"))
}

fn failure(error: anyhow::Error) -> Failure {
    let is_refusal = error.downcast_ref::<Closed>().is_some_and(|closed| closed.code == queue::ACCESS_REFUSED);
    if is_refusal { Exit::NotPermitted } else { Exit::Unavailable }.because(format!("{error:#}"))
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// Ctrl-C and SIGTERM. Each ends one step, so the queue is still deleted after the first.
struct Interrupts([Signal; 2]);

impl Interrupts {
    fn new() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
