//! The leader of the definitions raises the cluster's version once every member offers a newer one.

use std::sync::Arc;

use tokio::time::sleep;

use super::command::Command;
use super::layout::DEFINITIONS;
use super::member::{Member, State};
use super::net::HEARTBEAT;

impl Member {
    pub async fn raise_version(self: Arc<Self>) {
        let mut changed = self.changed.subscribe();
        loop {
            let is_ready = {
                let state = self.state.lock();
                let is_due =
                    state.epochs.contains_key(&DEFINITIONS) && state.layout.common_version() > state.layout.version;
                is_due.then(|| !self.counts_on_forgotten_node(&state))
            };
            match is_ready {
                None => _ = changed.changed().await,
                Some(false) => sleep(HEARTBEAT).await,
                Some(true) => _ = self.propose(&Command::RaiseVersion).await,
            }
        }
    }

    /// Such a node may be an old one, and its vote may be needed to remove it.
    fn counts_on_forgotten_node(&self, state: &State) -> bool {
        let groups = state.layout.groups.keys().copied().chain([DEFINITIONS]);
        let mut replicas = groups.filter_map(|group| self.progress(state, group)).flat_map(|(_, all)| all.replicas);
        replicas.any(|(id, ..)| state.layout.nodes.iter().all(|node| node.id != id))
    }
}
