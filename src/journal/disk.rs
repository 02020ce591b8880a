//! The journal's view of a file system, narrow enough for a test to put an unreliable one behind it.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use super::Error;
use super::format::{FORMAT, READABLE_FORMATS};

/// How much is copied or filled at a time.
const PIECE: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Folder {
    Top,
    Log,
    Segments,
    Manifest,
}

impl Folder {
    pub fn name(self) -> &'static str {
        match self {
            Self::Top => "",
            Self::Log => "log",
            Self::Segments => "segments",
            // The name that it has had since format 1.
            Self::Manifest => "catalog",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

pub trait Disk: Send + Sync {
    fn open(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>>;
    /// Makes an empty file, in place of any other of that name.
    fn create(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, folder: Folder, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, folder: Folder, name: &str) -> io::Result<()>;
    /// Keeps a damaged file for inspection, whatever happens to it in its folder.
    fn keep_aside(&self, folder: Folder, name: &str) -> io::Result<()>;
    fn list(&self, folder: Folder) -> io::Result<Vec<String>>;
    /// Makes the folder's entries durable, which syncing a file does not.
    fn sync_folder(&self, folder: Folder) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;
    /// A random number for a new file's checksums.
    fn new_salt(&self) -> io::Result<u32>;
}

pub trait File: Send {
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Takes disk space for the first `size` bytes, where the file system can do that without writing them.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// Takes that space on any file system. The file's content is then of no use.
    fn occupy(&self, size: u64) -> io::Result<()>;
    /// All but the holes.
    fn written_ranges(&self) -> io::Result<Vec<Range<u64>>>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;

    /// Writes a part of this file to the same place in `other`, which may be this one.
    fn copy_to(&self, other: &dyn File, range: Range<u64>) -> io::Result<()> {
        range.clone().step_by(PIECE).try_for_each(|offset| {
            let mut piece = vec![0; (range.end - offset).min(PIECE as u64) as usize];
            self.read(&mut piece, offset)?;
            other.write(&piece, offset)
        })
    }
}

/// A real data directory, locked for as long as this value lives.
pub struct Directory {
    path: PathBuf,
    handle: fs::File,
    writable: bool,
}

impl Directory {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut folders = DirBuilder::new();
        folders.recursive(true).mode(0o700).create(path)?;
        let directory = Self::lock(path, true)?;
        let format = directory.format()?;
        for folder in [Folder::Log, Folder::Segments, Folder::Manifest] {
            folders.create(path.join(folder.name()))?;
        }
        if let Some(format) = format {
            if format < FORMAT {
                // In place, which needs no room on a full disk. From here on older releases refuse the directory.
                let file = directory.open(Folder::Top, "format")?;
                file.write(format!("{FORMAT}\n").as_bytes(), 0)?;
                file.sync()?;
            }
            return Ok(directory);
        }
        let file = directory.create(Folder::Top, "format.new")?;
        file.write(format!("{FORMAT}\n").as_bytes(), 0)?;
        file.sync()?;
        directory.sync_folder(Folder::Top)?;
        directory.rename(Folder::Top, "format.new", "format")?;
        // The directory's own entry must last too. Its parent need not be readable, and then is not ours to sync.
        if let Ok(parent) = fs::File::open(path.join("..")) {
            parent.sync_all()?;
        }
        Ok(directory)
    }

    /// Opens a directory that is only to be read, and which may belong to someone else.
    pub fn inspect(path: &Path) -> Result<Self, Error> {
        let directory = Self::lock(path, false)?;
        match directory.format()? {
            Some(_) => Ok(directory),
            None => Err(io::Error::new(ErrorKind::NotFound, "it holds no leveret data").into()),
        }
    }

    fn lock(path: &Path, writable: bool) -> Result<Self, Error> {
        let handle = fs::File::open(path)?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(path.into()),
            TryLockError::Error(error) => error.into(),
        })?;
        Ok(Self { path: path.into(), handle, writable })
    }

    /// Read before anything else, since merely opening sled writes to its files.
    fn format(&self) -> Result<Option<u32>, Error> {
        match fs::read_to_string(self.path.join("format")).map(|text| text.trim().parse()) {
            Ok(Ok(format)) if READABLE_FORMATS.contains(&format) => Ok(Some(format)),
            Ok(Ok(newer)) if newer > FORMAT => Err(Error::NewerFormat(newer)),
            Ok(_) => Err(Error::Inconsistent("the file `format` does not hold a format number".into())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn path(&self, folder: Folder, name: &str) -> PathBuf {
        self.path.join(folder.name()).join(name)
    }
}

impl Disk for Directory {
    fn open(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(OpenOptions::new().read(true).write(self.writable).open(self.path(folder, name))?))
    }

    fn create(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(
            OpenOptions::new().read(true).write(true).create(true).truncate(true).open(self.path(folder, name))?,
        ))
    }

    fn rename(&self, folder: Folder, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(folder, from), self.path(folder, to))
    }

    fn remove(&self, folder: Folder, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(folder, name))
    }

    fn keep_aside(&self, folder: Folder, name: &str) -> io::Result<()> {
        let aside = self.path.join("damaged");
        fs::create_dir_all(&aside)?;
        match fs::hard_link(self.path(folder, name), aside.join(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    fn list(&self, folder: Folder) -> io::Result<Vec<String>> {
        fs::read_dir(self.path(folder, ""))?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn sync_folder(&self, folder: Folder) -> io::Result<()> {
        fs::File::open(self.path(folder, ""))?.sync_all()
    }

    fn space(&self) -> io::Result<Space> {
        let stat = rustix::fs::fstatvfs(&self.handle)?;
        // Some FUSE file systems have no size to tell, which must not pass for being full.
        let bytes = |blocks: u64| if stat.f_blocks == 0 { u64::MAX } else { blocks.saturating_mul(stat.f_frsize) };
        Ok(Space { free: bytes(stat.f_bavail), total: bytes(stat.f_blocks) })
    }

    fn new_salt(&self) -> io::Result<u32> {
        getrandom::u32().map_err(|error| io::Error::other(error.to_string()))
    }
}

impl File for fs::File {
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        match rustix::io::retry_on_intr(|| rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, size)) {
            // On ZFS and some network file systems the file grows as it is written.
            Err(Errno::OPNOTSUPP) => Ok(()),
            result => Ok(result?),
        }
    }

    fn occupy(&self, size: u64) -> io::Result<()> {
        self.allocate(size)?;
        // ZFS accepts `fallocate` and takes nothing, so the blocks are counted.
        if self.metadata()?.blocks() * 512 >= size {
            return Ok(());
        }
        // Random, since a file system that compresses stores zeros in no space.
        let mut piece = vec![0; PIECE];
        for offset in (0..size).step_by(PIECE) {
            getrandom::fill(&mut piece).map_err(|error| io::Error::other(error.to_string()))?;
            self.write_all_at(&piece[..(size - offset).min(PIECE as u64) as usize], offset)?;
        }
        // A network file system takes the space only now.
        self.sync_data()
    }

    fn written_ranges(&self) -> io::Result<Vec<Range<u64>>> {
        let (mut ranges, mut end) = (Vec::new(), 0);
        loop {
            let start = match rustix::fs::seek(self, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => return Ok(ranges),
                start => start?,
            };
            end = rustix::fs::seek(self, SeekFrom::Hole(start))?;
            ranges.push(start..end);
        }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }
}
