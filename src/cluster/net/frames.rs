//! A link's messages. A frame is its size as four bytes, and then a message's postcard encoding.
//!
//! A large message goes in fragments, so that others need not wait for it. A fragment's size has flags in its top bits,
//! and its content starts with the message's number as four bytes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};

use bytes::{Buf, BytesMut};
use postcard::ser_flavors::Flavor;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::PEER_TIMEOUT;
use crate::resources::bulk_work;
use crate::trust::Stream;

/// Above the largest message that a client can publish.
const MAX_MESSAGE: usize = 3 << 30;
/// The most of a message that one frame has. Frames are gathered into writes of about this size.
const FRAGMENT: usize = 512 * 1024;
const IS_FRAGMENT: u32 = 1 << 31;
const IS_LAST: u32 = 1 << 30;

pub struct Reader {
    stream: ReadHalf<Stream>,
    buffer: BytesMut,
    /// The messages of which some fragments have come.
    partial: BTreeMap<u32, Vec<u8>>,
    /// When bytes last came.
    pub(super) heard: watch::Sender<Instant>,
}

pub struct Writer {
    stream: WriteHalf<Stream>,
    buffer: Vec<u8>,
    /// Of the last message that had to wait.
    number: u32,
}

/// Messages that must arrive in order, behind a large one.
struct Backlog<T, S> {
    sequences: BTreeSet<S>,
    messages: VecDeque<Waiting<T>>,
}

struct Waiting<T> {
    message: T,
    number: u32,
    /// How much of its encoding has been sent.
    sent: usize,
}

/// Keeps one fragment's worth of an encoding, and fails where that ends. So a large body is never copied whole.
struct Window<'a> {
    out: &'a mut Vec<u8>,
    skip: usize,
    /// The size at which `out` is full.
    end: usize,
}

