//! The commit log's files: blocks of records in preallocated files that are used over and over.
//!
//! A block's fields are its sequence number, the number of the first block of its commit (all blocks before that
//! one were synced when it was written), and three zeros.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::ops::Range;

use super::block;
use super::disk::{Disk, File, Folder};
use super::log_block::{self, Pending};
use super::reserve::Reserve;
use super::sizes::Sizes;

/// Small parts are gathered into writes of about this size.
const WRITE_SIZE: usize = 256 * 1024;
const WRITE_AHEAD: usize = 256 * 1024;
/// Room for more records than this is given back after the burst that needed it.
const KEPT_RECORDS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogFile {
    pub number: u64,
    pub first_block: u64,
    pub salt: u32,
    /// Kept aside under another name, so never to be written again.
    pub damaged: bool,
}

impl LogFile {
    /// The name says everything, so renaming a file is all that it takes to disown its content.
    pub fn name(&self) -> String {
        format!("{:016x}-{:016x}-{:08x}.log", self.number, self.first_block, self.salt)
    }

    /// The log's files, oldest first.
    pub fn list(disk: &dyn Disk) -> io::Result<Vec<Self>> {
        let parse = |name: &String| {
            let mut parts = name.strip_suffix(".log")?.split('-').map(|part| u64::from_str_radix(part, 16).ok());
            let (number, first_block, salt) = (parts.next()??, parts.next()??, parts.next()??.try_into().ok()?);
            Some(Self { number, first_block, salt, damaged: false }).filter(|file| file.name() == *name)
        };
        let mut files: Vec<_> = disk.list(Folder::Log)?.iter().filter_map(parse).collect();
        files.sort_unstable();
        Ok(files)
    }
}

struct Open {
    file: Box<dyn File>,
    salt: u32,
    offset: u64,
    /// The part of a new file that is allocated but has never been written.
    untouched: Range<u64>,
}

pub struct LogFiles {
    file_size: u64,
    block_size: usize,
    /// Those that recovery would read, oldest first.
    files: VecDeque<LogFile>,
    /// Those that a checkpoint has replaced. Overwriting one syncs faster than filling a new one. The oldest
    /// goes first, so that the files left never have a gap that would hide a manifest older than the log.
    spares: VecDeque<LogFile>,
    open: Option<Open>,
    next_number: u64,
    /// Every block before this one is synced.
    pub next_block: u64,
    /// The records of the commit under way. After a failure they stay, to be written again into another file.
    pub records: Vec<Pending>,
    buffer: Vec<u8>,
}

impl LogFiles {
    pub fn new(sizes: &Sizes) -> Self {
        let (file_size, block_size) = (sizes.log_file, sizes.log_block);
        let (files, spares, records, buffer) = Default::default();
        Self { file_size, block_size, files, spares, open: None, next_number: 0, next_block: 0, records, buffer }
    }

    /// Carries on after the files that recovery has read.
    pub fn resume(&mut self, files: Vec<LogFile>, next_number: u64, next_block: u64) {
        (self.files, self.next_number, self.next_block) = (files.into(), next_number, next_block);
    }

    /// The number that the next file will have.
    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    /// What the records of the commit under way take in the log.
    pub fn pending_size(&mut self) -> usize {
        log_block::lay_out(&mut self.records, self.block_size)
    }

    /// Writes and syncs the records, and returns their size.
    pub fn commit(&mut self, disk: &dyn Disk, reserve: &Reserve) -> io::Result<usize> {
        let size = self.pending_size();
        if size == 0 {
            return Ok(0);
        }
        let fits = |open: &Open| open.offset == 0 || open.offset + (size + block::HEADER) as u64 <= self.file_size;
        // Taken, so that any failure below abandons the file: after a failed sync nothing is known about it.
        let mut open = match self.open.take().filter(fits) {
            Some(open) => open,
            None => self.next_file(disk, reserve)?,
        };
        let blocks = self.write(&mut open)?;
        open.write_ahead(size)?;
        open.file.sync()?;
        self.next_block += blocks;
        self.open = Some(open);
        self.records.clear();
        self.records.shrink_to(KEPT_RECORDS);
        Ok(size)
    }

