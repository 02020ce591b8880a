//! A file that holds disk space back, so that consumers can still drain a node whose disk has filled.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::disk::{Disk, Folder};

const NAME: &str = "reserve";
/// Enough for the pages in RAM, a log file and a checkpoint. A small disk gives an eighth of itself.
const SIZE: u64 = 64 << 20;

#[derive(Default)]
pub struct Reserve {
    spent: AtomicBool,
}

impl Reserve {
    /// While this holds, publishers are paused.
    pub fn is_spent(&self) -> bool {
        self.spent.load(Relaxed)
    }

    /// Gives the space up if `error` says that the disk is full. Returns whether that is worth another try.
    pub fn release_if_full(&self, disk: &dyn Disk, error: &io::Error) -> bool {
        if !matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
            return false;
        }
        if !self.spent.swap(true, Relaxed) {
            tracing::error!(%error, "the disk is full; publishers are paused until there is room");
        }
        disk.remove(Folder::Top, NAME).is_ok()
    }

    /// Takes the space. Once it has been spent, that waits until as much again is free.
    pub fn restore(&self, disk: &dyn Disk) -> io::Result<()> {
        let space = disk.space()?;
        let size = SIZE.min(space.total / 8).max(1);
        if self.is_spent() && space.free < 2 * size {
            return Ok(());
        }
        let file = disk.open(Folder::Top, NAME).or_else(|_| disk.create(Folder::Top, NAME));
        match file.and_then(|file| file.allocate(size)) {
            Ok(()) if self.spent.swap(false, Relaxed) => tracing::info!("the disk has room again"),
            Ok(()) => {}
            Err(error) => {
                self.release_if_full(disk, &error);
                return if self.is_spent() { Ok(()) } else { Err(error) };
            }
        }
        Ok(())
    }
}
