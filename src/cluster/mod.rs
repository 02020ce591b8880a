//! Several nodes as one broker. One Raft group holds the definitions, and a few others the replicated queues.
//! A lone node runs none of this but the listener: it founds a cluster when another first joins it.

mod balance;
mod command;
mod definitions;
mod deletion;
mod dial;
mod disk_watch;
mod elections;
mod followers;
mod forming;
mod group;
mod layout;
mod leader;
mod lifecycle;
mod listen;
mod log_figures;
mod member;
mod moves;
mod net;
mod once;
mod placements;
mod proposals;
mod propose;
mod proxy;
mod raft;
mod raft_types;
mod replica;
mod room;
mod salvage;
mod serve;
mod snapshot;
mod start;
mod upkeep;
mod view;
mod waits;

pub use lifecycle::{Cluster, is_expulsion};
pub use log_figures::LogFigures;
pub use proxy::new_proxy;
pub use view::{GroupView, NodeView, QueueView, ReplicaView, View};
pub use waits::Late;
