//! How a queue and its clients keep track of the task that moves its dead letters.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::Queue;

/// A client's request waits for at most this many dead letters, and in a cluster for at most this long.
pub const MOST_AWAITED: u64 = 1024;
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// What the task that moves a queue's dead letters shares with the queue.
#[derive(Default)]
pub struct Mover {
    /// On a lone node, held from taking a page until it is settled, since a request may move pages too.
    pub moving: Mutex<()>,
    /// After a failed offer, how many dead letters the next may have.
    pub limit: Mutex<Option<u64>>,
    /// How many dead letters have left. A failure adds enough to end every wait.
    pub progress: watch::Sender<u64>,
    /// Ends the pause before a retry.
    pub retry: Notify,
}

impl Queue {
    /// The mover, and the progress at which the dead letters that are pending now will have left. `None` if they are
    /// stuck or too many to wait for.
    fn dead_letters_under_way(&self) -> Option<(Arc<Mover>, u64)> {
        let state = self.state.lock();
        let (mover, letters) = (state.mover.as_ref()?, state.rules.dead_letters()?);
        let (count, _) = letters.size();
        let goal = *mover.progress.borrow() + count;
        (letters.obstacle.is_none() && (1..=MOST_AWAITED).contains(&count)).then(|| (mover.clone(), goal))
    }

    /// Resolves once the dead letters that are pending now have left, or have failed to. `None` if there is no wait.
    pub(crate) fn dead_letters_moved(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (mover, goal) = self.dead_letters_under_way()?;
        let mut progress = mover.progress.subscribe();
        Some(async move { _ = tokio::time::timeout(LONGEST_WAIT, progress.wait_for(|&moved| moved >= goal)).await })
    }

    /// Lets the dead letters that are pending now leave, so that a declare, a purge or a delete comes after the
    /// rejections before it.
    pub async fn flush_dead_letters(self: &Arc<Self>) {
        let Some(services) = self.active_services() else { return };
        if services.is_clustered() {
            OptionFuture::from(self.dead_letters_moved()).await;
        } else if let Some((mover, goal)) = self.dead_letters_under_way() {
            services.dead_letter_now(self, &mover, goal);
        }
    }
}
