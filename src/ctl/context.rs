//! What every command works with.

use std::time::Duration;

use super::client::Client;
use super::output::Output;

pub struct Context {
    pub client: Client,
    pub output: Output,
    pub vhost: String,
    pub timeout: Duration,
}
