//! What a run needs of a protocol.

use anyhow::Result;

use super::confirms::Confirms;
use super::meter::Stamp;
use super::options::Options;
use crate::ops::shovel::Uri;

/// It either publishes or consumes. Only the asynchronous methods touch the socket.
pub trait Connection: Sized + Send + 'static {
    /// `name` is what the broker lists it under.
    fn open(uri: &Uri, name: &str) -> impl Future<Output = Result<Self>> + Send;

    fn start_publishing(&mut self, queue: &str, options: &Options) -> impl Future<Output = Result<()>> + Send;

    fn start_consuming(&mut self, queue: &str, options: &Options) -> impl Future<Output = Result<()>> + Send;

    /// Resolves once anything has been written or read. Nothing is lost if it is dropped.
    fn transfer(&mut self) -> impl Future<Output = Result<()>> + Send;

    fn close(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// In bytes.
    fn unsent(&self) -> usize;

    /// Whether the protocol allows another message now.
    fn has_credit(&self) -> bool;

    /// Whether the broker has said that it holds publishers back.
    fn is_blocked(&self) -> bool;

    /// The body begins with the stamp.
    fn publish(&mut self, stamp: Stamp);

    /// Works through what has been read.
    fn take_confirms(&mut self, confirms: &mut Confirms) -> Result<()>;

    /// Works through what has been read, and settles all of those messages at once.
    fn take_deliveries(&mut self, stamps: &mut Vec<Stamp>) -> Result<()>;
}
