//! The sizes that shape the files. The simulation shrinks them, to meet every boundary with few messages.

use rustix::process::{Resource, getrlimit};

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub page_memory: usize,
    /// A backlog keeps about this much of new pages in RAM, which leaves the budget to queues that are being read.
    pub unread: usize,
    pub log_file: u64,
    /// Damage costs a whole block of the log, so a block ends here unless an atomic unit goes on.
    pub log_block: usize,
    pub segment: u64,
    /// So much log brings on a checkpoint. At four times as much publishers pause, which bounds a restart.
    pub checkpoint: u64,
    /// Publishers pause while the log is this far behind them.
    pub unsynced: usize,
    /// The bytes of messages that the manifest holds for one queue, and for all.
    pub inline: usize,
    pub all_inline: usize,
    /// What sled may need beyond the values that it is given, in whole segments of its own.
    pub manifest_headroom: u64,
    /// Enough for the pages in RAM, a log file and a checkpoint.
    pub reserve: u64,
    /// How many segments may stay open until they are synced.
    pub descriptors: usize,
}

/// The journal's share of the limit on open files, beyond the few that it always has open.
pub fn segment_descriptors() -> usize {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8).min(16_384) as usize
}

impl Sizes {
    /// On a disk of less than 512 MiB the files shrink with it.
    pub fn new(page_memory: usize, disk: u64) -> Self {
        let file = (disk / 32).clamp(256 << 10, 16 << 20);
        Self {
            page_memory,
            unread: (page_memory / 16).max(1 << 20),
            log_file: file,
            log_block: 256 << 10,
            segment: file,
            checkpoint: 4 * file,
            unsynced: (page_memory / 4).min(2 * file as usize).max(4 << 20),
            inline: 64 << 10,
            all_inline: 2 << 20,
            manifest_headroom: 2 << 20,
            reserve: 4 * file,
            descriptors: segment_descriptors(),
        }
    }
}
