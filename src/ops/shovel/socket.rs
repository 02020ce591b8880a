//! A client's end of a connection: its buffers and its heartbeats, whatever it speaks.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep};

use crate::transport::Transport;

const READ_SIZE: usize = 64 * 1024;

pub struct Socket {
    transport: Box<dyn Transport>,
    pub input: BytesMut,
    /// Its owner only appends.
    pub output: Vec<u8>,
    /// How much of the output has been written.
    written: usize,
    /// Whether the transport may still hold written bytes back, as TLS does.
    unflushed: bool,
    heartbeat: Option<Heartbeat>,
}

struct Heartbeat {
    frame: Vec<u8>,
    period: Duration,
    timer: Pin<Box<Sleep>>,
    /// For how many periods nothing has been heard, and for how many that may be so.
    silent: u32,
    most_silent: u32,
}

impl Socket {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self { transport, input: BytesMut::new(), output: Vec::new(), written: 0, unflushed: false, heartbeat: None }
    }

    /// Sends `frame` in each period, and fails once the broker has been silent for longer than `timeout`.
    pub fn start_heartbeats(&mut self, frame: Vec<u8>, period: Duration, timeout: Duration) {
        let (timer, most_silent) = (Box::pin(sleep(period)), timeout.div_duration_f64(period).ceil() as u32);
        self.heartbeat = Some(Heartbeat { frame, period, timer, silent: 0, most_silent });
    }

    /// In bytes.
    pub fn unsent(&self) -> usize {
        self.output.len() - self.written
    }

    /// Resolves once anything has been written or, if it `listens`, read. Nothing is lost if it is dropped.
    pub async fn transfer(&mut self, listens: bool) -> Result<()> {
        poll_fn(|context| {
            self.beat(listens, context)?;
            let (read, wrote) = (listens && self.read(context)?, self.write(context));
            // A broker that has hung up may have said why, so what was read counts for more than a failed write.
            if read || wrote? { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    fn read(&mut self, context: &mut Context<'_>) -> Result<bool> {
        self.input.reserve(READ_SIZE);
        match pin!(self.transport.read_buf(&mut self.input)).poll(context)? {
            Poll::Pending => return Ok(false),
            Poll::Ready(0) => bail!("the broker hung up"),
            Poll::Ready(_) => self.heartbeat.iter_mut().for_each(|heartbeat| heartbeat.silent = 0),
        }
        Ok(true)
    }

    fn write(&mut self, context: &mut Context<'_>) -> Result<bool> {
        let mut wrote = false;
        if self.unsent() > 0
            && let Poll::Ready(size) =
                Pin::new(&mut self.transport).poll_write(context, &self.output[self.written..])?
        {
            ensure!(size > 0, "the broker hung up");
            (self.written, self.unflushed, wrote) = (self.written + size, true, true);
            if self.written >= self.unsent() {
                self.output.drain(..std::mem::take(&mut self.written));
                self.output.shrink_to(4 * READ_SIZE);
            }
        }
        if self.unflushed {
            self.unflushed = Pin::new(&mut self.transport).poll_flush(context)?.is_pending();
        }
        Ok(wrote)
    }

    fn beat(&mut self, listens: bool, context: &mut Context<'_>) -> Result<()> {
        let Some(Heartbeat { frame, period, timer, silent, most_silent }) = &mut self.heartbeat else { return Ok(()) };
        while timer.as_mut().poll(context).is_ready() {
            timer.as_mut().reset(Instant::now() + *period);
            *silent = if listens { silent.saturating_add(1) } else { 0 };
            ensure!(*silent <= *most_silent, "missed heartbeats from the broker");
            if self.output.is_empty() {
                self.output.extend_from_slice(frame);
            }
        }
        Ok(())
    }
}
