//! Whether a node has only what its first start gave it. The definitions cannot tell: one whose users and queues have
//! been deleted again looks the same.

use crate::broker::{Broker, CLUSTER_NAME, Change, Definition, EVENT_EXCHANGE, MetadataWrite};

/// Kept from the first start until the first change.
const KEY: &str = "new";
/// Kept from the first queue that is not exclusive.
const QUEUES_KEY: &str = "had queues";

impl Broker {
    pub fn is_new(&self) -> bool {
        self.metadata.lock().has(KEY)
    }

    /// Whether it has or has had a queue that is not exclusive.
    pub fn has_had_queues(&self) -> bool {
        !self.shared_queues().is_empty() || self.metadata.lock().has(QUEUES_KEY)
    }

    pub fn mark_as_new(&self) {
        self.write_metadata([MetadataWrite::new(KEY, &true)]);
    }

    /// Comes before the change is logged, so that no crash leaves a changed node marked as new.
    pub(super) fn note_use(&self, change: &Change) {
        let is_use = match change {
            // Every connection that closes is disowned.
            Change::Disown { .. } => false,
            // A node that founds a cluster gives it the name that it has had all along.
            Change::Declare(Definition::GlobalParameter { name, value }) => {
                name != CLUSTER_NAME || *value != self.node_name
            }
            // Its plugin has to be enabled before a restore, which would otherwise leave its bindings out.
            Change::Declare(Definition::Exchange { spec, .. }) => spec.name != EVENT_EXCHANGE,
            _ => true,
        };
        if is_use && self.is_new() {
            self.write_metadata([MetadataWrite::removal(KEY)]);
        }
        let is_queue = matches!(change, Change::Declare(Definition::Queue { spec, .. }) if spec.owner.is_none());
        if is_queue && !self.metadata.lock().has(QUEUES_KEY) {
            self.write_metadata([MetadataWrite::new(QUEUES_KEY, &true)]);
        }
    }
}
