//! openraft's own tests of a log store, on a real journal.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{Content, Log, Machine, Types};
use crate::broker::Broker;
use crate::cluster::raft_types::{Applied, Proposal};

/// Has no effects, so they have all reached the journal.
struct Nothing(Log);

impl Content for Nothing {
    fn apply(&self, applied: Applied, _: Option<Proposal>) -> BoxFuture<'_, io::Result<Option<String>>> {
        self.install(applied, Bytes::new()).map(|_| Ok(None)).boxed()
    }

    fn snapshot(&self) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }

    fn install(&self, applied: Applied, _: Bytes) -> BoxFuture<'_, io::Result<()>> {
        self.0.keep_applied(applied, Vec::new());
        std::future::ready(Ok(())).boxed()
    }
}

struct OnDisk(Arc<Broker>, #[expect(dead_code, reason = "it is removed when dropped")] TempDir);

impl StoreBuilder<Types, Log, Machine> for OnDisk {
    async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
        let log = Log::open(&self.0, format!("log/{}", self.0.journal.new_id()), true).await.unwrap();
        Ok(((), log.clone(), Machine::new(log.clone(), Arc::new(Nothing(log)))))
    }
}

#[tokio::test]
async fn the_log_passes_openrafts_suite() {
    let folder = tempfile::tempdir().unwrap();
    let broker = Broker::recover(
        "test".into(),
        folder.path(),
        1 << 20,
        tokio::runtime::Handle::current(),
        crate::cluster::new_proxy,
    )
    .unwrap();
    Suite::test_all(OnDisk(broker, folder)).await.unwrap();
}
