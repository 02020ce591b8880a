//! The daemon's settings. A flag beats a `LEVERET_*` variable, which beats the file, which beats the default.
//! RabbitMQ's files and variables are translated into the same settings, and lie below the TOML file.

mod auth;
mod error;
mod ldap;
mod note;
mod protocols;
mod rabbitmq;
mod settings;
mod shovels;
mod sources;
#[cfg(test)]
mod tests;
mod tls;
mod values;

pub use auth::{Auth, ServiceUrl};
pub use error::Error;
pub use note::Note;
pub use protocols::{Mqtt, Stomp, Stream};
pub use rabbitmq::Translation;
pub use settings::{Alarms, Amqp, Cluster, Config, Events, Http, Log, Metrics, PLUGINS, Permissions, Storage};
pub use sources::{Flags, Keys, Run};
pub use tls::Tls;
pub use values::{ClientCertificate, Secret};