impl Flavor for Window<'_> {
    type Output = ();

    #[inline]
    fn try_extend(&mut self, data: &[u8]) -> postcard::Result<()> {
        let skipped = self.skip.min(data.len());
        let (data, room) = (&data[skipped..], self.end - self.out.len());
        self.skip -= skipped;
        self.out.extend_from_slice(&data[..data.len().min(room)]);
        if data.len() <= room { Ok(()) } else { Err(postcard::Error::SerializeBufferFull) }
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

pub fn split(stream: Stream) -> (Reader, Writer) {
    let (read, write) = tokio::io::split(stream);
    let heard = watch::Sender::new(Instant::now());
    let reader = Reader { stream: read, buffer: BytesMut::new(), partial: BTreeMap::new(), heard };
    (reader, Writer { stream: write, buffer: Vec::new(), number: 0 })
}

impl Reader {
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            self.fill(4).await?;
            let head = self.buffer.get_u32_le();
            let size = (head & !(IS_FRAGMENT | IS_LAST)) as usize;
            if size > FRAGMENT + 4 {
                return Err(io::Error::other(format!("a frame of {size} bytes")));
            }
            self.fill(size).await?;
            if head & IS_FRAGMENT == 0 {
                let message = postcard::from_bytes(&self.buffer[..size]).map_err(io::Error::other);
                self.buffer.advance(size);
                return message;
            }
            let mut fragment = &self.buffer[..size];
            let number = fragment.try_get_u32_le().map_err(io::Error::other)?;
            let so_far = self.partial.entry(number).or_default();
            if so_far.len() > MAX_MESSAGE {
                return Err(io::Error::other(format!("a message of over {MAX_MESSAGE} bytes")));
            }
            so_far.extend_from_slice(fragment);
            self.buffer.advance(size);
            if head & IS_LAST != 0 {
                let whole = self.partial.remove(&number).unwrap_or_default();
                return bulk_work(whole.len(), move || postcard::from_bytes(&whole).map_err(io::Error::other));
            }
        }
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
    /// Writes `first`, and with it whatever `more` has at hand, in that order.
    pub async fn send<T: Serialize>(&mut self, first: T, more: impl FnMut() -> Option<T>) -> io::Result<()> {
        self.send_interleaved(first, more, |_| vec![()]).await
    }

    /// The same, but a message overtakes a large one unless the two have one of their `sequences` in common.
    pub async fn send_interleaved<T: Serialize, S: Ord>(
        &mut self,
        first: T,
        mut more: impl FnMut() -> Option<T>,
        sequences: impl Fn(&T) -> Vec<S>,
    ) -> io::Result<()> {
        let (mut next, mut backlogs) = (Some(first), VecDeque::new());
        loop {
            while let Some(message) = next {
                self.add(message, &mut backlogs, &sequences)?;
                next = if self.buffer.len() < FRAGMENT { more() } else { None };
            }
            if let Some(mut backlog) = backlogs.pop_front() {
                self.advance(&mut backlog.messages)?;
                backlogs.extend((!backlog.messages.is_empty()).then_some(backlog));
            }
            self.stream.write_all(&self.buffer).await?;
            self.buffer.clear();
            if backlogs.is_empty() {
                return self.stream.flush().await;
            }
            // A socket that takes everything at once would keep the link from being read.
            tokio::task::yield_now().await;
            next = more();
        }
    }

    /// Adds the message to the buffer, unless it is large or has to wait for one that is.
    fn add<T: Serialize, S: Ord>(
        &mut self,
        message: T,
        backlogs: &mut VecDeque<Backlog<T, S>>,
        sequences: impl Fn(&T) -> Vec<S>,
    ) -> io::Result<()> {
        let is_ahead = |backlog: &Backlog<T, S>, own: &[S]| own.iter().any(|one| backlog.sequences.contains(one));
        let must_wait = !backlogs.is_empty() && {
            let own = sequences(&message);
            backlogs.iter().any(|backlog| is_ahead(backlog, &own))
        };
        if !must_wait && self.add_whole(&message)? {
            return Ok(());
        }
        // The backlogs that it must wait for become one, which keeps the turn of the first.
        let (own, mut place) = (sequences(&message), backlogs.len());
        let mut joined = Backlog { sequences: BTreeSet::new(), messages: VecDeque::new() };
        while let Some(index) = backlogs.iter().rposition(|backlog| is_ahead(backlog, &own))
            && let Some(mut earlier) = backlogs.remove(index)
        {
            earlier.sequences.append(&mut joined.sequences);
            earlier.messages.append(&mut joined.messages);
            (joined, place) = (earlier, index);
        }
        self.number = self.number.wrapping_add(1);
        joined.sequences.extend(own);
        joined.messages.push_back(Waiting { message, number: self.number, sent: 0 });
        backlogs.insert(place, joined);
        Ok(())
    }

    /// Returns false, and adds nothing, if the message is large.
    fn add_whole(&mut self, message: &impl Serialize) -> io::Result<bool> {
        let start = self.buffer.len();
        self.buffer.extend([0; 4]);
        let is_whole = self.encode(message, 0)?;
        if is_whole {
            self.end_frame(start, 0)
        } else {
            self.buffer.truncate(start)
        }
        Ok(is_whole)
    }

    /// Adds about a fragment's worth from the front of `messages`.
    fn advance<T: Serialize>(&mut self, messages: &mut VecDeque<Waiting<T>>) -> io::Result<()> {
        let end = self.buffer.len() + FRAGMENT;
        while self.buffer.len() < end
            && let Some(Waiting { message, number, sent }) = messages.front_mut()
        {
            let start = self.buffer.len();
            self.buffer.extend([[0; 4], number.to_le_bytes()].as_flattened());
            let is_last = self.encode(message, *sent)?;
            self.end_frame(start, if is_last { IS_FRAGMENT | IS_LAST } else { IS_FRAGMENT });
            *sent += FRAGMENT;
            messages.pop_front_if(|_| is_last);
        }
        Ok(())
    }

    /// Adds up to a fragment of the encoding, from `skip` on. Returns whether that is the end of it.
    fn encode(&mut self, message: &impl Serialize, skip: usize) -> io::Result<bool> {
        let end = self.buffer.len() + FRAGMENT;
        match postcard::serialize_with_flavor(message, Window { out: &mut self.buffer, skip, end }) {
            Ok(()) => Ok(true),
            Err(postcard::Error::SerializeBufferFull) => Ok(false),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    fn end_frame(&mut self, start: usize, flags: u32) {
        let size = (self.buffer.len() - start - 4) as u32;
        self.buffer[start..start + 4].copy_from_slice(&(size | flags).to_le_bytes());
    }
}
