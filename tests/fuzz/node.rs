//! The real broker that the targets for client protocols talk to, over pipes.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use leveret::broker::{Broker, Change, Condition};
use leveret::client::Connections;
use leveret::transport::{Accepted, Ends};
use tokio::io::DuplexStream;
use tokio::runtime::{Builder, Runtime};

pub struct Node {
    runtime: Runtime,
    pub connections: Arc<Connections>,
    _folder: tempfile::TempDir,
}

/// One for all inputs, with the vhost `/` and the user `guest`.
pub static NODE: LazyLock<Node> = LazyLock::new(|| {
    let (runtime, folder) = (Builder::new_current_thread().enable_all().build().unwrap(), tempfile::tempdir().unwrap());
    let broker =
        Broker::recover("fuzz".into(), folder.path(), 64 << 10, runtime.handle().clone(), leveret::cluster::new_proxy)
            .unwrap();
    broker.seed("/", "guest", "guest").unwrap();
    Node { runtime, connections: Connections::new(broker), _folder: folder }
});

impl Node {
    /// Runs a conversation, which ends once the broker has let go of its clients.
    pub fn run(&self, conversation: impl Future<Output = ()>) {
        let limited = async { tokio::time::timeout(Duration::from_secs(30), conversation).await };
        self.runtime.block_on(limited).expect("a connection outlived its client");
    }

    /// Deletes every queue, so that each input stands alone.
    pub fn delete_queues(&self) {
        let broker = &self.connections.broker;
        for queue in broker.vhost("/").unwrap().queues() {
            assert!(queue.spec.owner.is_none(), "an exclusive queue outlived its connection");
            assert_eq!(queue.counts().consumers, 0, "a consumer outlived its connection");
            let name = queue.spec.name.clone();
            broker.apply_alone(Change::DeleteQueue { vhost: "/".into(), name, condition: Condition::ALWAYS }).unwrap();
        }
    }
}

/// The client's end of a new connection, and the broker's.
pub fn pipe() -> (DuplexStream, Accepted) {
    let ((near, far), peer) = (tokio::io::duplex(16 << 10), ([127, 0, 0, 1], 1).into());
    (near, Accepted::plain(far, Ends { peer, local: peer }))
}
