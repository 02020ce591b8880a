//! Publishers, consumers and a client that declares, all speaking AMQP. Each connects again whatever goes wrong.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ledger::{self, Ledger, MessageId};
use super::node::{Listener, Listeners};
use super::topology::{self, BINDINGS, GROUP_HEADER, Route};
use crate::client::{self, Session};
use crate::config::Config;
use crate::message::{Properties, Table, Value};
use crate::ops::shovel::{Assembly, Client, STREAM_OFFSET, Socket};
use crate::protocol::amqp;
use crate::wire::{FrameKind, Method};

/// A publisher waits while so many of its messages have no answer.
const WINDOW: usize = 32;
const RECONNECT: Duration = Duration::from_millis(300);

pub struct Clients {
    pub ledger: Mutex<Ledger>,
    pub listeners: Listeners,
    /// Whether clients also drop their connections at random, and requeue.
    pub is_unruly: AtomicBool,
    /// Once this is false, only consumers go on.
    pub is_busy: AtomicBool,
    settings: Arc<amqp::Settings>,
    random: Mutex<Rng>,
    port: AtomicU16,
}

/// What a consumer does with a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Ack,
    Reject,
    /// Publishes it to this queue and acks it, in one transaction.
    Move(&'static str),
    /// Reads a stream from where it last stopped.
    Read,
}

pub const CONSUMERS: [(&str, Action); 10] = [
    ("stream", Action::Read),
    ("grouped", Action::Ack),
    ("grouped", Action::Ack),
    ("work", Action::Reject),
    ("dead", Action::Ack),
    ("inbox", Action::Move("outbox")),
    ("outbox", Action::Ack),
    ("due", Action::Ack),
    ("mirrored", Action::Ack),
    ("classic", Action::Ack),
];

impl Clients {
    pub fn new(listeners: Listeners, random: Rng) -> Self {
        Self {
            ledger: Mutex::default(),
            listeners,
            is_unruly: false.into(),
            is_busy: true.into(),
            settings: crate::node::amqp_settings(&Config::default()).into(),
            random: Mutex::new(random),
            port: 1.into(),
        }
    }

    fn roll(&self, sides: u64) -> u64 {
        self.random.lock().u64(..sides)
    }

