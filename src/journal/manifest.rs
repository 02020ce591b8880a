//! The checkpoint's home in sled: definitions, and what each durable queue holds and where.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Checkpoint,
    Definition(Id),
    Queue(Id),
}

/// New values, with `None` for a key that goes.
pub type Writes = Vec<(Key, Option<Vec<u8>>)>;

pub trait Manifest: Send + Sync {
    fn load(&self) -> io::Result<BTreeMap<Key, Vec<u8>>>;
    /// Applies all of the writes or none, and returns once they would survive a power cut.
    fn commit(&self, writes: Writes) -> io::Result<()>;

    /// About how many bytes a commit writes for other keys than its own.
    fn overhead(&self, _: &Writes) -> u64 {
        0
    }
}

/// sled puts a tree node of over 128 KiB into a blob file that it never syncs, so long values are cut up.
const CHUNK: usize = 4096;
/// For each key in a batch sled copies a tree node, and frees none until the batch ends: about 4 KiB a key. It also
/// keeps several copies of each value. So the values of this many neighbouring ids share one key, and are compressed.
const BUNDLE: Id = 64;
/// A queue with a longer value has a key of its own, so that its neighbours' changes do not rewrite it.
const LONGEST_BUNDLED: usize = 1024;

/// What sled holds under one prefix. A bundle has the first id of its range.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    Checkpoint,
    Queue(Id),
    QueueBundle(Id),
    DefinitionBundle(Id),
    /// Format 1's, which is not compressed. The first change to it replaces it.
    PlainDefinitionBundle(Id),
}

impl Slot {
    fn bundle_of(key: Key) -> Option<Self> {
        match key {
            Key::Checkpoint => None,
            Key::Definition(id) => Some(Self::DefinitionBundle(id - id % BUNDLE)),
            Key::Queue(id) => Some(Self::QueueBundle(id - id % BUNDLE)),
        }
    }

    /// A chunk's key is this and its number.
    fn prefix(self) -> Vec<u8> {
        let (kind, id) = match self {
            Self::Checkpoint => (b'c', 0),
            Self::Queue(id) => (b'q', id),
            Self::QueueBundle(id) => (b'Q', id),
            Self::DefinitionBundle(id) => (b'D', id),
            Self::PlainDefinitionBundle(id) => (b'd', id),
        };
        [&[kind], &id.to_be_bytes()[..]].concat()
    }

    fn of_chunk(key: &[u8]) -> Option<Self> {
        let id = Id::from_be_bytes(*key.get(1..)?.first_chunk()?);
        let bundles = [Self::QueueBundle(id), Self::DefinitionBundle(id), Self::PlainDefinitionBundle(id)];
        [Self::Checkpoint, Self::Queue(id)].into_iter().chain(bundles).find(|own| key.starts_with(&own.prefix()))
    }
}

type Bundle = BTreeMap<Id, Vec<u8>>;

fn unreadable() -> io::Error {
    io::Error::other("a bundle in the manifest cannot be read")
}

/// Reads a run of id, size and value.
fn split(mut bytes: &[u8]) -> io::Result<Bundle> {
    let mut bundle = Bundle::new();
    while !bytes.is_empty() {
        let (id, size) = bytes.try_get_u64_le().ok().zip(bytes.try_get_u32_le().ok()).ok_or_else(unreadable)?;
        bundle.insert(id, bytes.split_off(..size as usize).ok_or_else(unreadable)?.to_vec());
    }
    Ok(bundle)
}

fn unpack(bytes: &[u8]) -> io::Result<Bundle> {
    if bytes.is_empty() {
        return Ok(Bundle::new());
    }
    split(&lz4_flex::block::decompress_size_prepended(bytes).map_err(|_| unreadable())?)
}

/// `None` for an empty one.
fn pack(bundle: Bundle) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for (id, value) in bundle {
        bytes.put_u64_le(id);
        bytes.put_u32_le(value.len() as u32);
        bytes.put_slice(&value);
    }
    (!bytes.is_empty()).then(|| lz4_flex::block::compress_prepend_size(&bytes))
}

