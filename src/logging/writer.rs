//! Hands lines to a thread that writes them, so that a slow disk or a full pipe holds up no client.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder};

/// Further lines are dropped and counted.
const MAX_WAITING_LINES: usize = 4096;
/// A log that nobody reads must not keep the process from ending.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Writer {
    queue: NonBlocking,
    counts: Arc<Counts>,
}

/// In lines.
#[derive(Default)]
struct Counts {
    offered: AtomicUsize,
    dropped: OnceLock<ErrorCounter>,
    written: Mutex<usize>,
    has_written: Condvar,
}

impl Counts {
    fn dropped(&self) -> usize {
        self.dropped.get().map_or(0, ErrorCounter::dropped_lines)
    }
}

impl Writer {
    /// The thread lasts as long as the process.
    pub fn start(outputs: Vec<Box<dyn Write + Send>>) -> Self {
        let counts = Arc::new(Counts::default());
        let sink = Sink { outputs, counts: counts.clone(), reported: 0 };
        let (queue, guard) =
            NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING_LINES).thread_name("logging").finish(sink);
        // The guard flushes only once, by ending the thread, and a panic need not be the end of the process.
        std::mem::forget(guard);
        counts.dropped.get_or_init(|| queue.error_counter());
        Self { queue, counts }
    }

    /// Returns once the lines so far have been written.
    pub fn wait(&self) {
        let Counts { offered, written, has_written, .. } = &*self.counts;
        let dropped = self.counts.dropped();
        let queued = offered.load(Relaxed).saturating_sub(dropped);
        has_written.wait_while_for(&mut written.lock(), |written| *written < queued, FLUSH_TIMEOUT);
    }
}

/// Each write is one line.
impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.counts.offered.fetch_add(1, Relaxed);
        self.queue.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The thread's side.
struct Sink {
    outputs: Vec<Box<dyn Write + Send>>,
    counts: Arc<Counts>,
    /// How many dropped lines the log has told of.
    reported: usize,
}

impl Write for Sink {
    /// There is nowhere to report a failure.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.outputs.iter_mut().for_each(|output| _ = output.write_all(line));
        *self.counts.written.lock() += 1;
        self.counts.has_written.notify_all();
        Ok(line.len())
    }

    /// Called whenever the queue has run empty.
    fn flush(&mut self) -> io::Result<()> {
        let lines = self.counts.dropped() - self.reported;
        if lines > 0 {
            self.reported += lines;
            tracing::error!(lines, "the log could not be written fast enough, and has dropped lines");
        }
        Ok(())
    }
}
