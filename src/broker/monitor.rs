//! The node's watermarks, and the alarms that they have raised.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::message::Millis;
use crate::resources::{Alarms, Trend, Watermark};

pub(super) struct Watermarks {
    pub memory: Watermark,
    pub disk: Watermark,
}

/// What is known of the messages that are kept for a rewind, while the disk is short.
#[derive(Default)]
pub(super) struct Reclaim {
    pub looked_at: Millis,
    /// In bytes, as are those that have been let go lately.
    pub kept: u64,
    pub released: Vec<(Millis, u64)>,
    /// Whether publishers wait for that.
    pub is_pausing: bool,
}

#[derive(Default)]
pub(super) struct Monitor {
    /// Held for the whole of a sample, so that an older one never overrules a newer.
    pub watermarks: Mutex<Watermarks>,
    pub reclaim: Mutex<Reclaim>,
    pub disk_trend: Mutex<Trend>,
    pub own: watch::Sender<Alarms>,
    /// Those of the other nodes. Held to set the two flags, which say what is short on any node.
    pub others: Mutex<Alarms>,
    pub memory_alarm: AtomicBool,
    pub disk_alarm: AtomicBool,
    pub pauses: AtomicUsize,
    pub changed: Notify,
    /// Whether another sample has been asked for.
    pub wanted: AtomicBool,
    pub sample_due: Arc<Notify>,
}

impl Default for Watermarks {
    fn default() -> Self {
        Self { memory: Watermark::DEFAULT_MEMORY, disk: Watermark::DEFAULT_DISK }
    }
}

impl Monitor {
    pub fn set_flags(&self, change: impl FnOnce(&mut Alarms)) {
        let mut others = self.others.lock();
        change(&mut others);
        let all = self.own.borrow().or(*others);
        self.memory_alarm.store(all.memory, Relaxed);
        self.disk_alarm.store(all.disk, Relaxed);
        self.changed.notify_waiters();
    }
}
