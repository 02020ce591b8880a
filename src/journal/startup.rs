//! What a start does to the data directory before it opens the manifest.

use std::io::{self, ErrorKind};

use super::disk::{Disk, File, Folder};
use super::reserve::Reserve;
use super::sizes::Sizes;

/// An empty file that is there from a clean stop to the next start. Neither change to it needs a sync: it guards
/// against what is in the page cache, and a power cut ends that too.
const STOPPED: &str = "stopped";
const COPY: &str = "copy.tmp";

pub fn note_clean_stop(disk: &dyn Disk) {
    _ = disk.create(Folder::Top, STOPPED);
}

pub fn prepare(disk: &dyn Disk, sizes: &Sizes) -> io::Result<()> {
    // Opening sled writes to it.
    Reserve::new(sizes).make_room_to_start(disk, sizes.manifest_headroom)?;
    match disk.remove(Folder::Top, STOPPED) {
        Err(error) if error.kind() == ErrorKind::NotFound => rewrite_manifest(disk, sizes),
        removed => removed,
    }
}

/// The last process may have seen a sync of the manifest fail. Linux then marks the pages clean without storing them:
/// they can be read until the next boot, and no later sync writes them. So the manifest is written afresh.
fn rewrite_manifest(disk: &dyn Disk, sizes: &Sizes) -> io::Result<()> {
    let mut names = disk.list(Folder::Manifest)?;
    names.retain(|name| name != COPY);
    for name in &names {
        let old = match disk.open(Folder::Manifest, name) {
            // sled's folder for blobs, of which the manifest has none.
            Err(error) if error.kind() == ErrorKind::IsADirectory => continue,
            old => old?,
        };
        let size = old.size()?;
        if disk.space()?.free >= size.saturating_add(sizes.manifest_headroom) {
            let new = disk.create(Folder::Manifest, COPY)?;
            new.truncate(size)?;
            copy_and_sync(&*old, &*new)?;
            disk.rename(Folder::Manifest, COPY, name)?;
        } else {
            // Writing the pages over themselves makes them dirty again, and needs no room.
            copy_and_sync(&*old, &*old)?;
        }
    }
    if names.is_empty() { Ok(()) } else { disk.sync_folder(Folder::Manifest) }
}

/// By reading and writing, since a copy within the kernel may only share the blocks that are on disk.
fn copy_and_sync(from: &dyn File, to: &dyn File) -> io::Result<()> {
    from.written_ranges()?.into_iter().try_for_each(|range| from.copy_to(to, range))?;
    to.sync()
}
