//! A load generator for any AMQP 0-9-1 broker, with a thread for each connection. It panics if a message is lost,
//! repeated, reordered, cut short or refused.

use std::net::Shutdown;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use leveret::message::{Properties, RawTable};
use leveret::wire::{ContentHeader, Frame, FrameKind, FrameStart, Method};

use super::client::{Client, FRAME_MAX, Login};

/// About how much a publisher writes at once.
const WRITE_SIZE: usize = 64 << 10;
/// For how long a broker may deliver nothing while messages are due.
const STALL: Duration = Duration::from_secs(30);
/// A serial number has its publisher's index above this many bits.
const SERIAL_BITS: u32 = 48;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// Each publisher names its queue, through the default exchange.
    ByName,
    Fanout,
    /// Each queue has a wildcard binding, beside this many that match nothing.
    Topic(u64),
}

/// Publishers and consumers are spread evenly over the queues.
#[derive(Clone, Copy)]
pub struct Workload {
    /// A body starts with its serial number and its time of sending, which take 16 bytes.
    pub size: usize,
    pub persistent: bool,
    /// How many messages of each publisher may be unconfirmed.
    pub confirms: Option<u64>,
    /// With a prefetch each delivery has its own ack. Without one there are no acks.
    pub prefetch: Option<u16>,
    pub route: Route,
    pub queues: u64,
    pub publishers: u64,
    pub consumers: u64,
    /// Messages a second, of each publisher. Latency is measured only with this.
    pub rate: Option<u64>,
    /// Publishers pause while this many deliveries are due, so that no backlog builds up.
    pub max_backlog: u64,
}

#[derive(Clone, Copy)]
pub enum Span {
    /// Publishes and consumes for this long.
    Flow(Duration),
    /// Only publishes, this many messages from each publisher.
    Fill(u64),
    /// Consumes what such a fill has left.
    Drain(u64),
}

pub struct Outcome {
    pub deliveries: u64,
    pub time: Duration,
    /// From publish to delivery, sorted. The first fifth of a run is a warm-up, and is left out.
    pub latencies: Vec<Duration>,
}

impl Outcome {
    pub fn rate(&self) -> f64 {
        self.deliveries as f64 / self.time.as_secs_f64()
    }
}

/// How many deliveries, and the sum of their serial numbers.
#[derive(Default)]
struct Ledger {
    count: AtomicU64,
    sum: AtomicU64,
}

impl Ledger {
    fn add(&self, count: u64, sum: u64) {
        self.sum.fetch_add(sum, Relaxed);
        self.count.fetch_add(count, Relaxed);
    }

    fn read(&self) -> (u64, u64) {
        (self.count.load(Relaxed), self.sum.load(Relaxed))
    }
}

struct Run<'a> {
    workload: &'a Workload,
    name: &'a str,
    span: Span,
    start: Instant,
    due: Ledger,
    delivered: Ledger,
}

impl Workload {
    /// Transient messages of this size through one queue, without confirms or acks.
    pub const fn of(size: usize) -> Self {
        Self {
            size,
            persistent: false,
            confirms: None,
            prefetch: None,
            route: Route::ByName,
            queues: 1,
            publishers: 1,
            consumers: 1,
            rate: None,
            // About 32 MiB in a broker that adds 600 bytes to each.
            max_backlog: (32 << 20) / (size as u64 + 600),
        }
    }

    /// Its queues' names start with `name`.
    pub fn declare(&self, login: &Login, name: &str) {
        let mut client = Client::log_in(login, None);
        for index in 0..self.queues {
            let queue = &self.queue(name, index);
            client.declare(queue);
            match self.route {
                Route::ByName => {}
                Route::Fanout => client.bind(queue, "amq.fanout", "", false),
                Route::Topic(_) => client.bind(queue, "amq.topic", &format!("*.q{index}.order.#"), false),
            }
        }
        if let Route::Topic(others) = self.route {
            for index in 0..others {
                let region = if index % 2 == 0 { "eu" } else { "*" };
                client.bind(
                    &self.queue(name, 0),
                    "amq.topic",
                    &format!("{region}.t{}.*.k{index}.#", index % 100),
                    false,
                );
            }
        }
        client.close();
    }

