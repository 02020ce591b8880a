//! A back end, with bounds on its calls and a record of how they went.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::backend::{Backend, BackendKind, Refusal};

/// Shorter than the time that a node has to answer a relayed request.
const PROBE_TIMEOUT: Duration = Duration::from_millis(1500);
/// For how long a failure counts, unless a call succeeds before.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

pub(super) struct Guarded {
    pub kind: BackendKind,
    pub backend: Arc<dyn Backend>,
    timeout: Duration,
    permits: Semaphore,
    last_failure: Mutex<Option<Failure>>,
}

#[derive(Clone)]
struct Failure {
    at: Instant,
    cause: String,
    is_timeout: bool,
}

/// What is wrong with a back end.
pub struct Trouble {
    pub backend: BackendKind,
    pub cause: String,
    pub extent: Extent,
}

#[derive(Clone, Copy)]
pub enum Extent {
    Down,
    SomeServers,
    /// It answers a probe.
    LastCall,
}

impl Guarded {
    pub fn new(kind: BackendKind, backend: Arc<dyn Backend>) -> Self {
        let limits = backend.limits();
        let permits = Semaphore::new(limits.concurrency.min(Semaphore::MAX_PERMITS));
        Self { kind, backend, timeout: limits.timeout, permits, last_failure: Mutex::default() }
    }

    pub async fn call<T>(&self, work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        let in_turn = async {
            let _permit = self.permits.acquire().await;
            work.await
        };
        let outcome = timeout(self.timeout, in_turn).await;
        let is_timeout = outcome.is_err();
        let outcome = outcome.unwrap_or_else(|_| Err(Refusal::Unavailable(late(self.timeout))));
        match &outcome {
            Err(Refusal::Unavailable(cause)) => {
                self.record(Some(Failure { at: Instant::now(), cause: cause.clone(), is_timeout }))
            }
            // No server was asked, as for an empty password.
            _ if self.backend.timed_out_at().is_some() => {}
            _ => self.record(None),
        }
        outcome
    }

    fn record(&self, failure: Option<Failure>) {
        let before = std::mem::replace(&mut *self.last_failure.lock(), failure.clone());
        let backend = self.kind.name();
        match (before, failure) {
            (None, Some(Failure { cause, .. })) => tracing::warn!(backend, cause, "a login back end gives no answer"),
            (Some(_), None) => tracing::info!(backend, "a login back end answers again"),
            _ => {}
        }
    }

    fn recent_failure(&self) -> Option<Failure> {
        self.last_failure.lock().clone().filter(|failure| failure.at.elapsed() < REMEMBERED_FOR)
    }

    /// Whether a call is likely to wait in vain.
    pub fn is_silent(&self) -> bool {
        self.recent_failure().is_some_and(|failure| failure.is_timeout)
            || self.backend.timed_out_at().is_some_and(|at| at.elapsed() < REMEMBERED_FOR)
    }

    pub async fn examine(&self) -> Option<Trouble> {
        let limit = PROBE_TIMEOUT.min(self.timeout);
        let (cause, extent) = match timeout(limit, self.backend.probe()).await {
            Ok(Ok(())) => match self.backend.failing_servers() {
                Some(cause) => (cause, Extent::SomeServers),
                None => (self.recent_failure()?.cause, Extent::LastCall),
            },
            Ok(Err(cause)) => (cause, Extent::Down),
            Err(_) => (late(limit), Extent::Down),
        };
        Some(Trouble { backend: self.kind, cause, extent })
    }
}

fn late(limit: Duration) -> String {
    format!("it has taken more than {}", humantime::format_duration(limit))
}
