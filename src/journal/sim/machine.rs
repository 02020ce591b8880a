//! A disk in memory, which keeps exactly the promises that a real one makes under Linux, and no others.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use crate::journal::disk::{Disk, File, Folder, Space};

/// Writes are torn at multiples of this, which is small so that headers are torn too.
const SECTOR: usize = 48;
pub const ROOMY: u64 = 1 << 40;

/// A kind of sync, for a machine that is to ignore it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SyncOf {
    Files(Folder),
    Entries(Folder),
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Resize(size) => bytes.resize(*size, 0),
            Self::Write(offset, new) => put(bytes, *offset, new),
        }
    }
}

fn put(bytes: &mut Vec<u8>, offset: usize, new: &[u8]) {
    if bytes.len() < offset + new.len() {
        bytes.extend_from_slice(&vec![0; offset + new.len() - bytes.len()]);
    }
    bytes[offset..offset + new.len()].copy_from_slice(new);
}

#[derive(Default)]
pub struct Inode {
    pub cached: Vec<u8>,
    stored: Vec<u8>,
    unsynced: Vec<Change>,
    /// How often writing it back has failed. A descriptor hears once of the failures since it was opened.
    failures: u32,
    descriptors: u32,
}

impl Inode {
    /// What a failed write-back did not store counts as clean: it can be read for a while, and is never stored.
    pub fn fail_write_back(&mut self, random: &mut Rng) {
        self.store_some(random);
        self.stored.resize(self.cached.len(), 0);
        self.failures += 1;
    }

    /// Stores some of the unsynced changes, in any order and in part, and forgets the rest.
    fn store_some(&mut self, random: &mut Rng) {
        random.shuffle(&mut self.unsynced);
        for change in self.unsynced.drain(..) {
            match (random.u8(..3), &change) {
                (0, _) => {}
                (1, Change::Write(offset, new)) => {
                    let (first, rest) = new.split_at((SECTOR - offset % SECTOR).min(new.len()));
                    let mut at = *offset;
                    for sector in [first].into_iter().chain(rest.chunks(SECTOR)) {
                        if random.u8(..4) > 0 {
                            put(&mut self.stored, at, sector);
                        }
                        at += sector.len();
                    }
                }
                _ => change.apply(&mut self.stored),
            }
        }
    }
}

type Names = BTreeMap<(Folder, String), usize>;
/// Gives an inode a name in place of any that it had, or takes its name away.
type Naming = (Folder, usize, Option<String>);

fn name_inode(names: &mut Names, (folder, inode, name): Naming) {
    names.retain(|_, other| *other != inode);
    names.extend(name.map(|name| ((folder, name), inode)));
}

#[derive(Default)]
pub struct State {
    random: Rng,
    pub inodes: Vec<Inode>,
    pub names: Names,
    stored_names: Names,
    unsynced_names: Vec<Naming>,

    pub capacity: u64,
    /// The process dies at the operation that finds this at zero, and all later ones fail without effect.
    pub dies_in: Option<u32>,
    pub dead: bool,
    /// One operation in so many fails.
    pub failure_odds: Option<u32>,
    /// On top of that, a third of all syncs fail.
    pub syncs_fail: bool,
    pub ignored: Option<SyncOf>,
    pub kept_aside: Vec<String>,
}

impl State {
    pub fn used(&self) -> u64 {
        // The simulated manifest never compacts itself, so it does not count.
        let counted = self.names.iter().filter(|((folder, _), _)| *folder != Folder::Manifest);
        counted.map(|(_, &inode)| self.inodes[inode].cached.len() as u64).sum()
    }

    /// Loses what is not synced, or some of it.
    pub fn cut_power(&mut self) {
        for naming in std::mem::take(&mut self.unsynced_names) {
            if self.random.bool() {
                name_inode(&mut self.stored_names, naming);
            }
        }
        self.names = self.stored_names.clone();
        for &index in self.names.values() {
            let inode = &mut self.inodes[index];
            inode.store_some(&mut self.random);
            inode.cached = inode.stored.clone();
        }
    }

    /// Decides the fate of an operation that starts now.
    fn attempt(&mut self) -> io::Result<()> {
        self.dead |= self.dies_in == Some(0);
        self.dies_in = self.dies_in.map(|left| left.saturating_sub(1));
        match self.dead || self.failure_odds.is_some_and(|odds| self.random.u32(..odds) == 0) {
            true => Err(io::Error::other("simulated failure")),
            false => Ok(()),
        }
    }

    fn attempt_sync(&mut self) -> io::Result<()> {
        if self.syncs_fail && self.random.u8(..3) == 0 { Err(io::Error::other("simulated failure")) } else { Ok(()) }
    }

    fn find(&self, folder: Folder, name: &str) -> io::Result<usize> {
        Ok(*self.names.get(&(folder, name.into())).ok_or(ErrorKind::NotFound)?)
    }

    fn name(&mut self, naming: Naming) {
        name_inode(&mut self.names, naming.clone());
        self.unsynced_names.push(naming);
    }

    fn change(&mut self, inode: usize, change: Change) {
        change.apply(&mut self.inodes[inode].cached);
        self.inodes[inode].unsynced.push(change);
    }

    /// The size that a file can grow to.
    fn limit(&self, Handle { folder, inode, .. }: &Handle) -> usize {
        let free = if *folder == Folder::Manifest { ROOMY } else { self.capacity.saturating_sub(self.used()) };
        self.inodes[*inode].cached.len() + free as usize
    }
}

type Meanwhile = Option<Arc<dyn Fn() + Send + Sync>>;

