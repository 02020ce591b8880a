//! A stopped node's directory with a scratch directory laid over it, which takes every write. So the journal recovers
//! as it would at a start, and the node's own files are only read.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::check::copy_tree;
use super::disk::{Directory, Disk, File, Folder, Space};
use super::error::Error;
use super::format::Id;
use super::handle::Journal;
use super::manifest::Sled;
use super::sizes::Sizes;

/// The scratch directory is thrown away, so it need not be able to start again on a full disk.
const RESERVE: u64 = 1 << 20;

impl Journal {
    /// Like [`Journal::open`], but whatever would be written to `directory` goes to `scratch`. No node can start on
    /// `directory` while the journal lives.
    pub fn open_overlaid(
        directory: &Path,
        scratch: &Path,
        page_memory: usize,
    ) -> Result<(Self, BTreeMap<Id, Bytes>), Error> {
        let lower = Directory::inspect(directory).map_err(|error| error.in_directory(directory))?;
        let upper = Directory::open(scratch).map_err(|error| error.in_directory(scratch))?;
        let open = || {
            let mut visible = BTreeSet::new();
            for folder in [Folder::Log, Folder::Segments] {
                visible.extend(lower.list(folder)?.into_iter().map(|name| (folder, name)));
            }
            let sizes = Sizes { reserve: RESERVE, ..Sizes::new(page_memory, upper.space()?.total) };
            let manifest = scratch.join(Folder::Manifest.name());
            copy_tree(&directory.join(Folder::Manifest.name()), &manifest)?;
            let disk = Overlay(Arc::new(Layers { lower, upper, visible: Mutex::new(visible) }));
            Self::start(Box::new(disk), Box::new(Sled::open(&manifest)?), sizes)
        };
        open().map_err(|error: Error| error.in_directory(directory))
    }
}

struct Overlay(Arc<Layers>);

struct Layers {
    lower: Directory,
    upper: Directory,
    /// The lower files that have been neither copied up nor removed.
    visible: Mutex<BTreeSet<(Folder, String)>>,
}

impl Layers {
    /// Returns whether it was visible.
    fn hide(&self, folder: Folder, name: &str) -> bool {
        self.visible.lock().remove(&(folder, name.into()))
    }

    fn copy_up(&self, folder: Folder, name: &str) -> io::Result<()> {
        let (mut visible, key) = (self.visible.lock(), (folder, name.into()));
        if visible.contains(&key) {
            let original = self.lower.open(folder, name)?;
            original.copy_to(&*self.upper.create(folder, name)?, 0..original.size()?)?;
            visible.remove(&key);
        }
        Ok(())
    }
}

impl Disk for Overlay {
    fn open(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>> {
        if !self.0.visible.lock().contains(&(folder, name.into())) {
            return self.0.upper.open(folder, name);
        }
        let original = self.0.lower.open(folder, name)?;
        Ok(Box::new(CopyOnWrite { layers: self.0.clone(), folder, name: name.into(), original, copy: OnceCell::new() }))
    }

    fn create(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>> {
        self.0.hide(folder, name);
        self.0.upper.create(folder, name)
    }

    fn rename(&self, folder: Folder, from: &str, to: &str) -> io::Result<()> {
        self.0.copy_up(folder, from)?;
        self.0.hide(folder, to);
        self.0.upper.rename(folder, from, to)
    }

    fn remove(&self, folder: Folder, name: &str) -> io::Result<()> {
        if self.0.hide(folder, name) { Ok(()) } else { self.0.upper.remove(folder, name) }
    }

    /// The node's directory has the damaged file still.
    fn keep_aside(&self, _: Folder, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, folder: Folder) -> io::Result<Vec<String>> {
        let visible = self.0.visible.lock();
        let lower = visible.iter().filter(|(its, _)| *its == folder).map(|(_, name)| name.clone());
        Ok(Vec::from_iter(BTreeSet::from_iter(lower.chain(self.0.upper.list(folder)?))))
    }

    fn sync_folder(&self, folder: Folder) -> io::Result<()> {
        self.0.upper.sync_folder(folder)
    }

    fn space(&self) -> io::Result<Space> {
        self.0.upper.space()
    }

    fn new_salt(&self) -> io::Result<u32> {
        self.0.upper.new_salt()
    }
}

struct CopyOnWrite {
    layers: Arc<Layers>,
    folder: Folder,
    name: String,
    original: Box<dyn File>,
    copy: OnceCell<Box<dyn File>>,
}

impl CopyOnWrite {
    fn current(&self) -> &dyn File {
        &**self.copy.get().unwrap_or(&self.original)
    }

    fn writable(&self) -> io::Result<&dyn File> {
        if self.copy.get().is_none() {
            self.layers.copy_up(self.folder, &self.name)?;
            _ = self.copy.set(self.layers.upper.open(self.folder, &self.name)?);
        }
        self.copy.get().map(|copy| &**copy).ok_or(ErrorKind::NotFound.into())
    }
}

impl File for CopyOnWrite {
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.current().read(buffer, offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.writable()?.write(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.copy.get().map_or(Ok(()), |copy| copy.sync())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.writable()?.allocate(size)
    }

    fn occupy(&self, size: u64) -> io::Result<()> {
        self.writable()?.occupy(size)
    }

    fn written_ranges(&self) -> io::Result<Vec<Range<u64>>> {
        self.current().written_ranges()
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.writable()?.truncate(size)
    }

    fn size(&self) -> io::Result<u64> {
        self.current().size()
    }
}
