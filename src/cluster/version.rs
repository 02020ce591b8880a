//! The versions of the protocol between nodes.
//!
//! Two nodes link if their ranges of versions overlap. The layout records the newest that each member offers, and the
//! cluster's own version rises to the lowest of those. What a version adds is sent or proposed only from then on, so a
//! release may add calls, commands and variants at the end of their enums, but change none while it speaks the old version.

/// The oldest that this release speaks.
pub const OLDEST_VERSION: u32 = 5;
pub const NEWEST_VERSION: u32 = 6;

/// From this version on, nodes tell each other their queues' depths unasked.
pub const SHARED_DEPTHS: u32 = 6;
/// From this version on, an entry may have the format of AMQP 1.0 or be a chunk, federation may be defined, and a
/// purge or a deletion may depend on a count of messages.
pub const AMQP10: u32 = 6;
/// From this version on, the limits on connections and channels count those of all nodes.
pub const CLIENT_COUNTS: u32 = 6;

/// Of what was stored before versions were recorded.
pub fn unrecorded() -> u32 {
    OLDEST_VERSION
}

/// Fails if the node `name`, which `offers` versions up to that, is too old for a cluster at `version`.
pub fn check(name: &str, offers: u32, version: u32) -> Result<(), String> {
    if offers >= version {
        return Ok(());
    }
    Err(format!(
        "the cluster uses version {version} of the protocol, and '{name}' offers at most {offers}; \
         upgrade that node, or raise its cluster.max_protocol_version"
    ))
}
