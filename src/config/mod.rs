//! The daemon's settings. A flag beats a `LEVERET_*` variable, which beats the file, which beats the default.

mod error;
mod protocols;
mod settings;
mod sources;
#[cfg(test)]
mod tests;
mod values;

pub use error::Error;
pub use protocols::{Mqtt, Stomp};
pub use settings::{Alarms, Amqp, Cluster, Config, Http, Log, Metrics, Storage, Tls};
pub use sources::{Flags, Keys, Run};
pub use values::{ClientCertificate, Secret};
