//! A backup from the data directory of a node that is not running.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::take::{self, ByteStream};
use crate::backup::{Contents, Missing};
use crate::broker::{Broker, Stored};
use crate::cluster;
use crate::data_dir::DEFAULT_NODE_NAME;
use crate::journal::Journal;
use crate::ops::Error;

const PAGE_MEMORY: usize = 16 << 20;

pub struct Stopped {
    pub file: ByteStream,
    /// The node's name, if it is a member of a cluster.
    pub member: Option<String>,
    /// Whether a part of its log, or of a replica, has been lost.
    pub is_damaged: bool,
}

/// Writes only to `scratch`, which must stay until the file has been read.
pub async fn of_stopped_node(directory: PathBuf, scratch: PathBuf) -> Result<Stopped, Error> {
    let opened = spawn_blocking(move || {
        let stored = Stored::new(Journal::open_overlaid(&directory, &scratch, PAGE_MEMORY)?);
        let member = cluster::member_name(&stored)?;
        let name = member.clone().unwrap_or(DEFAULT_NODE_NAME.into());
        anyhow::Ok((Broker::inspect(name, stored, Handle::current(), cluster::new_proxy)?, member))
    });
    let unavailable = |cause: anyhow::Error| Error::Unavailable(cause.to_string());
    let (broker, member): (Arc<Broker>, _) = opened.await.map_err(Error::internal)?.map_err(unavailable)?;
    let mut lacking = match member {
        Some(_) => cluster::catch_up_alone(&broker).await.map_err(|cause| unavailable(cause.into()))?,
        None => Default::default(),
    };
    lacking.extend(broker.half_restored().into_iter().map(|id| (id, "a restore had not finished filling it".into())));

    let (mut queues, mut missing) = (Vec::new(), Vec::new());
    for queue in broker.shared_queues() {
        let (vhost, name) = (queue.vhost.clone(), queue.spec.name.clone());
        match lacking.remove(&queue.id) {
            Some(reason) => missing.push(Missing { vhost, name, reason }),
            None => queues.push((queue.clone(), broker.journal.pin(&mut queue.store.lock()))),
        }
    }
    missing.sort_unstable_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
    let contents = take::contents(&broker, &broker.lasting_definitions(), queues.iter().map(take::list).collect())?;
    let (sink, file) = take::encode(Contents { missing, ..contents }, 1);
    let local = take::Local { queues: (0..).zip(queues).collect(), retained: broker.pin_retained() };
    take::copy(broker.clone(), (), local, sink);
    Ok(Stopped { file, member, is_damaged: broker.journal.is_damaged() })
}
