//! Pins how often the message path allocates. It is a program of its own, since it counts for the whole process.

use std::alloc::System;
use std::sync::Arc;

use leveret::broker::Broker;
use leveret::message::{Properties, RawTable};
use leveret::protocol::{amqp, amqp_port, amqp10};
use leveret::transport::{Accepted, Ends};
use leveret::wire::amqp10::{self as frames, Performative};
use leveret::wire::{ContentHeader, Frame, FrameKind, Long, Method, Method::*, PROTOCOL_HEADER, ack_frame};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_util::sync::CancellationToken;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Its buffers are made once, so that every allocation is the broker's.
struct Client {
    pipe: DuplexStream,
    output: Vec<u8>,
    input: Vec<u8>,
    acked: u64,
}

impl Client {
    async fn open(broker: &Arc<Broker>, queue: &str) -> Self {
        let ((pipe, far_end), address) = (tokio::io::duplex(1 << 20), "127.0.0.1:1".parse().unwrap());
        let (ends, settings) =
            (Ends { peer: address, local: address }, leveret::node::amqp_settings(&Default::default()));
        tokio::spawn(amqp::serve(
            Accepted::plain(far_end, ends),
            leveret::client::Connections::new(broker.clone()),
            settings.into(),
            CancellationToken::new(),
        ));
        let (mut output, arguments) = (PROTOCOL_HEADER.to_vec(), RawTable::default());
        let (ticket, response, [passive, exclusive, auto_delete, no_local, no_ack]) =
            (0, Long(b"\0guest\0guest"), [false; 5]);
        for (channel, method) in [
            (0, ConnectionStartOk { properties: arguments, mechanism: "PLAIN", response, locale: b"en_US" }),
            (0, ConnectionTuneOk { channel_max: 1, frame_max: 4096, heartbeat: 0 }),
            (0, ConnectionOpen { vhost: "/", reserved: b"", insist: false }),
            (1, ChannelOpen { reserved: b"" }),
            (
                1,
                QueueDeclare {
                    ticket,
                    queue,
                    passive,
                    durable: true,
                    exclusive,
                    auto_delete,
                    no_wait: true,
                    arguments,
                },
            ),
            (1, QueueBind { ticket, queue, exchange: "amq.topic", routing_key: "eu.*", no_wait: true, arguments }),
            (
                1,
                BasicConsume {
                    ticket,
                    queue,
                    consumer_tag: "c",
                    no_local,
                    no_ack,
                    exclusive,
                    no_wait: true,
                    arguments,
                },
            ),
        ] {
            method.encode_frame(channel, &mut output);
        }
        output.reserve(1 << 20);
        Self { pipe, output, input: Vec::with_capacity(1 << 20), acked: 0 }
    }

    /// Publishes `count` messages in one write, each with another key than the last, and acks them as they come back.
    async fn pass(&mut self, count: u64, properties: &[u8]) {
        for nth in 0..count {
            let (exchange, routing_key) = (b"amq.topic", if nth % 2 == 0 { b"eu.a" } else { b"eu.b" });
            BasicPublish { ticket: 0, exchange, routing_key, mandatory: false, immediate: false }
                .encode_frame(1, &mut self.output);
            ContentHeader { class: ContentHeader::BASIC, body_size: 100, properties }.encode_frame(1, &mut self.output);
            Frame { kind: FrameKind::Body, channel: 1, payload: &[0; 100] }.encode(&mut self.output);
        }
        self.pipe.write_all(&self.output).await.unwrap();
        self.output.clear();
        let goal = self.acked + count;
        while self.acked < goal {
            assert!(self.pipe.read_buf(&mut self.input).await.unwrap() > 0, "the broker hung up");
            let mut taken = 0;
            while let Some(frame) = Frame::decode(&self.input[taken..], 4096).unwrap() {
                taken += frame.size();
                if frame.kind == FrameKind::Method && matches!(Method::decode(frame.payload), Ok(BasicDeliver { .. })) {
                    self.acked += 1;
                    self.output.extend(ack_frame(1, self.acked));
                }
            }
            self.input.drain(..taken);
        }
    }
}

/// The same over AMQP 1.0, with unsettled transfers each way.
struct Links(Client);

