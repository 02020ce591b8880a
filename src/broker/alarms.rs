//! What holds publishers back: a disk that is behind them, or too little memory or disk space.
//!
//! The figures are sampled only while something publishes or is held back, so an idle node sleeps.
//! In a cluster the alarms of the other nodes hold publishers back too.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::json;
use tokio::sync::{Notify, watch};

use super::Broker;
use super::monitor::Watermarks;
use crate::events::{Class, Event};
use crate::host;
use crate::message::Millis;
use crate::resources::{Alarms, Decline, Resources, Watermark, resident_memory, total_memory};

const SAMPLE_EVERY: Duration = Duration::from_millis(100);

/// Why publishers have to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackPressure {
    /// The disk is behind, and will catch up by itself.
    Congestion,
    Alarm(Alarms),
}

impl Broker {
    /// Takes a sample, and raises or clears the alarms by it.
    pub fn resources(&self) -> Resources {
        self.sample(|_| {})
    }

    pub fn set_memory_watermark(&self, watermark: Watermark) -> Resources {
        self.sample(|watermarks| watermarks.memory = watermark)
    }

    pub fn set_disk_watermark(&self, watermark: Watermark) -> Resources {
        self.sample(|watermarks| watermarks.disk = watermark)
    }

    pub fn set_watermarks(&self, memory: Watermark, disk: Watermark) -> Resources {
        self.sample(|watermarks| *watermarks = Watermarks { memory, disk })
    }

    /// `None` unless the disk has been filling steadily, as far as the samples tell.
    pub fn disk_decline(&self) -> Option<Decline> {
        self.monitor.disk_trend.lock().decline()
    }

    /// This node's alone, as of the last sample.
    pub fn own_alarms(&self) -> watch::Receiver<Alarms> {
        self.monitor.own.subscribe()
    }

    /// Takes what is short on any other node that can be reached.
    pub fn set_alarms_of_others(&self, alarms: Alarms) {
        self.monitor.set_flags(|others| match (std::mem::replace(others, alarms).any(), alarms.any()) {
            (false, true) => tracing::warn!("another node is {alarms}: publishers are blocked"),
            (true, false) => tracing::info!("no other node in reach has an alarm any more"),
            _ => {}
        });
    }

    /// As of the last sample.
    #[inline]
    pub fn pressure(&self) -> Option<BackPressure> {
        let alarms =
            Alarms { memory: self.monitor.memory_alarm.load(Relaxed), disk: self.monitor.disk_alarm.load(Relaxed) };
        if alarms.any() {
            Some(BackPressure::Alarm(alarms))
        } else {
            (self.is_paused() || self.journal.congested()).then_some(BackPressure::Congestion)
        }
    }

