//! What an AMQP client sees of the real `leveret` binary. Every test starts a broker of its own.

mod support;

mod alarms;
mod arguments;
mod bad_frames;
mod confirms;
mod consumers;
mod crash;
mod ctl;
mod daemon;
mod dead_letter;
mod definitions;
mod disk;
mod everyday;
mod exchanges;
mod extensions;
mod handshake;
mod hostile;
mod lifecycle;
mod limits;
mod listings;
mod logs;
mod old_clients;
mod permissions;
mod policies;
mod priorities;
mod queues;
mod quorum;
mod restart;
mod routing;
mod streams;
mod tls;
mod transactions;
mod ttl;
mod users;
mod vhosts;