    /// To any node, if none is given.
    async fn connect(&self, node: Option<usize>) -> Result<Client> {
        let listener = {
            let listeners = self.listeners.lock();
            node.map_or_else(|| self.random.lock().choice(listeners.values()), |node| listeners.get(&node)).cloned()
        };
        let Listener { runtime, connections, stop } = listener.context("the node does not listen")?;
        let ((near, far), settings) = (tokio::io::duplex(64 * 1024), self.settings.clone());
        let [peer, local] =
            [self.port.fetch_add(1, Relaxed), 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let serve = async move {
            let listed = client::Client {
                peer,
                local,
                protocol: "AMQP 0-9-1",
                mechanism: String::new(),
                properties: Table::default(),
                channel_max: 1,
                frame_max: 1 << 20,
                heartbeat: 0,
                tls: None,
            };
            let session = Session::of_operator(&connections, "/").ok()?;
            stop.run_until_cancelled(amqp::serve_session(Box::new(far), session, listed, settings).await.ok()?).await
        };
        runtime.spawn(serve);
        let mut client = Client::new(Socket::new(Box::new(near)));
        client.open_channel().await.map(|()| client)
    }

    /// Runs one connection, and pauses before the next.
    async fn live(&self, connection: impl Future<Output = Result<()>>) {
        let lifetime = if self.is_unruly.load(Relaxed) { 2 + self.roll(30) } else { 86_400 };
        if let Ok(Err(error)) = timeout(Duration::from_secs(lifetime), connection).await {
            tracing::debug!(%error, "a client's connection has ended");
        }
        sleep(RECONNECT).await;
    }

    pub async fn declare_topology(self: Arc<Self>) -> Result<()> {
        let (mut client, mut buffer) = (self.connect(Some(0)).await?, Vec::new());
        for (queue, arguments) in topology::queues() {
            declare(&mut client, queue, &arguments).await?;
        }
        let arguments = Table::from_iter([("x-delayed-type", Value::from("fanout"))]).to_raw(&mut buffer);
        let [passive, auto_delete, internal, no_wait] = [false; 4];
        let (ticket, exchange, kind, durable) = (0, "later", "x-delayed-message", true);
        client
            .call(Method::ExchangeDeclare {
                ticket,
                exchange,
                kind,
                passive,
                durable,
                auto_delete,
                internal,
                no_wait,
                arguments,
            })
            .await?;
        let mut buffer = Vec::new();
        let arguments = Table::default().to_raw(&mut buffer);
        for (exchange, queue) in BINDINGS {
            client.call(Method::QueueBind { ticket, queue, exchange, routing_key: "", no_wait, arguments }).await?;
        }
        Ok(())
    }

    /// Takes the routes in rotation.
    pub async fn publish(self: Arc<Self>, node: usize) {
        let (mut routes, mut repeats) = (Route::ALL.into_iter().cycle().skip(node), Vec::new());
        while self.is_busy.load(Relaxed) {
            self.live(self.publish_on_one_connection(node, &mut routes, &mut repeats)).await;
        }
    }

    /// `repeats` are the messages with an id that have no confirm yet.
    async fn publish_on_one_connection(
        &self,
        node: usize,
        routes: &mut (dyn Iterator<Item = Route> + Send),
        repeats: &mut Vec<MessageId>,
    ) -> Result<()> {
        let mut client = self.connect(Some(node)).await?;
        client.call(Method::ConfirmSelect { no_wait: false }).await?;
        let connection = {
            let count = &mut self.ledger.lock().connections;
            std::mem::replace(count, *count + 1)
        };
        let (mut due, mut next_burst) = (repeats.clone(), Instant::now());
        let (mut unanswered, mut tags) = (BTreeMap::<u64, MessageId>::new(), 1..);
        loop {
            tokio::select! {
                () = sleep_until(next_burst), if unanswered.len() < WINDOW && self.is_busy.load(Relaxed) => {
                    next_burst = Instant::now() + Duration::from_millis(self.roll(if self.is_unruly.load(Relaxed) { 1000 } else { 400 }));
                    let route = routes.next().unwrap();
                    let burst = Vec::from_iter((0..=self.roll(3)).map(|_| self.ledger.lock().send(route, node, connection)));
                    repeats.extend(burst.iter().filter(|_| route == Route::Deduplicated));
                    for id in due.drain(..).chain(burst) {
                        self.send(&mut client, id);
                        unanswered.insert(tags.next().unwrap(), id);
                    }
                }
                transferred = client.transfer(true) => transferred?,
            }
            while let Some((_, payload)) = client.take_frame()? {
                let (last, multiple, is_ack) = match Method::decode(&payload)? {
                    Method::BasicAck { delivery_tag, multiple } => (delivery_tag, multiple, true),
                    Method::BasicNack { delivery_tag, multiple, .. } => (delivery_tag, multiple, false),
                    other => bail!("a publisher got {}", other.name()),
                };
                let (ledger, first) = (&mut *self.ledger.lock(), if multiple { 0 } else { last });
                for (_, id) in unanswered.extract_if(first..=last, |_, _| true) {
                    if is_ack {
                        ledger.sent[id].confirmed = Some(ledger::now());
                        repeats.retain(|&other| other != id);
                    } else {
                        ledger.nacks += 1;
                        due.extend(repeats.contains(&id).then_some(id));
                    }
                }
            }
        }
    }

    fn send(&self, client: &mut Client, id: MessageId) {
        let sent = &self.ledger.lock().sent[id];
        let header = match sent.route {
            Route::Delayed => ("x-delay", Value::I64(ledger::delay(id).as_millis() as i64)),
            _ => (GROUP_HEADER, Value::I64(sent.connection as i64)),
        };
        let message_id = id.to_string();
        let properties = Properties {
            delivery_mode: Some(2),
            priority: (sent.route == Route::FannedOut).then_some(id as u8 % 3),
            message_id: Some(message_id.as_bytes()),
            ..Default::default()
        };
        let properties = properties.encode_with_headers(|headers| headers.insert(header.0, header.1));
        publish(client, sent.route.start(), &properties, &ledger::body(id));
    }

    pub async fn consume(self: Arc<Self>, queue: &'static str, action: Action) {
        loop {
            self.live(self.consume_on_one_connection(queue, action)).await;
        }
    }

    async fn consume_on_one_connection(&self, queue: &'static str, action: Action) -> Result<()> {
        let (mut client, mut buffer, mut assembly) = (self.connect(None).await?, Vec::new(), Assembly::default());
        client.call(Method::BasicQos { prefetch_size: 0, prefetch_count: 16, global: false }).await?;
        if let Action::Move(_) = action {
            client.call(Method::TxSelect {}).await?;
        }
        let offset = (action == Action::Read).then(|| Value::I64(self.ledger.lock().streamed.len() as i64));
        let arguments = Table::from_iter(offset.map(|offset| (STREAM_OFFSET, offset))).to_raw(&mut buffer);
        let [no_local, no_ack, exclusive, no_wait] = [false; 4];
        let (mut is_committing, mut has_work) = (false, false);
        client
            .call(Method::BasicConsume {
                ticket: 0,
                queue,
                consumer_tag: "",
                no_local,
                no_ack,
                exclusive,
                no_wait,
                arguments,
            })
            .await?;
        loop {
            while let Some((kind, payload)) = client.take_frame()? {
                if kind == FrameKind::Method && Method::decode(&payload)? == (Method::TxCommitOk {}) {
                    is_committing = false;
                    continue;
                }
                let Some(message) = assembly.take(kind, &payload, usize::MAX)? else { continue };
                let (ledger, id) = (&mut *self.ledger.lock(), ledger::id_of(&message.body));
                if action == Action::Read {
                    assert_eq!(
                        message.stream_offset(),
                        Some(ledger.streamed.len() as u64),
                        "a reader has skipped or gone back"
                    );
                    ledger.streamed.push(id);
                } else {
                    ledger.deliver(queue, id);
                }
                let (delivery_tag, requeue) = (message.tag, self.is_unruly.load(Relaxed) && self.roll(10) == 0);
                match action {
                    Action::Ack if !requeue => client.send(Method::BasicAck { delivery_tag, multiple: false }),
                    Action::Read => client.send(Method::BasicAck { delivery_tag, multiple: false }),
                    Action::Ack | Action::Reject => client.send(Method::BasicReject { delivery_tag, requeue }),
                    Action::Move(target) => {
                        publish(&mut client, ("", target), &message.properties, &message.body);
                        client.send(Method::BasicAck { delivery_tag, multiple: false });
                        has_work = true;
                    }
                }
            }
            if has_work && !is_committing {
                client.send(Method::TxCommit {});
                (is_committing, has_work) = (true, false);
            }
            client.transfer(true).await?;
        }
    }

    /// Declares queues, and deletes every other one again.
    pub async fn churn(self: Arc<Self>) {
        while self.is_busy.load(Relaxed) {
            let one = async {
                let mut client = self.connect(None).await?;
                let number = {
                    let passing = &mut self.ledger.lock().passing;
                    passing.push(None);
                    passing.len() - 1
                };
                let queue = &passing_name(number);
                declare(&mut client, queue, &topology::quorum([])).await?;
                let stays = number % 2 == 0;
                if !stays {
                    let if_empty = self.roll(2) == 0;
                    client
                        .call(Method::QueueDelete { ticket: 0, queue, if_unused: false, if_empty, no_wait: false })
                        .await?;
                }
                self.ledger.lock().passing[number] = Some(stays);
                Ok(())
            };
            self.live(one).await;
            sleep(Duration::from_millis(self.roll(4000))).await;
        }
    }
}

pub fn passing_name(number: usize) -> String {
    format!("passing-{number}")
}

async fn declare(client: &mut Client, queue: &str, arguments: &Table) -> Result<()> {
    let ([passive, exclusive, auto_delete, no_wait], mut buffer) = ([false; 4], Vec::new());
    let arguments = arguments.to_raw(&mut buffer);
    client
        .call(Method::QueueDeclare {
            ticket: 0,
            queue,
            passive,
            durable: true,
            exclusive,
            auto_delete,
            no_wait,
            arguments,
        })
        .await
}

fn publish(client: &mut Client, (exchange, key): (&str, &str), properties: &[u8], body: &[u8]) {
    let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
    let method = Method::BasicPublish { ticket: 0, exchange, routing_key, mandatory: false, immediate: false };
    client.send_frames(&client.frames(method, properties, body));
}
