//! The checkpoint's home in sled: definitions, and what each durable queue holds and where.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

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
}

/// sled puts a tree node of over 128 KiB into a blob file that it never syncs, so long values are cut up.
const CHUNK: usize = 4096;
/// For each key in a batch sled copies a tree node, and frees none until the batch ends: about 4 KiB a key. So this
/// many neighbouring definitions share one, as a run of id, size and value.
const BUNDLE: Id = 64;

fn unbundle(mut bytes: &[u8]) -> io::Result<BTreeMap<Id, Vec<u8>>> {
    let (mut definitions, cut) = (BTreeMap::new(), || io::Error::other("the manifest's definitions cannot be read"));
    while !bytes.is_empty() {
        let (id, size) = bytes.try_get_u64_le().ok().zip(bytes.try_get_u32_le().ok()).ok_or_else(cut)?;
        definitions.insert(id, bytes.split_off(..size as usize).ok_or_else(cut)?.to_vec());
    }
    Ok(definitions)
}

fn bundle(definitions: BTreeMap<Id, Vec<u8>>) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for (id, value) in definitions {
        bytes.put_u64_le(id);
        bytes.put_u32_le(value.len() as u32);
        bytes.put_slice(&value);
    }
    Some(bytes).filter(|bytes| !bytes.is_empty())
}

impl Key {
    /// A chunk's key is this and its number.
    fn prefix(self) -> Vec<u8> {
        let (kind, id) = match self {
            Self::Checkpoint => (b'c', 0),
            Self::Definition(id) => (b'd', id),
            Self::Queue(id) => (b'q', id),
        };
        [&[kind], &id.to_be_bytes()[..]].concat()
    }

    fn of_chunk(key: &[u8]) -> Option<Self> {
        let id = Id::from_be_bytes(*key.get(1..)?.first_chunk()?);
        [Self::Checkpoint, Self::Definition(id), Self::Queue(id)].into_iter().find(|own| key.starts_with(&own.prefix()))
    }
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

    /// Turns writes of definitions into writes of their bundles.
    fn bundled(&self, writes: Writes) -> io::Result<Writes> {
        let (mut bundles, mut others) = (BTreeMap::new(), Vec::new());
        for (key, value) in writes {
            let Key::Definition(id) = key else {
                others.push((key, value));
                continue;
            };
            let key = Key::Definition(id - id % BUNDLE);
            let definitions = match bundles.entry(key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let chunks = self.db.scan_prefix(key.prefix()).values().collect::<Result<Vec<_>, _>>()?;
                    place.insert(unbundle(&chunks.concat())?)
                }
            };
            definitions.remove(&id);
            definitions.extend(value.map(|value| (id, value)));
        }
        others.extend(bundles.into_iter().map(|(key, definitions)| (key, bundle(definitions))));
        Ok(others)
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
        let mut values = BTreeMap::<Key, Vec<u8>>::new();
        for chunk in self.db.iter() {
            let (key, bytes) = chunk?;
            let key = Key::of_chunk(&key).ok_or_else(|| io::Error::other("the manifest has an unknown key"))?;
            values.entry(key).or_default().extend_from_slice(&bytes);
        }
        let bundles: Vec<_> = values.extract_if(.., |key, _| matches!(key, Key::Definition(_))).collect();
        for (_, bytes) in bundles {
            values.extend(unbundle(&bytes)?.into_iter().map(|(id, value)| (Key::Definition(id), value)));
        }
        Ok(values)
    }

    fn commit(&self, writes: Writes) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in self.bundled(writes)? {
            let prefix = key.prefix();
            // An empty value takes one chunk, or it would read back as no value.
            let mut chunks =
                value.iter().flat_map(|value| value.chunks(CHUNK).chain(value.is_empty().then_some(&[][..])));
            for number in 0_u32.. {
                let key = [&prefix[..], &number.to_be_bytes()].concat();
                match (chunks.next(), self.db.get(&key)?) {
                    (None, None) => break,
                    (None, Some(_)) => batch.remove(key),
                    (Some(new), Some(old)) if old == new => {}
                    (Some(new), _) => batch.insert(key, new),
                }
            }
        }
        self.db.apply_batch(batch)?;
        self.sync()
    }
}