    /// No allowance lets a publish through then.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.monitor.pauses.load(Relaxed) > 0
    }

    /// Holds publishers back as if the disk were behind, until what this returns is dropped.
    pub fn pause_publishers(self: &Arc<Self>) -> impl Send + use<> {
        struct Pause(Arc<Broker>);
        impl Drop for Pause {
            fn drop(&mut self) {
                self.0.monitor.pauses.fetch_sub(1, Relaxed);
                self.0.monitor.changed.notify_waiters();
            }
        }
        self.monitor.pauses.fetch_add(1, Relaxed);
        Pause(self.clone())
    }

    /// For what moves messages between queues by itself: one that is being restored would refuse them.
    pub(super) async fn outlast_pause(&self) {
        while self.is_paused() {
            let changed = self.monitor.changed.notified();
            if self.is_paused() {
                changed.await;
            }
        }
    }

    /// Resolves once the pressure is no longer this one.
    pub async fn outlast(&self, pressure: BackPressure) {
        loop {
            let changed = self.monitor.changed.notified();
            if self.pressure() != Some(pressure) {
                return;
            }
            tokio::select! {
                () = changed => {}
                () = self.journal.room(), if pressure == BackPressure::Congestion && !self.is_paused() => {}
            }
        }
    }

    /// Asks for a sample soon. A protocol calls this for whatever is published, or is about to be.
    #[inline]
    pub fn watch_resources(&self) {
        if !self.monitor.wanted.load(Relaxed) && !self.monitor.wanted.swap(true, Relaxed) {
            self.monitor.sample_due.notify_one();
        }
    }

    pub(super) fn start_monitor(self: &Arc<Self>) {
        self.runtime.spawn(keep_sampling(Arc::downgrade(self), self.monitor.sample_due.clone()));
    }

    fn sample(&self, change: impl FnOnce(&mut Watermarks)) -> Resources {
        let mut watermarks = self.monitor.watermarks.lock();
        change(&mut watermarks);
        let (memory_used, memory_total) = match host::simulated_time() {
            None => (resident_memory(), total_memory(Path::new("/"))),
            Some(_) => (None, None),
        };
        let working_space = self.journal.working_space();
        let (memory_limit, disk_free_limit) =
            (watermarks.memory.bytes(memory_total, working_space), watermarks.disk.bytes(memory_total, working_space));
        let disk_free = self.journal.free_space().ok();
        let exceeds = |one: Option<u64>, other| one.zip(other).is_some_and(|(one, other)| one > other);
        let memory = exceeds(memory_used, memory_limit);
        disk_free.inspect(|&free| self.monitor.disk_trend.lock().add(Millis::now(), free));
        let is_short = |(free, limit)| self.is_short_of_disk(if self.journal.is_full() { 0 } else { free }, limit);
        let disk = disk_free.zip(disk_free_limit).is_some_and(is_short) || self.journal.is_full();

        let (before, alarms) = (*self.monitor.own.borrow(), Alarms { memory, disk });
        self.monitor.own.send_if_modified(|own| std::mem::replace(own, alarms) != alarms);
        self.monitor.set_flags(|_| {});
        match (before.memory, memory) {
            (false, true) => tracing::warn!(memory_used, memory_limit, "memory alarm: publishers are blocked"),
            (true, false) => tracing::info!(memory_used, memory_limit, "the memory alarm has cleared"),
            _ => {}
        }
        match (before.disk, disk) {
            (false, true) => tracing::warn!(disk_free, disk_free_limit, "disk alarm: publishers are blocked"),
            (true, false) => tracing::info!(disk_free, disk_free_limit, "the disk alarm has cleared"),
            _ => {}
        }
        let changes = [
            ("memory", before.memory, memory, json!({"memory_used": memory_used, "memory_limit": memory_limit})),
            ("disk", before.disk, disk, json!({"disk_free": disk_free, "disk_free_limit": disk_free_limit})),
        ];
        for (source, _, is_on, figures) in changes.into_iter().filter(|(_, was_on, is_on, _)| was_on != is_on) {
            let event = Event::new(if is_on { "alarm.set" } else { "alarm.cleared" }).named(source);
            self.events.record(Class::Node, event.with(json!({"source": source})).with(figures));
        }
        // Congestion counts, since it may turn out to be a full disk.
        if alarms.any() || self.journal.congested() {
            self.watch_resources();
        }
        Resources {
            memory_used,
            memory_total,
            memory_watermark: watermarks.memory,
            memory_limit,
            disk_free,
            disk_watermark: watermarks.disk,
            disk_free_limit,
            alarms,
        }
    }
}

async fn keep_sampling(broker: Weak<Broker>, due: Arc<Notify>) {
    loop {
        due.notified().await;
        let Some(broker) = broker.upgrade() else { return };
        broker.monitor.wanted.store(false, Relaxed);
        // A message that reaches no queue is part of the node's history too.
        broker.changed_queues.any.notify_one();
        // Asking a network file system for its free space can take long.
        _ = host::spawn_blocking(&broker.runtime.clone(), move || broker.resources()).await;
        tokio::time::sleep(SAMPLE_EVERY).await;
    }
}
