//! A log file that makes way for a new one when it is full.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub struct LogFile {
    path: PathBuf,
    max_size: u64,
    /// How many full files are kept, as `PATH.1` (the newest) and so on.
    max_files: usize,
    file: File,
    pub reopener: Reopener,
}

/// Gives the writing thread another file, without waiting for a write that is stuck.
#[derive(Clone)]
pub struct Reopener {
    path: PathBuf,
    next: Arc<Mutex<Option<File>>>,
}

impl Reopener {
    /// The log goes on in whatever file now has the name.
    pub fn reopen(&self) -> io::Result<()> {
        let file = append_to(&self.path)?;
        *self.next.lock() = Some(file);
        Ok(())
    }
}

impl LogFile {
    pub fn open(path: &Path, max_size: u64, max_files: usize) -> io::Result<Self> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let reopener = Reopener { path: path.into(), next: Arc::default() };
        Ok(Self { path: path.into(), max_size, max_files, file: append_to(path)?, reopener })
    }

    fn rotate(&self) -> io::Result<File> {
        // A link such as /dev/stdout is not ours to rename, and a file that was moved away needs no more.
        if fs::symlink_metadata(&self.path).is_ok_and(|entry| entry.is_file()) {
            let numbered = |number: usize| self.path.with_added_extension(number.to_string());
            let kept = (1..).take_while(|&number| numbered(number).exists()).count();
            (self.max_files..=kept).try_for_each(|number| fs::remove_file(numbered(number)))?;
            for number in (1..=kept.min(self.max_files - 1)).rev() {
                fs::rename(numbered(number), numbered(number + 1))?;
            }
            fs::rename(&self.path, numbered(1))?;
        }
        append_to(&self.path)
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Each write is one event, so no line is split between two files.
impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(next) = self.reopener.next.lock().take() {
            self.file = next;
        }
        let size = self.file.metadata()?.len();
        // Where rotation is not allowed, a file that grows is better than a log that ends.
        if size > 0
            && size + line.len() as u64 > self.max_size
            && let Ok(next) = self.rotate()
        {
            self.file = next;
        }
        self.file.write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
