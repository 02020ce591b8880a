//! Turns a member away whose cluster has been replaced by force, or has moved on to a version that it lacks.

use std::io;

use super::member::Member;
use super::net::Hello;
use super::version;
use crate::broker::MetadataWrite;

/// Holds this node's cluster once it knows that to have been replaced. It then never takes part again, even if it meets
/// only other members of the old cluster, and it tells those.
pub const SUPERSEDED_KEY: &str = "superseded";
pub const SUPERSEDED: &str =
    "force_new_cluster has replaced this node's cluster; to keep its messages, stop it and run backup before a reset";

impl Member {
    /// Fails if there is to be no link to the node that has said this.
    pub fn meet(&self, hello: &Hello) -> io::Result<()> {
        if hello.superseded.contains(&self.identity.cluster) {
            self.broker.write_metadata([MetadataWrite::new(SUPERSEDED_KEY, &self.identity.cluster)]);
            self.dismiss(SUPERSEDED.into());
        } else if hello.membership.is_some_and(|(cluster, _)| cluster == self.identity.cluster) {
            self.require_version(hello.cluster_version);
            version::check(&hello.name, hello.version, self.state.lock().layout.version).map_err(io::Error::other)?;
        }
        self.dismissal.get().map_or(Ok(()), |reason| Err(io::Error::other(reason.clone())))
    }

    /// The cluster may have moved on while this node was being downgraded.
    pub fn require_version(&self, version: u32) {
        if let Err(reason) = version::check(self.name(), self.identity.version, version) {
            self.dismiss(reason);
        }
    }

    fn dismiss(&self, reason: String) {
        _ = self.dismissal.set(reason);
        self.expelled.cancel();
    }
}
