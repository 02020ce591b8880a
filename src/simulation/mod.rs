//! Whole clusters on a simulated network, clock and disk, all on one thread, so that a seed replays.
//!
//! The nodes run the real journal, broker, cluster code and openraft, and clients speak AMQP to them.

mod audit;
mod clients;
mod ledger;
mod network;
mod node;
mod random;
mod schedule;
mod seeds;
mod tests;
mod topology;
mod world;