impl Links {
    fn open(broker: &Arc<Broker>) -> Self {
        use frames::*;
        let ((pipe, far_end), address) = (tokio::io::duplex(1 << 20), "127.0.0.1:1".parse().unwrap());
        let common = leveret::node::amqp_settings(&Default::default()).into();
        tokio::spawn(amqp_port::serve(
            Accepted::plain(far_end, Ends { peer: address, local: address }),
            leveret::client::Connections::new(broker.clone()),
            amqp10::Settings { common, vhost: "/".into(), max_sessions: 1, max_links: 2 }.into(),
            CancellationToken::new(),
        ));
        let (mut output, address, durable) = (SASL_HEADER.to_vec(), Some("links"), Some(1));
        SaslInit { mechanism: Symbol("ANONYMOUS"), ..Default::default() }.encode_frame(0, &[], &mut output);
        output.extend(AMQP_HEADER);
        let source = Some(Source { address, durable, ..Default::default() });
        let target = Some(LinkTarget::Node(Target { address, durable, ..Default::default() }));
        for performative in [
            Performative::Open(Open::default()),
            Performative::Begin(Begin::default()),
            Performative::Attach(Attach { handle: 0, target, ..Default::default() }),
            Performative::Attach(Attach { handle: 1, is_receiver: true, source, ..Default::default() }),
            Performative::Flow(Flow {
                incoming_window: !0,
                handle: Some(1),
                link_credit: Some(!0),
                ..Default::default()
            }),
        ] {
            performative.encode_frame(0, &[], &mut output);
        }
        output.reserve(1 << 20);
        Self(Client { pipe, output, input: Vec::with_capacity(1 << 20), acked: 0 })
    }

    /// Sends `count` messages in one write, and accepts them as they come back. With none it waits for credit.
    async fn pass(&mut self, count: u64) {
        const MESSAGE: &[u8] = b"\x00\x53\x70\xc0\x02\x01\x41\x00\x53\x75\xa0\x05hello";
        let Client { pipe, output, input, acked } = &mut self.0;
        let (goal, mut has_credit) = (*acked + count, count > 0);
        for id in *acked..goal {
            frames::Transfer { delivery_id: Some(id as u32), ..Default::default() }.encode_frame(0, MESSAGE, output);
        }
        pipe.write_all(output).await.unwrap();
        output.clear();
        while *acked < goal || !has_credit {
            assert!(pipe.read_buf(input).await.unwrap() > 0, "the broker hung up");
            let mut taken = 0;
            loop {
                taken += if input[taken..].starts_with(b"AMQP") { 8 } else { 0 };
                let Some(frame) = frames::Frame::decode(&input[taken..], 4096).unwrap() else { break };
                taken += frame.size;
                match Performative::decode(frame.body).unwrap().0 {
                    Performative::Flow(_) => has_credit = true,
                    Performative::Transfer(_) => {
                        let (first, state) = (*acked as u32, Some(frames::State::Accepted));
                        frames::Disposition { is_receiver: true, first, last: None, settled: true, state }
                            .encode_frame(0, &[], output);
                        *acked += 1;
                    }
                    Performative::Detach(detach) => panic!("{detach:?}"),
                    _ => {}
                }
            }
            input.drain(..taken);
        }
    }
}

/// The median, which leaves out what the journal's threads do now and then.
async fn allocations(mut pass: impl AsyncFnMut()) -> f64 {
    let mut counts = Vec::with_capacity(101);
    for _ in 0..101 {
        let region = Region::new(ALLOCATOR);
        pass().await;
        counts.push(region.change().allocations + region.change().reallocations);
    }
    counts.sort_unstable();
    counts[50] as f64
}

#[tokio::test]
async fn a_batch_allocates_a_few_times_however_many_messages_it_has() {
    let folder = tempfile::tempdir().unwrap();
    let broker = Broker::recover(
        "test".into(),
        folder.path(),
        16 << 20,
        tokio::runtime::Handle::current(),
        leveret::cluster::new_proxy,
    )
    .unwrap();
    broker.seed("/", "guest", "guest").unwrap();
    let mut client = Client::open(&broker, "orders").await;
    for (case, delivery_mode, batch, most_per_message) in [
        ("a lone message", 1, 1, 16.0),
        ("transient messages together", 1, 250, 0.12),
        ("persistent messages together", 2, 250, 0.13),
    ] {
        let properties = Properties { delivery_mode: Some(delivery_mode), ..Properties::default() };
        let properties = properties.encode_with_headers(|headers| headers.insert("trace-id", "4bf92f35".into()));
        let per_message = allocations(async || client.pass(batch, &properties).await).await / batch as f64;
        assert!(per_message <= most_per_message, "{case}: {per_message} allocations for each");
    }
    let mut links = Links::open(&broker);
    // The credit grows as it is used.
    for count in [0, 100, 200] {
        links.pass(count).await;
    }
    let per_message = allocations(async || links.pass(250).await).await / 250.0;
    assert!(per_message <= 0.2, "over AMQP 1.0: {per_message} allocations for each");
}
