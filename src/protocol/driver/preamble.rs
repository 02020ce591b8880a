//! A client's first bytes, on a port where they say which protocol it speaks.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use crate::transport::Transport;

pub struct Preamble {
    pub input: Vec<u8>,
    /// When the handshake must be over.
    pub deadline: Instant,
}

impl Preamble {
    pub fn new(handshake_timeout: Duration) -> Self {
        Self { input: Vec::new(), deadline: Instant::now() + handshake_timeout }
    }

    /// Reads at least `size` bytes. If that fails the handshake will too, and says why.
    pub async fn read(&mut self, transport: &mut Box<dyn Transport>, size: usize) {
        let reading = async {
            while self.input.len() < size && transport.read_buf(&mut self.input).await.is_ok_and(|read| read > 0) {}
        };
        _ = tokio::time::timeout_at(self.deadline, reading).await;
    }
}
