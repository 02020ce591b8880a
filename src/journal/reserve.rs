//! Disk space that is held back, so that a node whose disk has filled can still start, delete and be drained.
//!
//! A file holds some. Three quarters of it are given up when the disk fills. The last quarter is given up only as the
//! log, the manifest or a start needs it, since whatever else has filled the disk would take that too. Apart from the
//! file, pages and new log files always leave a floor free, for acks and for sled, which cannot carry on after a
//! failed write.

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

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Cuts the file to the size that `keep` gives for its present one. Where that fails, the caller's next write will.
fn shrink(disk: &dyn Disk, keep: impl FnOnce(u64) -> u64) {
    _ = disk.open(Folder::Top, NAME).and_then(|file| {
        let held = file.size()?;
        file.truncate(keep(held).min(held))
    });
}

impl Reserve {
    pub fn new(sizes: &Sizes) -> Self {
        Self { size: sizes.reserve, floor: 3 * sizes.manifest_headroom, spent: AtomicBool::new(false) }
    }

    fn last_quarter(&self) -> u64 {
        self.size / 4
    }

    /// While this holds, publishers are paused.
    pub fn is_spent(&self) -> bool {
        self.spent.load(Relaxed)
    }

    /// Fails as a full disk does, if taking `bytes` would cut into the floor.
    pub fn admit(&self, disk: &dyn Disk, bytes: u64) -> io::Result<()> {
        if disk.space()?.free < bytes + self.floor { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    /// Whether the log could take `bytes`, if need be with the part of the file that a full disk gets.
    pub fn could_log(&self, disk: &dyn Disk, bytes: u64) -> bool {
        let held = if self.is_spent() { 0 } else { self.size - self.last_quarter() };
        // A disk that cannot say is left to fail the write.
        bytes <= held / 2 || !self.admit(disk, bytes.saturating_sub(held)).is_err_and(|error| is_full(&error))
    }

    /// Gives up three quarters of the file if `error` says that the disk is full, and returns whether it does.
    pub fn release_if_full(&self, disk: &dyn Disk, error: &io::Error) -> bool {
        if is_full(error) {
            if !self.spent.swap(true, Relaxed) {
                tracing::error!(%error, "the disk is full; publishers are paused until there is room");
            }
            shrink(disk, |_| self.last_quarter());
        }
        is_full(error)
    }

    /// Has `bytes` free if that takes no more than half of what the file holds, and returns whether they are.
    pub fn make_room(&self, disk: &dyn Disk, bytes: u64) -> io::Result<bool> {
        let lacking = bytes.saturating_sub(disk.space()?.free);
        if lacking == 0 {
            return Ok(true);
        }
        self.release_if_full(disk, &ErrorKind::StorageFull.into());
        let lacking = bytes.saturating_sub(disk.space()?.free);
        shrink(disk, |held| if lacking <= held / 2 { held - lacking } else { held });
        Ok(disk.space()?.free >= bytes)
    }

    /// A start usually needs far less than the `bytes` that it asks for, so it makes do with half of the file.
    pub fn make_room_to_start(&self, disk: &dyn Disk, bytes: u64) -> io::Result<()> {
        let lacking = bytes.saturating_sub(disk.space()?.free);
        if lacking > 0 {
            shrink(disk, |held| held - lacking.min(held / 2));
        }
        Ok(())
    }

    /// Takes the space. Once it has been spent, all but the last quarter waits until as much again is free.
    pub fn restore(&self, disk: &dyn Disk) -> io::Result<()> {
        let whole = !self.is_spent() || self.admit(disk, 2 * self.size - self.last_quarter()).is_ok();
        let size = if whole { self.size } else { self.last_quarter() };
        let file = disk.open(Folder::Top, NAME).or_else(|_| disk.create(Folder::Top, NAME));
        let taken = file.and_then(|file| {
            self.admit(disk, size.saturating_sub(file.size()?))?;
            file.occupy(size)
        });
        match taken {
            Ok(()) if whole && self.spent.swap(false, Relaxed) => tracing::info!("the disk has room again"),
            Err(error) if !self.release_if_full(disk, &error) => return Err(error),
            _ => {}
        }
        Ok(())
    }
}
