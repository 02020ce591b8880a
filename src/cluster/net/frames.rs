//! A link's messages: each its size as four bytes, and then its postcard encoding.

use std::io::{self, ErrorKind};

use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::PEER_TIMEOUT;
use crate::trust::Stream;

/// Above the largest transaction.
const MAX_FRAME: usize = 3 << 30;
/// Messages are gathered into writes of about this size, and a larger buffer is not kept.
const BUFFER: usize = 512 * 1024;

pub struct Reader {
    stream: ReadHalf<Stream>,
    buffer: BytesMut,
    /// When bytes last came.
    pub(super) heard: watch::Sender<Instant>,
}

pub struct Writer {
    stream: WriteHalf<Stream>,
    buffer: Vec<u8>,
}

pub fn split(stream: Stream) -> (Reader, Writer) {
    let (read, write) = tokio::io::split(stream);
    let heard = watch::Sender::new(Instant::now());
    (Reader { stream: read, buffer: BytesMut::new(), heard }, Writer { stream: write, buffer: Vec::new() })
}

impl Reader {
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.fill(4).await?;
        let size = self.buffer.get_u32_le() as usize;
        if size > MAX_FRAME {
            return Err(io::Error::other(format!("a frame of {size} bytes")));
        }
        self.fill(size).await?;
        let message = postcard::from_bytes(&self.buffer[..size]).map_err(io::Error::other);
        self.buffer.advance(size);
        if size > 4 * BUFFER {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        message
    }

    async fn fill(&mut self, size: usize) -> io::Result<()> {
        while self.buffer.len() < size {
            self.buffer.reserve((size - self.buffer.len()).max(16 * 1024));
            let silent = |_| io::Error::new(ErrorKind::TimedOut, "it has fallen silent");
            if timeout(PEER_TIMEOUT, self.stream.read_buf(&mut self.buffer)).await.map_err(silent)?? == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "it has closed the connection"));
            }
            self.heard.send_replace(Instant::now());
        }
        Ok(())
    }
}

impl Writer {
    /// Writes `first`, and with it whatever `more` has at hand.
    pub async fn send<T: Serialize>(&mut self, first: T, mut more: impl FnMut() -> Option<T>) -> io::Result<()> {
        let mut next = Some(first);
        while let Some(message) = next {
            let start = self.buffer.len();
            self.buffer.extend([0; 4]);
            postcard::to_io(&message, &mut self.buffer).map_err(io::Error::other)?;
            let size = u32::try_from(self.buffer.len() - start - 4).map_err(io::Error::other)?;
            self.buffer[start..start + 4].copy_from_slice(&size.to_le_bytes());
            next = if self.buffer.len() < BUFFER { more() } else { None };
        }
        self.stream.write_all(&self.buffer).await?;
        self.buffer.clear();
        self.buffer.shrink_to(4 * BUFFER);
        self.stream.flush().await
    }
}