#[derive(Clone)]
pub struct Machine {
    state: Arc<Mutex<State>>,
    /// Called before each operation: what other threads do while one waits for the disk.
    pub meanwhile: Arc<Mutex<Meanwhile>>,
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        let state = State { random: Rng::with_seed(seed), capacity: ROOMY, ..State::default() };
        Self { state: Arc::new(Mutex::new(state)), meanwhile: Arc::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Fails if the process is dead already. Otherwise the result beside the state is this operation's fate.
    fn begin(&self) -> io::Result<(MutexGuard<'_, State>, io::Result<()>)> {
        let meanwhile = self.meanwhile.lock().clone();
        meanwhile.inspect(|others| others());
        let mut state = self.state();
        let (was_dead, fate) = (state.dead, state.attempt());
        if was_dead { Err(io::Error::other("the process is dead")) } else { Ok((state, fate)) }
    }

    fn handle(&self, state: &mut State, folder: Folder, inode: usize) -> Box<dyn File> {
        state.inodes[inode].descriptors += 1;
        Box::new(Handle { machine: self.clone(), folder, inode, failures_heard: state.inodes[inode].failures.into() })
    }

    /// For an operation that has no effect if it fails.
    fn attempt(&self) -> io::Result<MutexGuard<'_, State>> {
        let (state, fate) = self.begin()?;
        fate.map(|()| state)
    }
}

impl Disk for Machine {
    fn open(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>> {
        let mut state = self.attempt()?;
        let inode = state.find(folder, name)?;
        Ok(self.handle(&mut state, folder, inode))
    }

    fn create(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>> {
        let mut state = self.attempt()?;
        let inode = state.inodes.len();
        state.inodes.push(Inode::default());
        state.name((folder, inode, Some(name.into())));
        Ok(self.handle(&mut state, folder, inode))
    }

    fn rename(&self, folder: Folder, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.attempt()?;
        state.find(folder, from).map(|inode| state.name((folder, inode, Some(to.into()))))
    }

    fn remove(&self, folder: Folder, name: &str) -> io::Result<()> {
        let mut state = self.attempt()?;
        state.find(folder, name).map(|inode| state.name((folder, inode, None)))
    }

    fn keep_aside(&self, _: Folder, name: &str) -> io::Result<()> {
        self.state().kept_aside.push(name.into());
        Ok(())
    }

    fn list(&self, folder: Folder) -> io::Result<Vec<String>> {
        Ok(self.attempt()?.names.keys().filter(|(own, _)| *own == folder).map(|(_, name)| name.clone()).collect())
    }

    fn sync_folder(&self, folder: Folder) -> io::Result<()> {
        let state = &mut *self.attempt()?;
        state.attempt_sync()?;
        if state.ignored != Some(SyncOf::Entries(folder)) {
            let synced = state.unsynced_names.extract_if(.., |(own, ..)| *own == folder);
            synced.for_each(|naming| name_inode(&mut state.stored_names, naming));
        }
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        let state = self.attempt()?;
        Ok(Space { free: state.capacity.saturating_sub(state.used()), total: state.capacity })
    }

    fn new_salt(&self) -> io::Result<u32> {
        Ok(self.state().random.u32(..))
    }
}

struct Handle {
    machine: Machine,
    folder: Folder,
    inode: usize,
    failures_heard: Cell<u32>,
}

/// Once its last descriptor is closed, a file's background write may fail with nobody to hear of it.
impl Drop for Handle {
    fn drop(&mut self) {
        let state = &mut *self.machine.state();
        state.inodes[self.inode].descriptors -= 1;
        if state.inodes[self.inode].descriptors == 0 && state.attempt_sync().is_err() {
            state.inodes[self.inode].fail_write_back(&mut state.random);
        }
    }
}

impl File for Handle {
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let state = self.machine.attempt()?;
        let bytes = state.inodes[self.inode].cached.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (mut state, fate) = self.machine.begin()?;
        let attempted = if fate.is_ok() { bytes.len() } else { state.random.usize(..=bytes.len()) };
        let written = attempted.min(state.limit(self).saturating_sub(offset as usize));
        if written > 0 {
            state.change(self.inode, Change::Write(offset as usize, bytes[..written].to_vec()));
        }
        fate.and(if written < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) })
    }

    fn sync(&self) -> io::Result<()> {
        let (mut state, fate) = self.machine.begin()?;
        let fate = fate.and_then(|()| state.attempt_sync());
        let State { inodes, random, dead, ignored, .. } = &mut *state;
        let inode = &mut inodes[self.inode];
        if fate.is_err() && !*dead {
            inode.fail_write_back(random);
            if random.u8(..3) == 0 {
                inode.cached = inode.stored.clone();
            }
        } else if fate.is_ok() && *ignored != Some(SyncOf::Files(self.folder)) {
            inode.unsynced.drain(..).for_each(|change| change.apply(&mut inode.stored));
        }
        let unheard = self.failures_heard.replace(inode.failures) < inode.failures;
        if unheard { Err(io::Error::other("simulated failure")) } else { fate }
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let mut state = self.machine.attempt()?;
        if size as usize > state.limit(self) {
            return Err(ErrorKind::StorageFull.into());
        } else if size as usize > state.inodes[self.inode].cached.len() {
            state.change(self.inode, Change::Resize(size as usize));
        }
        Ok(())
    }

    fn occupy(&self, size: u64) -> io::Result<()> {
        self.allocate(size)
    }

    fn written_ranges(&self) -> io::Result<Vec<Range<u64>>> {
        Ok(std::iter::once(0..self.size()?).collect())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.machine.attempt()?.change(self.inode, Change::Resize(size as usize));
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.machine.state().inodes[self.inode].cached.len() as u64)
    }
}
