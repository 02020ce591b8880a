//! The checksummed unit that both the log and the segments are made of.
//!
//! | Bytes | Field, little-endian |
//! | --- | --- |
//! | 4, 4 | Magic; format version |
//! | 5 × 8 | Fields that the log and the segments each use in their own way |
//! | 8 | Size of the payload |
//! | 4, 4 | CRC-32 of the payload; CRC-32 of the header so far |
//!
//! Both checksums start from a random salt of the file. So neither the stale bytes of a reused file nor a message
//! body that imitates a block can pass for one.

use std::io::{self, ErrorKind};

use bytes::{Buf, BufMut, Bytes};

use super::disk::File;
use super::format::{FORMAT, READABLE_FORMATS};
use crate::message::MAX_COUNT;

pub const HEADER: usize = 64;
const MAGIC: &[u8; 4] = b"\xF0LEV";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub fields: [u64; 5],
    pub size: u64,
    checksum: u32,
}

fn checksum<'a>(salt: u32, parts: impl IntoIterator<Item = &'a [u8]>) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    parts.into_iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// The header for a payload made of `parts`.
pub fn header<'a>(salt: u32, fields: [u64; 5], parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; HEADER] {
    let (mut header, mut size) = ([0; HEADER], 0);
    let payload = checksum(salt, parts.into_iter().inspect(|part| size += part.len() as u64));
    let mut out = &mut header[..];
    out.put_slice(MAGIC);
    out.put_u32_le(FORMAT);
    fields.into_iter().chain([size]).for_each(|field| out.put_u64_le(field));
    out.put_u32_le(payload);
    let own = checksum(salt, [&header[..HEADER - 4]]);
    header[HEADER - 4..].copy_from_slice(&own.to_le_bytes());
    header
}

fn decode(salt: u32, bytes: &[u8]) -> Option<Header> {
    let (checked, mut own) = bytes.get(..HEADER)?.split_at(HEADER - 4);
    let mut input = checked.strip_prefix(MAGIC)?;
    let sound = own.get_u32_le() == checksum(salt, [checked]) && READABLE_FORMATS.contains(&input.get_u32_le());
    let header = sound.then(|| Header {
        fields: std::array::from_fn(|_| input.get_u64_le()),
        size: input.get_u64_le(),
        checksum: input.get_u32_le(),
    });
    header.filter(|header| header.fields.iter().all(|&field| field < MAX_COUNT))
}

/// Walks the blocks of one file, and finds its footing again after damage.
pub struct Reader<'a> {
    file: &'a dyn File,
    salt: u32,
    end: u64,
    /// Where the search for the next header starts.
    pub offset: u64,
}

impl<'a> Reader<'a> {
    /// Reads from `offset` up to `end` or the end of the file, whichever is first.
    pub fn new(file: &'a dyn File, salt: u32, offset: u64, end: u64) -> io::Result<Self> {
        Ok(Self { file, salt, offset, end: end.min(file.size()?) })
    }

    /// The next sound header, however far ahead. The reader then stands after that block.
    pub fn next_header(&mut self) -> io::Result<Option<Header>> {
        const SEARCH: u64 = 256 * 1024;
        let mut window = vec![0; HEADER];
        while self.end.saturating_sub(self.offset) >= HEADER as u64 {
            self.file.read(&mut window, self.offset)?;
            let found =
                memchr::memmem::find_iter(&window, MAGIC).find_map(|at| Some((at, decode(self.salt, &window[at..])?)));
            if let Some((at, header)) = found {
                self.offset = (self.offset + (at + HEADER) as u64).saturating_add(header.size);
                return Ok(Some(header));
            }
            self.offset += (window.len() - HEADER + 1) as u64;
            window.resize((self.end - self.offset).min(SEARCH) as usize, 0);
        }
        Ok(None)
    }

    /// The payload of the header just returned, and whether it is sound. One that is cut short is empty.
    pub fn payload(&self, header: &Header) -> io::Result<(Bytes, bool)> {
        if self.offset > self.end {
            return Ok((Bytes::new(), false));
        }
        let mut payload = vec![0; usize::try_from(header.size).map_err(|_| ErrorKind::OutOfMemory)?];
        self.file.read(&mut payload, self.offset - header.size)?;
        let sound = checksum(self.salt, [&payload[..]]) == header.checksum;
        Ok((payload.into(), sound))
    }
}
