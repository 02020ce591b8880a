//! Two clients of a real broker, over pipes. Whatever they send, the broker must answer in whole frames and let go.
#![no_main]

mod script;

use std::sync::{Arc, LazyLock};

use leveret::broker::{Broker, Change};
use leveret::protocol::amqp::{self, Settings};
use leveret::wire::{Frame, FrameKind, Method};
use leveret_fuzz::{NODE, pipe};
use libfuzzer_sys::arbitrary::Unstructured;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, WriteHalf};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

static SETTINGS: LazyLock<Arc<Settings>> = LazyLock::new(|| {
    Arc::new(Settings {
        max_message_size: 50_000,
        max_transaction_size: 100_000,
        max_connection_memory: 120_000,
        consumer_max_per_channel: 4,
        ..leveret::node::amqp_settings(&Default::default())
    })
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    NODE.connections.set_limit(Some(2));
    NODE.run(converse(Unstructured::new(input)));
    NODE.delete_queues();
    delete_exchanges(&NODE.connections.broker);
});

async fn converse(mut input: Unstructured<'_>) {
    let mut tasks = JoinSet::new();
    let mut clients = [connect(&mut tasks), connect(&mut tasks)];
    for client in &mut clients {
        _ = client.write_all(&script::handshake(&mut input)).await;
    }
    while let (false, Ok(choice)) = (input.is_empty(), input.arbitrary::<u8>()) {
        let frames = script::step(&mut input).unwrap_or_default();
        // The broker may have hung up.
        _ = clients[usize::from(choice & 1)].write_all(&frames).await;
        // Otherwise the next step comes in the same read.
        if choice & 2 == 0 {
            tokio::task::yield_now().await;
        }
    }
    for client in &mut clients {
        _ = client.shutdown().await;
    }
    tasks.join_all().await;
}

fn connect(tasks: &mut JoinSet<()>) -> WriteHalf<DuplexStream> {
    let (near, client) = pipe();
    tasks.spawn(amqp::serve(client, NODE.connections.clone(), SETTINGS.clone(), CancellationToken::new()));
    let (mut reader, writer) = tokio::io::split(near);
    tasks.spawn(async move {
        let mut output = Vec::new();
        reader.read_to_end(&mut output).await.unwrap();
        let mut rest = output.strip_prefix(b"AMQP\0\0\x09\x01").unwrap_or(&output);
        while let Some(frame) = Frame::decode(rest, usize::MAX).unwrap() {
            assert!(frame.kind != FrameKind::Method || Method::decode(frame.payload).is_ok(), "{frame:?}");
            rest = &rest[frame.size()..];
        }
    });
    writer
}

/// Leaves only the built-in exchanges, without bindings.
fn delete_exchanges(broker: &Arc<Broker>) {
    let vhost = broker.vhost("/").unwrap();
    for exchange in vhost.exchanges() {
        for spec in broker.bindings(&exchange) {
            broker.apply_alone(Change::Unbind { vhost: "/".into(), spec }).unwrap();
        }
        // The built-in ones refuse.
        _ = broker.apply_alone(Change::DeleteExchange {
            vhost: "/".into(),
            name: exchange.spec.name.clone(),
            if_unused: false,
        });
    }
}
