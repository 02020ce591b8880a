//! Disk space that is held back, so that consumers can still drain a node whose disk has filled.
//!
//! A file holds some, and is deleted when the disk fills. Below that, pages and new log files always leave a floor
//! free, for acks and for sled, which cannot carry on after a failed write.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::disk::{Disk, Folder};
use super::sizes::Sizes;

const NAME: &str = "reserve";

pub struct Reserve {
    size: u64,
    floor: u64,
    spent: AtomicBool,
}

/// Opening sled writes to it, before there is anything else that could give the reserve up.
pub fn make_room_to_start(disk: &dyn Disk, sizes: &Sizes) -> io::Result<()> {
    if disk.space()?.free < sizes.catalog_headroom {
        _ = disk.remove(Folder::Top, NAME);
    }
    Ok(())
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl Reserve {
    pub fn new(sizes: &Sizes) -> Self {
        Self { size: sizes.reserve, floor: 3 * sizes.catalog_headroom, spent: AtomicBool::new(false) }
    }

    /// While this holds, publishers are paused.
    pub fn is_spent(&self) -> bool {
        self.spent.load(Relaxed)
    }

    /// Fails as a full disk does, if taking `bytes` would cut into the floor.
    pub fn admit(&self, disk: &dyn Disk, bytes: u64) -> io::Result<()> {
        if disk.space()?.free < bytes + self.floor { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    /// Gives the file up if `error` says that the disk is full, and returns whether it does.
    pub fn release_if_full(&self, disk: &dyn Disk, error: &io::Error) -> bool {
        if is_full(error) {
            if !self.spent.swap(true, Relaxed) {
                tracing::error!(%error, "the disk is full; publishers are paused until there is room");
            }
            _ = disk.remove(Folder::Top, NAME);
        }
        is_full(error)
    }

    /// Takes the space. Once it has been spent, that waits until as much again is free.
    pub fn restore(&self, disk: &dyn Disk) -> io::Result<()> {
        if self.is_spent() && self.admit(disk, 2 * self.size).is_err() {
            return Ok(());
        }
        let file = disk.open(Folder::Top, NAME).or_else(|_| disk.create(Folder::Top, NAME));
        let taken = file.and_then(|file| {
            self.admit(disk, self.size.saturating_sub(file.size()?))?;
            file.allocate(self.size)
        });
        match taken {
            Ok(()) if self.spent.swap(false, Relaxed) => tracing::info!("the disk has room again"),
            Err(error) if !self.release_if_full(disk, &error) => return Err(error),
            _ => {}
        }
        Ok(())
    }
}