    fn write(&mut self, open: &mut Open) -> io::Result<u64> {
        self.buffer.clear();
        let mut blocks = 0;
        for records in self.records.split_inclusive(|pending| pending.ends_block) {
            let heads: Vec<_> = records.iter().map(Pending::head).collect();
            let parts = heads.iter().zip(records).flat_map(|(head, pending)| {
                let [first, second] = pending.parts();
                [head, first, second]
            });
            let header = block::header(open.salt, [self.next_block + blocks, self.next_block, 0, 0, 0], parts.clone());
            for piece in [&header[..]].into_iter().chain(parts).flat_map(|part| part.chunks(WRITE_SIZE)) {
                self.buffer.extend_from_slice(piece);
                if self.buffer.len() >= WRITE_SIZE {
                    open.write(&mut self.buffer)?;
                }
            }
            blocks += 1;
        }
        open.write(&mut self.buffer)?;
        Ok(blocks)
    }

    /// Starts a file now rather than at the next commit.
    pub fn start_file(&mut self, disk: &dyn Disk, reserve: &Reserve) -> io::Result<()> {
        self.open = Some(self.next_file(disk, reserve)?);
        Ok(())
    }

    fn next_file(&mut self, disk: &dyn Disk, reserve: &Reserve) -> io::Result<Open> {
        let new =
            LogFile { number: self.next_number, first_block: self.next_block, salt: disk.new_salt()?, damaged: false };
        self.next_number = self.next_number.saturating_add(1);
        // A file whose first commit failed holds nothing of worth, so a disk that keeps failing does not fill up.
        let unused = self.files.len() > 1 && self.files.back().is_some_and(|last| last.first_block == self.next_block);
        let old = if unused { self.files.back() } else { self.spares.front() };
        let reused = match old.map(|old| disk.rename(Folder::Log, &old.name(), &new.name())) {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => return Err(error),
            renamed => renamed.is_some_and(|result| result.is_ok()),
        };
        _ = if unused { self.files.pop_back() } else { self.spares.pop_front() };
        let file =
            if reused { disk.open(Folder::Log, &new.name()) } else { Ok(disk.create(Folder::Log, &new.name())?) };
        self.files.push_back(new);
        let file = file?;
        let mut untouched = 0..0;
        match self.file_size.checked_sub(file.size()?) {
            // One huge commit has stretched it.
            None => file.truncate(self.file_size)?,
            // On a full disk the file grows as it is written, since acks need little.
            Some(missing) if missing == 0 || reserve.is_spent() => {}
            Some(missing) => {
                reserve.admit(disk, missing).and_then(|()| file.allocate(self.file_size))?;
                untouched = self.file_size - missing..self.file_size;
            }
        }
        disk.sync_folder(Folder::Log)?;
        Ok(Open { file, salt: new.salt, offset: 0, untouched })
    }

    /// Retires the files that hold only blocks before `start`, keeps up to `spares` of them, and returns the rest.
    pub fn trim(&mut self, start: u64, spares: usize) -> Vec<LogFile> {
        // After a failure the newest file's name may not be on disk, so the one before it stays.
        let lasting = self.files.len().saturating_sub(self.open.is_none().into());
        let replaced = self.files.range(..lasting).rposition(|file| file.first_block <= start).unwrap_or(0);
        self.spares.extend(self.files.drain(..replaced));
        let damaged = self.spares.iter().rposition(|file| file.damaged).map_or(0, |index| index + 1);
        self.spares.drain(..damaged.max(self.spares.len().saturating_sub(spares))).collect()
    }
}

impl Open {
    /// The first write to an allocated block changes the file's metadata too, which doubles the time of a small sync.
    /// So a small commit that reaches such blocks fills those of the next few hundred with zeros.
    fn write_ahead(&mut self, commit_size: usize) -> io::Result<()> {
        if commit_size < WRITE_AHEAD / 16 && self.untouched.contains(&self.offset) {
            self.untouched.start = self.untouched.end.min(self.offset + WRITE_AHEAD as u64);
            self.file.write(&vec![0; (self.untouched.start - self.offset) as usize], self.offset)?;
        }
        Ok(())
    }

    fn write(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        self.file.write(buffer, self.offset)?;
        self.offset += buffer.len() as u64;
        buffer.clear();
        Ok(())
    }
}
