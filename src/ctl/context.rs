//! What every command works with.

use std::time::Duration;

use super::client::Client;
use super::output::Output;
use crate::flavor::Flavor;

pub struct Context {
    pub client: Client,
    pub output: Output,
    pub vhost: String,
    pub timeout: Duration,
    pub flavor: Flavor,
}