    pub fn delete(&self, login: &Login, name: &str) {
        let mut client = Client::log_in(login, None);
        (0..self.queues).for_each(|index| client.delete(&self.queue(name, index)));
        client.close();
    }

    /// The queues must have been declared, and be empty unless it is a drain.
    pub fn run(&self, login: &Login, name: &str, span: Span) -> Outcome {
        let (publishers, consumers) = match span {
            Span::Flow(_) => (self.publishers, self.consumers),
            Span::Fill(_) => (self.publishers, 0),
            Span::Drain(_) => (0, self.consumers),
        };
        let publishers = Vec::from_iter((0..publishers).map(|_| self.publisher(login)));
        let consumers = Vec::from_iter((0..consumers).map(|index| self.consumer(login, &self.queue(name, index))));
        let run = Run {
            workload: self,
            name,
            span,
            start: Instant::now(),
            due: Ledger::default(),
            delivered: Ledger::default(),
        };
        if let Span::Drain(count) = span {
            (0..self.publishers).for_each(|index| run.expect(index << SERIAL_BITS, count));
        }
        run.carry_out(publishers, consumers)
    }

    fn queue(&self, name: &str, index: u64) -> String {
        format!("{name}-{}", index % self.queues)
    }

    fn publisher(&self, login: &Login) -> Client {
        let client = Client::log_in(login, None);
        if self.confirms.is_some() { client.confirming() } else { client }
    }

    fn consumer(&self, login: &Login, queue: &str) -> Client {
        let mut client = Client::log_in(login, None);
        client.qos(self.prefetch.unwrap_or(0));
        client.call(Method::BasicConsume {
            ticket: 0,
            queue,
            consumer_tag: "load",
            no_local: false,
            no_ack: self.prefetch.is_none(),
            exclusive: false,
            no_wait: false,
            arguments: RawTable::default(),
        });
        client
    }
}

