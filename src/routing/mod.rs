//! The exchange types: each an index from a message to the bindings that it matches.

mod direct;
mod federation;
mod headers;
mod plugin;
mod router;
mod spread;
mod targets;
mod topic;
mod word_map;

use std::sync::Arc;

use crate::exception::{Exception, ReplyCode, Resource};
use crate::message::Table;
use direct::{Direct, Fanout};
pub use federation::{Downstream, MAX_HOPS, RECEIVED_FROM};
pub use headers::demands;
pub use plugin::{Plugin, PluginSpec};
use router::{CONSISTENT_HASH, RANDOM};
pub use router::{DELAYED, Destination, FEDERATION_UPSTREAM, Failed, KINDS, Named, Query, Router, Rule, text_argument};

/// An empty router for an exchange. `plugin` is the one named after its type.
pub fn for_exchange<T: Named>(
    kind: &str,
    arguments: &Table,
    of: Resource<'_>,
    plugin: Option<Arc<Plugin>>,
) -> Result<Box<dyn Router<T>>, Exception> {
    let unknown = || ReplyCode::PreconditionFailed.because(format_args!("unknown exchange type '{kind}'"));
    match (kind, plugin) {
        (_, Some(plugin)) => Ok(Box::new(plugin::PluginRouter::new(plugin, of))),
        (CONSISTENT_HASH, None) => Ok(Box::new(spread::ConsistentHash::new(of, arguments)?)),
        (RANDOM, None) => Ok(Box::new(spread::Random::default())),
        (FEDERATION_UPSTREAM, None) => Ok(Box::new(federation::ToDownstream::new(of, arguments)?)),
        (kind, None) => router(kind).ok_or_else(unknown),
    }
}

/// [`Router::check`] for an exchange that need not exist.
pub fn check_binding(kind: &str, key: &str, arguments: &Table) -> Result<(), Exception> {
    match kind {
        CONSISTENT_HASH => spread::weight(key).map(drop),
        _ => router::<()>(kind).map_or(Ok(()), |router| router.check(key, arguments)),
    }
}

/// An empty router of one of the four standard types, which can lead to anything and never fail.
pub fn router<T: Send + Sync + 'static>(kind: &str) -> Option<Box<dyn Router<T>>> {
    Some(match kind {
        "direct" => Box::new(Direct(Default::default())),
        "fanout" => Box::new(Fanout(Default::default())),
        "topic" => Box::new(topic::Topic::default()),
        "headers" => Box::new(headers::Headers::default()),
        _ => return None,
    })
}