/// sled frees the nodes and buffers that it has replaced only in the course of later operations, which an idle node
/// never makes. They are freed oldest first, so all have gone once a marker that is queued behind them has.
fn free_garbage() {
    /// A thread of sled's that is in the middle of an operation holds the garbage back, and is not waited for.
    const MOST_ROUNDS: usize = 100_000;
    let marker = Arc::new(());
    let queued = marker.clone();
    sled::crossbeam_pin().defer(move || drop(queued));
    (0..MOST_ROUNDS).take_while(|_| Arc::strong_count(&marker) > 1).for_each(|_| sled::crossbeam_pin().flush());
}

pub struct Sled {
    db: sled::Db,
    path: PathBuf,
    fsync: Fsync,
}

/// Makes one file or folder durable. A test puts its own here, to see what would survive a power cut.
pub type Fsync = Box<dyn Fn(&Path) -> io::Result<()> + Send + Sync>;

impl Sled {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_with(path, Box::new(|path| fs::File::open(path)?.sync_all()))
    }

    pub fn open_with(path: &Path, fsync: Fsync) -> io::Result<Self> {
        // The manifest is read once and written at checkpoints: it needs neither a cache nor a flushing timer.
        let db = sled::Config::new().path(path).cache_capacity(256 * 1024).flush_every_ms(None).open()?;
        let manifest = Self { db, path: path.into(), fsync };
        // What a killed process left in the page cache must be on disk before recovery acts on it.
        manifest.sync()?;
        fs::File::open(path.join(".."))?.sync_all()?;
        Ok(manifest)
    }

    /// sled's `flush` only calls `sync_file_range`, which leaves the data in the device's cache.
    fn sync(&self) -> io::Result<()> {
        self.db.flush()?;
        self.sync_tree(&self.path)
    }

    /// Empty if there is no such slot.
    fn read(&self, slot: Slot) -> io::Result<Vec<u8>> {
        Ok(self.db.scan_prefix(slot.prefix()).values().collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Adds to `batch` the chunks that change.
    fn write(&self, batch: &mut sled::Batch, slot: Slot, value: Option<Vec<u8>>) -> io::Result<()> {
        let (prefix, mut chunks) = (slot.prefix(), value.iter().flat_map(|value| value.chunks(CHUNK)));
        for number in 0_u32.. {
            let key = [&prefix[..], &number.to_be_bytes()].concat();
            match (chunks.next(), self.db.get(&key)?) {
                (None, None) => break,
                (None, Some(_)) => batch.remove(key),
                (Some(new), Some(old)) if old == new => {}
                (Some(new), _) => batch.insert(key, new),
            }
        }
        Ok(())
    }

    fn batch(&self, mut writes: Writes) -> io::Result<sled::Batch> {
        let mut batch = sled::Batch::default();
        // Of two writes to one key the later counts.
        writes.reverse();
        writes.sort_by_key(|&(key, _)| key);
        writes.dedup_by_key(|&mut (key, _)| key);
        for neighbours in writes.chunk_by_mut(|(one, _), (next, _)| Slot::bundle_of(*one) == Slot::bundle_of(*next)) {
            let Some(slot) = Slot::bundle_of(neighbours[0].0) else {
                self.write(&mut batch, Slot::Checkpoint, neighbours[0].1.take())?;
                continue;
            };
            let mut bundle = unpack(&self.read(slot)?)?;
            if let Slot::DefinitionBundle(first) = slot {
                bundle.extend(split(&self.read(Slot::PlainDefinitionBundle(first))?)?);
                self.write(&mut batch, Slot::PlainDefinitionBundle(first), None)?;
            }
            for (key, value) in neighbours {
                let (Key::Definition(id) | Key::Queue(id)) = *key else { continue };
                if *key == Key::Queue(id) {
                    self.write(&mut batch, Slot::Queue(id), value.take_if(|value| value.len() > LONGEST_BUNDLED))?;
                }
                bundle.remove(&id);
                bundle.extend(value.take().map(|value| (id, value)));
            }
            self.write(&mut batch, slot, pack(bundle))?;
        }
        Ok(batch)
    }

    fn sync_tree(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| self.sync_tree(&entry?.path()))?;
        }
        match (self.fsync)(path) {
            // sled deletes old snapshots and blobs in the background.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}

impl Manifest for Sled {
    fn load(&self) -> io::Result<BTreeMap<Key, Vec<u8>>> {
        let mut slots = BTreeMap::<Slot, Vec<u8>>::new();
        for chunk in self.db.iter() {
            let (key, bytes) = chunk?;
            let slot = Slot::of_chunk(&key).ok_or_else(|| io::Error::other("the manifest has an unknown key"))?;
            slots.entry(slot).or_default().extend_from_slice(&bytes);
        }
        free_garbage();
        let mut values = BTreeMap::new();
        for (slot, bytes) in slots {
            let (key, bundle): (fn(Id) -> Key, _) = match slot {
                Slot::Checkpoint => (|_| Key::Checkpoint, Bundle::from([(0, bytes)])),
                Slot::Queue(id) => (Key::Queue, Bundle::from([(id, bytes)])),
                Slot::QueueBundle(_) => (Key::Queue, unpack(&bytes)?),
                Slot::DefinitionBundle(_) => (Key::Definition, unpack(&bytes)?),
                Slot::PlainDefinitionBundle(_) => (Key::Definition, split(&bytes)?),
            };
            values.extend(bundle.into_iter().map(|(id, value)| (key(id), value)));
        }
        Ok(values)
    }

    fn commit(&self, writes: Writes) -> io::Result<()> {
        self.db.apply_batch(self.batch(writes)?)?;
        self.sync()?;
        free_garbage();
        Ok(())
    }

    /// A bundle is written whole, and usually fits in one chunk.
    fn overhead(&self, writes: &Writes) -> u64 {
        (BTreeSet::from_iter(writes.iter().filter_map(|&(key, _)| Slot::bundle_of(key))).len() * CHUNK) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_of_format_1_are_read_and_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let manifest = Sled::open(directory.path()).unwrap();
        let chunk = |kind: u8, id: Id| [&[kind], &id.to_be_bytes()[..], &[0; 4]].concat();
        let definition = |id: Id| [&id.to_le_bytes()[..], &[3, 0, 0, 0], b"old"].concat();
        manifest.db.insert(chunk(b'd', 64), [definition(65), definition(66), definition(67)].concat()).unwrap();
        manifest.db.insert(chunk(b'q', 65), "old").unwrap();
        manifest.db.insert(chunk(b'q', 66), "old").unwrap();
        let keys = [Key::Definition(65), Key::Definition(66), Key::Definition(67), Key::Queue(65), Key::Queue(66)];
        let mut expected = BTreeMap::from(keys.map(|key| (key, b"old".to_vec())));
        assert_eq!(manifest.load().unwrap(), expected);

        let changed = [Key::Definition(65), Key::Queue(65)].map(|key| (key, b"new".to_vec()));
        let writes = changed.clone().map(|(key, value)| (key, Some(value)));
        manifest.commit(writes.into_iter().chain([(Key::Definition(67), None)]).collect()).unwrap();
        expected.extend(changed);
        expected.remove(&Key::Definition(67));
        assert_eq!(manifest.load().unwrap(), expected);
    }

    #[test]
    fn it_agrees_with_a_map_and_bundles_short_values() {
        let directory = tempfile::tempdir().unwrap();
        let manifest = Sled::open_with(directory.path(), Box::new(|_| Ok(()))).unwrap();
        let (mut model, mut random) = (BTreeMap::new(), fastrand::Rng::with_seed(1));
        for _ in 0..10 {
            let write = |_| {
                let key =
                    if random.bool() { Key::Definition(random.u64(50..80)) } else { Key::Queue(random.u64(50..80)) };
                let length = [None, Some(0), Some(100), Some(LONGEST_BUNDLED + 1), Some(5000)][random.usize(..5)];
                (key, length.map(|length| Vec::from_iter((0..length).map(|_| random.u8(..)))))
            };
            let writes: Writes = (0..30).map(write).collect();
            model.extend(writes.clone());
            manifest.commit(writes).unwrap();
            let expected = model.iter().filter_map(|(key, value)| Some((*key, value.clone()?)));
            assert_eq!(manifest.load().unwrap(), BTreeMap::from_iter(expected));
        }
        manifest.commit(model.into_keys().map(|key| (key, None)).collect()).unwrap();
        manifest.commit((0..10 * BUNDLE).map(|id| (Key::Queue(id), Some(vec![1; 200]))).collect()).unwrap();
        assert_eq!(manifest.db.len(), 10);
    }
}