impl Run<'_> {
    fn carry_out(&self, publishers: Vec<Client>, consumers: Vec<Client>) -> Outcome {
        let sockets = Vec::from_iter(consumers.iter().map(|client| client.socket.try_clone().unwrap()));
        let (time, mut latencies) = thread::scope(|scope| {
            let consumers = Vec::from_iter(consumers.into_iter().map(|client| scope.spawn(|| self.consume(client))));
            let publishers =
                (0..).zip(publishers).map(|(index, client)| scope.spawn(move || self.publish(index, client)));
            let ends = Vec::from_iter(Vec::from_iter(publishers).into_iter().map(|publisher| publisher.join()));
            if !consumers.is_empty() {
                self.await_backlog(0);
            }
            let time = self.start.elapsed();
            sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Read));
            assert!(ends.iter().all(Result::is_ok), "a publisher has failed");
            (time, Vec::from_iter(consumers.into_iter().flat_map(|consumer| consumer.join().unwrap())))
        });
        assert!(sockets.is_empty() || self.delivered.read() == self.due.read(), "a message was lost or repeated");
        latencies.sort_unstable();
        Outcome { deliveries: self.due.read().0, time, latencies }
    }

    /// Waits until at most so many deliveries are due. Returns false if the broker has stalled.
    fn await_backlog(&self, most: u64) -> bool {
        let (mut delivered, mut since) = (self.delivered.read().0, Instant::now());
        while self.due.read().0 > delivered + most && since.elapsed() < STALL {
            thread::sleep(Duration::from_micros(50));
            if std::mem::replace(&mut delivered, self.delivered.read().0) != delivered {
                since = Instant::now();
            }
        }
        since.elapsed() < STALL
    }

    /// Enters the `count` serial numbers from `first` on as due.
    fn expect(&self, first: u64, count: u64) {
        let copies = if self.workload.route == Route::Fanout { self.workload.queues } else { 1 };
        let sum = (first..first + count).fold(0, u64::wrapping_add);
        self.due.add(count * copies, sum.wrapping_mul(copies));
    }

    /// The frames of a publisher's message, and where its body starts in them.
    fn message(&self, publisher: u64) -> (Vec<u8>, usize) {
        let &Workload { size, persistent, route, queues, .. } = self.workload;
        let (exchange, key) = match route {
            Route::ByName => ("", self.workload.queue(self.name, publisher)),
            Route::Fanout => ("amq.fanout", String::new()),
            Route::Topic(_) => ("amq.topic", format!("eu.q{}.order.created", publisher % queues)),
        };
        let (exchange, routing_key, mut frames) = (exchange.as_bytes(), key.as_bytes(), Vec::new());
        Method::BasicPublish { ticket: 0, exchange, routing_key, mandatory: false, immediate: false }
            .encode_frame(1, &mut frames);
        let properties =
            &Properties { delivery_mode: Some(if persistent { 2 } else { 1 }), ..Default::default() }.encode();
        ContentHeader { class: ContentHeader::BASIC, body_size: size as u64, properties }.encode_frame(1, &mut frames);
        // Random, so that a broker gains nothing by compressing it.
        let (start, mut body) = (frames.len() + FrameStart::SIZE, vec![0; size]);
        fastrand::fill(&mut body);
        for payload in body.chunks(FRAME_MAX - 8) {
            Frame { kind: FrameKind::Body, channel: 1, payload }.encode(&mut frames);
        }
        (frames, start)
    }

    fn publish(&self, index: u64, mut client: Client) {
        let &Workload { confirms, rate, max_backlog, .. } = self.workload;
        let (message, body) = self.message(index);
        let per_write = if rate.is_some() { 1 } else { (WRITE_SIZE / message.len()).max(1) };
        let (mut frames, mut sent) = (message.repeat(per_write), 0);
        loop {
            let left = match self.span {
                Span::Flow(time) if self.start.elapsed() < time && self.await_backlog(max_backlog) => u64::MAX,
                Span::Fill(count) if sent < count => count - sent,
                _ => break,
            };
            if let Some(rate) = rate {
                thread::sleep(Duration::from_secs_f64(sent as f64 / rate as f64).saturating_sub(self.start.elapsed()));
            }
            let count = left.min(per_write as u64).min(confirms.map_or(u64::MAX, |window| client.await_room(window)));
            let (first, now) = (index << SERIAL_BITS | sent, self.start.elapsed().as_nanos() as u64);
            let frames = &mut frames[..count as usize * message.len()];
            for (serial, one) in (first..).zip(frames.chunks_exact_mut(message.len())) {
                one[body..][..16].copy_from_slice(&(u128::from(serial) << 64 | u128::from(now)).to_be_bytes());
            }
            self.expect(first, count);
            client.publish_frames(frames, count);
            sent += count;
        }
        if confirms.is_some() {
            client.await_confirms();
        }
        client.close();
    }

    /// Runs until its socket is shut down, and returns the latencies.
    fn consume(&self, mut client: Client) -> Vec<Duration> {
        let &Workload { size, prefetch, publishers, rate, .. } = self.workload;
        let (mut least_serials, mut latencies) = (vec![0; publishers as usize], Vec::new());
        let (mut tag, mut serial, mut left) = (0, 0, 0);
        loop {
            let (mut count, mut sum) = (0, 0_u64);
            while let Some(Frame { kind, payload, .. }) = client.take_frame() {
                match kind {
                    FrameKind::Method => match Method::decode(payload).unwrap() {
                        Method::BasicDeliver { delivery_tag, .. } if left == 0 => (tag, left) = (delivery_tag, size),
                        other => panic!("unexpected, with {left} bytes of a body to come: {other:?}"),
                    },
                    FrameKind::Body => {
                        if left == size {
                            let start = u128::from_be_bytes(*payload.first_chunk().expect("a body was cut short"));
                            serial = (start >> 64) as u64;
                            latencies.extend(rate.map(|_| self.start.elapsed() - Duration::from_nanos(start as u64)));
                        }
                        left = left.checked_sub(payload.len()).expect("a body has grown");
                        if left == 0 {
                            let least = &mut least_serials[(serial >> SERIAL_BITS) as usize];
                            assert!(
                                serial >= std::mem::replace(least, serial + 1),
                                "a message was repeated or reordered"
                            );
                            (count, sum) = (count + 1, sum.wrapping_add(serial));
                            if prefetch.is_some() {
                                client.ack(tag, false);
                            }
                        }
                    }
                    FrameKind::Header | FrameKind::Heartbeat => {}
                }
            }
            self.delivered.add(count, sum);
            if !client.read() {
                break;
            }
        }
        latencies.split_off(latencies.len() / 5)
    }
}
