//! How many messages a lower limit drops, counted before it is set. Each node counts in the queues that it serves.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use crate::broker::{Broker, Losses, NewLimits, PolicySpec};

/// The time that a node has for counting.
pub const COUNT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub dropped: u64,
    #[serde(flatten)]
    pub losses: Losses,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub dropped: u64,
    /// If not, more may be dropped.
    pub complete: bool,
    /// The queues that get a lower limit, in order of name.
    pub queues: Vec<Row>,
    /// Those of them whose node has not answered.
    unknown: Vec<String>,
}

impl Report {
    /// `elsewhere` brings the rows of the queues that other nodes serve.
    pub async fn count(lowered: &[NewLimits], elsewhere: impl Future<Output = Vec<Row>>) -> Self {
        let here = async {
            let (deadline, mut rows) = (deadline(), Vec::new());
            for limits in lowered {
                if let Ok(losses) = limits.losses(deadline).await {
                    rows.push(Row { name: limits.queue.spec.name.clone(), dropped: losses.dropped(), losses });
                }
                tokio::task::consume_budget().await;
            }
            rows
        };
        let (here, elsewhere) = tokio::join!(here, elsewhere);
        let rows = BTreeMap::from_iter(elsewhere.into_iter().chain(here).map(|row| (row.name.clone(), row)));
        let names = lowered.iter().map(|limits| &limits.queue.spec.name);
        let mut unknown = Vec::from_iter(names.filter(|name| !rows.contains_key(*name)).cloned());
        unknown.sort_unstable();
        let queues = Vec::from_iter(rows.into_values());
        let complete = unknown.is_empty() && queues.iter().all(|row| row.losses.complete);
        Self { dropped: queues.iter().map(|row| row.dropped).sum(), complete, queues, unknown }
    }
}

/// By when a count that starts now has to end.
pub fn deadline() -> Instant {
    Instant::now() + COUNT_TIMEOUT
}

/// What new policies do to the messages of one queue.
pub struct Harm {
    queue: String,
    /// `None` if they could not be counted here.
    losses: Option<Losses>,
}

impl Harm {
    /// `None` if the queue is shown to keep all its messages.
    async fn of(limits: &NewLimits, deadline: Instant) -> Option<Self> {
        let losses = limits.losses(deadline).await.ok();
        let is_harmless = match &losses {
            Some(losses) if losses.kept > 0 => false,
            Some(losses) => {
                losses.messages == 0 || losses.complete && losses.dropped() == 0 && losses.deleted_in.is_none()
            }
            // Only the node that serves a queue can count its losses, but an empty one has none.
            None => {
                let counts = timeout_at(deadline, limits.queue.touch()).await;
                matches!(counts, Ok(Ok(counts)) if counts.messages() == 0 && limits.kept_losses(counts.kept) == 0)
            }
        };
        (!is_harmless).then(|| Self { queue: limits.queue.spec.name.clone(), losses })
    }

    pub fn as_reason_to_leave_out(&self, vhost: &str) -> String {
        let (queue, verb) = (&self.queue, if self.losses.is_some() { "would" } else { "might" });
        format!("the policies of vhost '{vhost}' are left out: they {verb} drop messages from queue '{queue}'")
    }
}

/// Follows "the policies".
impl fmt::Display for Harm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, losses } = self;
        let Some(losses) = losses else {
            return write!(out, "lower a limit of queue '{queue}' on another node, and may drop its messages");
        };
        let (dropped, messages, at_least) =
            (losses.dropped(), losses.messages, if losses.complete { "" } else { "at least " });
        write!(out, "drop {at_least}{dropped} of the {messages} messages in queue '{queue}'")?;
        if losses.dead_lettered && losses.expired + losses.over_limit > 0 {
            out.write_str(", to its dead-letter exchange")?;
        }
        if losses.kept > 0 {
            write!(out, ", and up to {} that it keeps for a rewind", losses.kept)?;
        }
        let seconds = losses.deleted_in.map(|millis| millis.div_ceil(1000));
        seconds.map_or(Ok(()), |seconds| write!(out, ", and delete it in {seconds} s unless it is used"))
    }
}

/// The queues that lose messages if this vhost gets these policies. Each step of the iterator blocks.
pub fn of_policies(
    broker: &Broker,
    vhost: &str,
    specs: &[PolicySpec],
    deadline: Instant,
) -> impl Iterator<Item = Harm> + use<> {
    // A missing vhost has no messages, and an import refuses a bad policy.
    let mut lowered = broker.preview_policies(vhost, specs, None).unwrap_or_default();
    lowered.sort_unstable_by(|a, b| a.queue.spec.name.cmp(&b.queue.spec.name));
    lowered.into_iter().filter_map(move |limits| Handle::current().block_on(Harm::of(&limits, deadline)))
}
