//! Pins how often the message path allocates. It is a program of its own, since it counts for the whole process.

use std::alloc::System;
use std::sync::Arc;

use leveret::broker::Broker;
use leveret::message::{Properties, RawTable};
use leveret::protocol::amqp;
use leveret::transport::{Accepted, Ends};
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
        let mut counts = Vec::with_capacity(101);
        for _ in 0..101 {
            let region = Region::new(ALLOCATOR);
            client.pass(batch, &properties).await;
            counts.push(region.change().allocations + region.change().reallocations);
        }
        // The median leaves out what the journal's threads do now and then.
        counts.sort_unstable();
        let per_message = counts[50] as f64 / batch as f64;
        assert!(per_message <= most_per_message, "{case}: {per_message} allocations for each");
    }
}
