//! A manifest on the simulated disk. Like sled, it appends each batch to one file, drops a torn last batch, and does not
//! open if a batch is missing before others.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use super::machine::Machine;
use crate::journal::block;
use crate::journal::disk::{Disk, File, Folder};
use crate::journal::manifest::{Key, Manifest, Writes};

const NAME: &str = "db";
const SALT: u32 = 0;

type Values = BTreeMap<Key, Vec<u8>>;

/// The values, and where the next batch goes.
fn read(file: &dyn File) -> io::Result<(Values, u64)> {
    // In one operation, so that a long manifest does not use up a seed's failures.
    let mut bytes = vec![0; file.size()? as usize];
    file.read(&mut bytes, 0)?;
    let (mut values, mut end) = (Values::new(), 0);
    for start in memchr::memmem::find_iter(&bytes, b"\xF0LEV") {
        let Some((header, rest)) = bytes[start..].split_first_chunk::<{ block::HEADER }>() else { break };
        let size = u64::from_le_bytes(header.as_chunks().0[6]) as usize;
        let Some(batch) = rest.get(..size).filter(|&batch| block::header(SALT, [0; 5], [batch]) == *header) else {
            continue;
        };
        if start != end {
            return Err(io::Error::other("corruption encountered"));
        }
        for ((kind, id), value) in postcard::from_bytes::<Vec<((u8, u64), Option<Vec<u8>>)>>(batch).unwrap() {
            let key = [Key::Checkpoint, Key::Definition(id), Key::Queue(id)][usize::from(kind)];
            values.remove(&key);
            values.extend(value.map(|value| (key, value)));
        }
        end = start + block::HEADER + size;
    }
    Ok((values, end as u64))
}

impl Manifest for Machine {
    /// Like opening the real one, this syncs what a killed process left behind.
    fn load(&self) -> io::Result<Values> {
        let file = match self.open(Folder::Manifest, NAME) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.create(Folder::Manifest, NAME)?,
            file => file?,
        };
        let (values, end) = read(&*file)?;
        file.truncate(end)?;
        file.sync()?;
        self.sync_folder(Folder::Manifest)?;
        Ok(values)
    }

    fn commit(&self, writes: Writes) -> io::Result<()> {
        let number = |key| match key {
            Key::Checkpoint => (0_u8, 0),
            Key::Definition(id) => (1, id),
            Key::Queue(id) => (2, id),
        };
        let writes = Vec::from_iter(writes.into_iter().map(|(key, value)| (number(key), value)));
        let (batch, file) = (postcard::to_stdvec(&writes).unwrap(), self.open(Folder::Manifest, NAME)?);
        file.write(&[&block::header(SALT, [0; 5], [&batch[..]])[..], &batch].concat(), file.size()?)?;
        file.sync()
    }
}
