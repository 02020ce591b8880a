//! Turns a chunk's items into messages, for the protocols that deliver them one by one.

use std::borrow::Cow;
use std::io::{self, Read};

use super::{FILTER_VALUE, Item};
use crate::message::amqp10::{Head, Sections, Writer, section};
use crate::message::{Body, Entries, Entry, Format, Message, Stamp};

/// What a sub-batch may come to, and the most history that its compression may ask for.
pub const MAX_UNCOMPRESSED: u64 = 32 << 20;
/// The annotation that says why a message is a sub-batch as it was sent, and not one of its messages.
pub const UNREADABLE: &str = "x-stream-unreadable";
/// Unpacking stops at the first item that ends beyond this size.
const ENOUGH: usize = 128 * 1024;
/// At this size it stops within a sub-batch, since a slow consumer holds all of it. The rest is decompressed again.
const MOST: usize = 4 << 20;

/// Messages of chunks, each an entry of AMQP 1.0 under its offset.
#[derive(Debug, Default)]
pub struct Unpacked {
    runs: Vec<Entries>,
    open_run: Vec<u8>,
    size: usize,
    /// The offset at which unpacking goes on.
    pub end: u64,
}

fn decompress<'a>(item: &Item<'a>) -> io::Result<Cow<'a, [u8]>> {
    let input = item.content;
    let decoder: Box<dyn Read> = match item.compression {
        None | Some(0) => return Ok(input.into()),
        Some(1) => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Some(2) => Box::new(snap::read::FrameDecoder::new(input)),
        Some(3) => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
        Some(4) => Box::new(
            ruzstd::decoding::StreamingDecoder::new_with_max_window_size(input, MAX_UNCOMPRESSED)
                .map_err(io::Error::other)?,
        ),
        Some(codec) => return Err(io::Error::other(format!("compression {codec} is unknown"))),
    };
    let mut plain = Vec::new();
    if decoder.take(MAX_UNCOMPRESSED + 1).read_to_end(&mut plain)? as u64 > MAX_UNCOMPRESSED {
        return Err(io::Error::other(format!("it is larger than {MAX_UNCOMPRESSED} bytes")));
    }
    Ok(plain.into())
}

/// Shows `each` all of an item's messages, or none. It may take long.
pub fn each_message(item: &Item<'_>, mut each: impl FnMut(&[u8])) -> io::Result<()> {
    if item.compression.is_none() {
        each(item.content);
        return Ok(());
    }
    let plain = decompress(item)?;
    if !item.consists_of(&plain) {
        return Err(io::Error::other(format!("it does not consist of {} messages", item.messages)));
    }
    let mut rest = &*plain;
    while let Some(message) = Item::take(&mut rest) {
        each(message.content);
    }
    Ok(())
}

impl Unpacked {
    pub fn starting_at(offset: u64) -> Self {
        Self { end: offset, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.size >= ENOUGH
    }

    /// Adds the chunk's messages from `end` on, until it is full. It may take long if they are compressed.
    pub fn add(&mut self, entry: &Entry<'_>) {
        let (mut offset, chunk) = (entry.id(), entry.chunk());
        let origin = (chunk.map_or(&[][..], |chunk| chunk.stream), entry.stamp());
        for (item, value) in chunk.iter().flat_map(|chunk| chunk.items_with_values()) {
            let (first, end) = (offset, offset + u64::from(item.messages));
            if end > self.end {
                if self.is_full() {
                    return;
                }
                let annotation = (!value.is_empty()).then_some((FILTER_VALUE, value));
                let read = each_message(&item, |message| {
                    if offset >= self.end && self.size < MOST {
                        self.push(offset, origin, Sections::decode(message).map_err(|_| message), annotation);
                        self.end = offset + 1;
                    }
                    offset += 1;
                });
                if read.is_ok() && self.end < end {
                    return;
                } else if let Some(error) = read.err().filter(|_| first >= self.end) {
                    self.push(first, origin, Err(item.encoded), Some((UNREADABLE, error.to_string().as_bytes())));
                }
                self.end = end;
            }
            offset = end;
        }
        self.end = self.end.max(entry.end());
    }

    /// Bytes that are no AMQP 1.0 message become the data section of one.
    fn push(
        &mut self,
        offset: u64,
        (stream, stamp): (&[u8], Stamp),
        content: Result<Sections<'_>, &[u8]>,
        annotation: Option<(&str, &[u8])>,
    ) {
        let mut wrapper = Vec::new();
        let (head, body, header) = match content {
            Ok(sections) => (sections.stored_head, sections.stored_body, sections.head.header),
            Err(opaque) => {
                Writer::new(&mut wrapper).described(section::DATA).binary_start(opaque.len());
                (&wrapper[..], opaque, Default::default())
            }
        };
        let annotated = annotation.map(|(key, text)| {
            Head::stored(head).annotated(None, |map| _ = map.symbol(key).put(&*String::from_utf8_lossy(text)))
        });
        let message = Message {
            format: Format::Amqp10,
            routing_key: stream,
            properties: annotated.as_deref().unwrap_or(head),
            body: Body::Borrowed(body),
            persistent: true,
            priority: header.effective_priority(),
            ttl: header.ttl.map(u64::from),
            ..Message::default()
        };
        let start = self.open_run.len();
        let large_body = Entry::encode(&message, &mut self.open_run);
        Entry::set_place(&mut self.open_run[start..], offset, stamp);
        self.size += self.open_run.len() - start + large_body.as_ref().map_or(0, |body| body.len());
        if large_body.is_some() {
            let alone = self.open_run.split_off(start);
            self.close_run();
            self.runs.push(Entries::new(alone.into(), large_body));
        }
    }

    fn close_run(&mut self) {
        let run = std::mem::take(&mut self.open_run);
        self.runs.extend((!run.is_empty()).then(|| Entries::new(run.into(), None)));
    }

    pub fn into_runs(mut self) -> Vec<Entries> {
        self.close_run();
        self.runs
    }
}
