//! A file of history. It has a frame for each step in which anything has changed.
//!
//! | Bytes | Part of a frame, little-endian |
//! | --- | --- |
//! | 8 | The end of its step |
//! | 4, 4 | The sizes of the index and of the blocks |
//! | 4 | The checksum of the index |
//! | the index | Each block's first key, size and checksum |
//! | the blocks | Keys and their rows, in order of key |

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::{Buf, BufMut};
use serde::de::DeserializeOwned;

use super::row::Row;
use crate::message::Millis;

const HEADER: u64 = 20;
const ROWS_PER_BLOCK: usize = 64;

pub type Rows = BTreeMap<u64, Row>;

pub struct Frame {
    pub end: Millis,
    index_at: u64,
    index_size: u32,
    blocks_size: u32,
    checksum: u32,
}

impl Frame {
    fn next_at(&self) -> u64 {
        self.index_at + u64::from(self.index_size) + u64::from(self.blocks_size)
    }
}

pub struct HistoryFile {
    file: File,
    /// Those that are whole.
    pub frames: Vec<Frame>,
}

impl HistoryFile {
    pub fn open(path: &Path, create: bool) -> io::Result<Self> {
        let file = File::options().read(true).write(create).create(create).truncate(false).open(path)?;
        let (size, mut frames, mut at) = (file.metadata()?.len(), Vec::new(), 0);
        while at + HEADER <= size {
            let mut header = [0; HEADER as usize];
            file.read_exact_at(&mut header, at)?;
            let mut header = &header[..];
            let (end, index_size, blocks_size) =
                (Millis(header.get_u64_le()), header.get_u32_le(), header.get_u32_le());
            let frame = Frame { end, index_at: at + HEADER, index_size, blocks_size, checksum: header.get_u32_le() };
            at = frame.next_at();
            if at > size || index_size == 0 {
                break;
            }
            frames.push(frame);
        }
        Ok(Self { file, frames })
    }

    pub fn append(self, end: Millis, rows: &Rows) -> io::Result<()> {
        let (mut index, mut blocks) = (Vec::new(), Vec::new());
        for some in Vec::from_iter(rows).chunks(ROWS_PER_BLOCK) {
            let block = postcard::to_stdvec(some).map_err(io::Error::other)?;
            index.push((*some[0].0, block.len() as u32, crc32fast::hash(&block)));
            blocks.extend(block);
        }
        let (index, mut frame) = (postcard::to_stdvec(&index).map_err(io::Error::other)?, Vec::new());
        frame.put_u64_le(end.0);
        [index.len() as u32, blocks.len() as u32, crc32fast::hash(&index)].iter().for_each(|&n| frame.put_u32_le(n));
        // Over any frame that a crash or a full disk has cut short.
        let at = self.frames.last().map_or(0, Frame::next_at);
        self.file.set_len(at)?;
        self.file.write_all_at(&[frame, index, blocks].concat(), at)
    }

    /// The rows of these keys, or all. Those that are damaged are left out.
    pub fn rows(&self, frame: &Frame, keys: Option<&BTreeSet<u64>>) -> io::Result<Vec<(u64, Row)>> {
        let index: Vec<(u64, u32, u32)> = self.read(frame.index_at, frame.index_size, frame.checksum)?;
        let (mut rows, mut at) = (Vec::new(), frame.index_at + u64::from(frame.index_size));
        for (place, &(first, size, checksum)) in index.iter().enumerate() {
            let is_within = |key: &u64| index.get(place + 1).is_none_or(|(next, ..)| key < next);
            if keys.is_none_or(|keys| keys.range(first..).next().is_some_and(is_within)) {
                let block: Vec<(u64, Row)> = self.read(at, size, checksum)?;
                rows.extend(block.into_iter().filter(|(key, _)| keys.is_none_or(|keys| keys.contains(key))));
            }
            at += u64::from(size);
        }
        Ok(rows)
    }

    fn read<T: DeserializeOwned>(&self, at: u64, size: u32, checksum: u32) -> io::Result<Vec<T>> {
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, at)?;
        Ok(if crc32fast::hash(&bytes) == checksum {
            postcard::from_bytes(&bytes).unwrap_or_default()
        } else {
            Vec::new()
        })
    }
}
