//! The files of one class of events: lines of JSON, of which the oldest file goes as a whole.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// So many files share the size and the age that a class may have.
const PARTS: u32 = 4;
/// A search reads a file whole.
const MAX_FILE_SIZE: u64 = 4 << 20;

struct Part {
    /// When it was begun, in Unix milliseconds.
    number: u64,
    size: u64,
    last_written: SystemTime,
}

pub struct Files {
    directory: PathBuf,
    class: &'static str,
    max_size: u64,
    max_age: Duration,
    /// Oldest first.
    parts: VecDeque<Part>,
    unsynced: Vec<PathBuf>,
}

impl Files {
    pub fn open(directory: &Path, class: &'static str, max_size: u64, max_age: Duration) -> io::Result<Self> {
        let part = |entry: fs::DirEntry| {
            let number =
                entry.file_name().to_str()?.strip_prefix(class)?.strip_suffix(".jsonl")?.get(1..)?.parse().ok()?;
            let metadata = entry.metadata().ok()?;
            Some(Part { number, size: metadata.len(), last_written: metadata.modified().ok()? })
        };
        let mut parts = Vec::from_iter(fs::read_dir(directory)?.flatten().filter_map(part));
        parts.sort_unstable_by_key(|part| part.number);
        let mut files =
            Self { directory: directory.into(), class, max_size, max_age, parts: parts.into(), unsynced: Vec::new() };
        if let Some(last) = files.parts.back() {
            // A crash may have cut the last line short. The next write takes its place.
            let whole = memchr::memrchr(b'\n', &fs::read(files.path(last))?).map_or(0, |end| end as u64 + 1);
            files.parts.back_mut().into_iter().for_each(|last| last.size = whole);
        }
        files.trim(SystemTime::now());
        Ok(files)
    }

    fn path(&self, part: &Part) -> PathBuf {
        self.directory.join(format!("{}-{}.jsonl", self.class, part.number))
    }

    /// Takes what it has written off the front of `lines`.
    pub fn append(&mut self, lines: &mut Vec<u8>) -> io::Result<()> {
        let (now, file_size) = (SystemTime::now(), (self.max_size / u64::from(PARTS)).min(MAX_FILE_SIZE));
        while !lines.is_empty() {
            let is_open = |last: &Part| {
                last.size < file_size && now < UNIX_EPOCH + Duration::from_millis(last.number) + self.max_age / PARTS
            };
            let mut part = self.parts.pop_back_if(|last| is_open(last)).unwrap_or_else(|| {
                let begun = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
                let number = self.parts.back().map_or(begun, |last| begun.max(last.number.saturating_add(1)));
                Part { number, size: 0, last_written: now }
            });
            let room = lines.len().min((file_size - part.size) as usize);
            let end = memchr::memchr(b'\n', &lines[room - 1..]).map_or(lines.len(), |end| room + end);
            let path = self.path(&part);
            let file = File::options().create(true).truncate(false).write(true).open(&path);
            let written = file.and_then(|file| file.write_all_at(&lines[..end], part.size));
            if written.is_ok() {
                (part.size, part.last_written) = (part.size + end as u64, now);
                lines.drain(..end);
            }
            self.parts.push_back(part);
            if self.unsynced.last() != Some(&path) {
                self.unsynced.push(path);
            }
            self.trim(now);
            written?;
        }
        Ok(())
    }

    fn trim(&mut self, now: SystemTime) {
        let mut size: u64 = self.parts.iter().map(|part| part.size).sum();
        while let Some(oldest) =
            self.parts.pop_front_if(|oldest| size > self.max_size || oldest.last_written + self.max_age < now)
        {
            let path = self.path(&oldest);
            size -= oldest.size;
            self.unsynced.retain(|other| *other != path);
            if let Some(error) = fs::remove_file(path).err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
                tracing::warn!(%error, "cannot remove old events");
            }
        }
    }

    /// Those that have been written since this was last called.
    pub fn take_unsynced(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.unsynced)
    }

    /// Those that may have events from this time on, newest first.
    pub fn since(&self, time: SystemTime) -> Vec<PathBuf> {
        // A file system's clock may be coarse.
        let is_recent = |part: &&Part| part.last_written + Duration::from_secs(2) >= time;
        self.parts.iter().rev().filter(is_recent).map(|part| self.path(part)).collect()
    }
}
