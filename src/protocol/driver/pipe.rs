//! Reading, writing and hanging up, on any transport.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::output::Output;
use crate::transport::Transport;

pub const MAX_READ: usize = 256 * 1024;
/// During a handshake.
const SMALL_READ: usize = 16 * 1024;
/// After this much, one call to [`Pipe::write`] starts no further write.
const WRITE_SHARE: usize = 128 * 1024;
/// How long a client has to read its last bytes and hang up.
pub const LINGER: Duration = Duration::from_secs(1);

thread_local! {
    /// So that an idle connection holds none.
    static READ_BUFFER: RefCell<Box<[MaybeUninit<u8>]>> = RefCell::new(Box::new_uninit_slice(MAX_READ));
}

pub struct Pipe {
    transport: Box<dyn Transport>,
    /// Whether the transport may still hold written bytes back, as TLS does.
    unflushed: bool,
}

impl Pipe {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self { transport, unflushed: false }
    }

    /// Lends up to `most` bytes to `take`, and returns how many. The end of the input is an error.
    #[inline]
    pub(super) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        most: usize,
        take: impl FnOnce(&[u8]),
    ) -> Poll<io::Result<usize>> {
        READ_BUFFER.with_borrow_mut(|buffer| {
            let mut buffer = ReadBuf::uninit(&mut buffer[..most]);
            ready!(Pin::new(&mut self.transport).poll_read(context, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the client hung up")));
            }
            take(buffer.filled());
            Poll::Ready(Ok(buffer.filled().len()))
        })
    }

    pub async fn read(&mut self, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        poll_fn(|context| self.poll_read(context, SMALL_READ, &mut take)).await.map(drop)
    }

    /// Returns how much the transport has taken. If that is nothing, the task is woken when there is room.
    #[inline]
    pub(super) fn write(&mut self, context: &mut Context<'_>, output: &mut Output) -> io::Result<usize> {
        let mut written = 0;
        while !output.is_empty() && written < WRITE_SHARE {
            let mut slices = [IoSlice::new(&[]); 64];
            let count = slices.iter_mut().zip(output.slices()).map(|(slot, slice)| *slot = slice).count();
            let offered: usize = slices[..count].iter().map(|slice| slice.len()).sum();
            let transport = Pin::new(&mut self.transport);
            let size = match &slices[..count] {
                [only] => transport.poll_write(context, only)?,
                several => transport.poll_write_vectored(context, several)?,
            };
            let Poll::Ready(size) = size else { break };
            if size == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            output.advance(size);
            (written, self.unflushed) = (written + size, true);
            if size < offered {
                break;
            }
        }
        Ok(written)
    }

    /// It follows every write, and is repeated, since the transport may need several calls.
    #[inline]
    pub(super) fn flush(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        if self.unflushed {
            self.unflushed = Pin::new(&mut self.transport).poll_flush(context)?.is_pending();
        }
        Ok(())
    }

    pub async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.transport.write_all(bytes).await?;
        self.transport.flush().await
    }

    /// Sends the last bytes. What is still coming is read, since closing on it would reset the connection and lose them.
    pub async fn hang_up(&mut self, last: &[u8]) {
        let parting = async {
            self.transport.write_all(last).await?;
            self.transport.shutdown().await?;
            tokio::io::copy(&mut self.transport, &mut tokio::io::sink()).await
        };
        _ = tokio::time::timeout(LINGER, parting).await;
    }

    /// Announces the end if that takes no wait, since a TLS client takes a silent end for an attack.
    pub(super) fn abort(&mut self) {
        _ = self.transport.shutdown().now_or_never();
    }
}
