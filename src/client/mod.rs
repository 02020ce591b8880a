//! What a client's connection does, whatever protocol it speaks.

mod channel;
mod confirms;
mod connection;
mod delivery_times;
mod events;
mod expiry;
mod firehose;
mod holders;
mod links;
mod login;
mod one_off;
mod peer_counts;
mod quota;
mod registration;
mod registry;
mod request;
mod rights;
mod session;
mod short_lived;
mod stream_records;
mod streams;
mod subscriber;
mod throttle;
mod transaction;

pub use channel::{OpenChannel, Source};
pub use confirms::{Confirms, Decided};
pub use connection::{Limits, OpenConnection};
pub use links::{FilterRecord, IncomingLinkRecord, OutgoingLinkRecord, SessionRecord};
pub use login::{Anonymous, FailedLogin, Login};
pub use one_off::OneOff;
pub use quota::Reservation;
pub use registry::{ChannelRecord, ChannelReport, Client, Connection, Connections, Place, Totals};
pub use request::Request;
pub use rights::Operation;
pub use session::Session;
pub use short_lived::Churner;
pub use stream_records::{PublisherRecord, STREAM_PROTOCOL, StreamRecords, SubscriptionRecord};
pub use streams::{SuperStream, stream_arguments};
pub use subscriber::{ConsumeRequest, Subscriber};
pub use transaction::Transaction;

pub use crate::auth::{Credentials, Proof};
pub use crate::tls::{Encryption, PeerCertificate};
