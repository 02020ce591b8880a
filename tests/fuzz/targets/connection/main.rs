//! Two clients of a real broker, over pipes. Whatever they send, the broker must answer in whole frames and let go.
#![no_main]

mod script;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use leveret::broker::{Broker, Change, Condition};
use leveret::client::Connections;
use leveret::protocol::amqp::{self, Settings};
use leveret::transport::{Accepted, Ends};
use leveret::wire::{Frame, FrameKind, Method};
use libfuzzer_sys::arbitrary::Unstructured;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, WriteHalf};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

struct Node {
    runtime: Runtime,
    connections: Arc<Connections>,
    settings: Arc<Settings>,
    _folder: tempfile::TempDir,
}

static NODE: LazyLock<Node> = LazyLock::new(|| {
    let (runtime, folder) = (Builder::new_current_thread().enable_all().build().unwrap(), tempfile::tempdir().unwrap());
    let broker =
        Broker::recover("fuzz".into(), folder.path(), 64 << 10, runtime.handle().clone(), leveret::cluster::new_proxy)
            .unwrap();
    broker.seed("/", "guest", "guest").unwrap();
    let connections = Connections::new(broker);
    connections.set_limit(Some(2));
    let settings = Settings {
        max_message_size: 50_000,
        max_transaction_size: 100_000,
        max_connection_memory: 120_000,
        consumer_max_per_channel: 4,
        ..leveret::node::amqp_settings(&Default::default())
    };
    Node { runtime, connections, settings: Arc::new(settings), _folder: folder }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let limited = async { tokio::time::timeout(Duration::from_secs(30), converse(Unstructured::new(input))).await };
    NODE.runtime.block_on(limited).expect("a connection outlived its client");
    clear(&NODE.connections.broker);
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
    let (near, far) = tokio::io::duplex(16 << 10);
    let (connections, settings, peer) = (NODE.connections.clone(), NODE.settings.clone(), ([127, 0, 0, 1], 1).into());
    let client = Accepted::plain(far, Ends { peer, local: peer });
    tasks.spawn(amqp::serve(client, connections, settings, CancellationToken::new()));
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

/// Leaves the broker as it was, so that each input stands alone.
fn clear(broker: &Arc<Broker>) {
    let vhost = broker.vhost("/").unwrap();
    for queue in vhost.queues() {
        assert!(queue.spec.owner.is_none(), "an exclusive queue outlived its connection");
        let counts = queue.counts();
        assert_eq!(counts.consumers, 0, "a consumer outlived its connection");
        let name = queue.spec.name.clone();
        broker.apply_alone(Change::DeleteQueue { vhost: "/".into(), name, condition: Condition::ALWAYS }).unwrap();
    }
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
