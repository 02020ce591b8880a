//! What operators do with a broker, apart from how they ask for it.

pub mod backup;
pub mod browse;
pub mod definitions;
pub mod doctor;
mod error;
pub mod explain;
pub mod explain_access;
pub mod federation;
pub mod history;
pub mod json;
pub mod losses;
pub mod migrate;
mod progress;
pub mod shovel;
pub mod stream_client;

pub use error::Error;
pub use progress::Progress;
