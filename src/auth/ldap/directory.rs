//! The servers as one directory: a pool of connections, and the choice of another server when one fails.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::connection::{Connection, Identity, Reply, Search, Server, Transport, code};
use crate::auth::backend::Refusal;

/// For so long after a failure, a server is tried only after the others.
const PASSED_OVER: Duration = Duration::from_secs(30);
/// Less than `doctor` waits, so that a server which hangs is named.
const PROBE_TIMEOUT: Duration = Duration::from_millis(1200);

#[derive(Clone, Copy)]
pub struct Pooling {
    /// For one request to one server, with the connecting and the bind that it needs.
    pub timeout: Duration,
    /// `None` keeps a connection for good, and zero not at all.
    pub idle_timeout: Option<Duration>,
    /// The caller makes no more requests at once, and a connection is opened only if none is idle.
    pub max_connections: usize,
}

pub struct Directory {
    servers: Vec<Server>,
    transport: Transport,
    pooling: Pooling,
    state: Arc<Mutex<State>>,
}

struct State {
    /// The one that was used last is at the end.
    idle: Vec<Pooled>,
    /// By the server's index.
    failed_at: Vec<Option<Instant>>,
    /// Any server's answer clears it.
    timed_out_at: Option<Instant>,
    has_timer: bool,
    failed_probe: Option<String>,
}

struct Pooled {
    connection: Connection,
    server: usize,
    /// `None` is anonymous. Compared by address, so each login's password is checked by a bind of its own.
    bound: Option<Weak<Identity>>,
    used: Instant,
}

impl Pooled {
    fn is_bound_as(&self, identity: &Arc<Identity>) -> bool {
        match &self.bound {
            Some(bound) => bound.as_ptr() == Arc::as_ptr(identity),
            None => identity.name.is_empty(),
        }
    }
}

pub enum Answer {
    /// The search's reply. Without a search, that of the bind.
    Done(Reply),
    BindRefused(Reply),
}

impl Directory {
    pub fn new(servers: Vec<Server>, transport: Transport, pooling: Pooling) -> Self {
        let state = State {
            idle: Vec::new(),
            failed_at: vec![None; servers.len()],
            timed_out_at: None,
            has_timer: false,
            failed_probe: None,
        };
        Self { servers, transport, pooling, state: Arc::new(Mutex::new(state)) }
    }

    /// Time for a dead pooled connection and for each server to time out, and then for an answer.
    pub fn longest_call(&self) -> Duration {
        self.pooling.timeout * (self.servers.len() as u32 + 2)
    }

    /// Binds, and searches if it is asked to. The error names each server, and why it gave no answer.
    pub async fn request(&self, identity: &Arc<Identity>, search: Option<&Search<'_>>) -> Result<Answer, Refusal> {
        if let Some(pooled) = self.take_idle(identity) {
            let server = pooled.server;
            match self.attempt(server, Some(pooled), identity, search).await {
                Ok((answer, pooled)) => return Ok(self.keep(pooled, answer)),
                // A server may well have closed an idle connection.
                Err(error) => self.note_failure(server, &error, error.kind() == io::ErrorKind::TimedOut),
            }
        }
        let mut failures = Vec::new();
        for server in self.servers_in_order() {
            match self.attempt(server, None, identity, search).await {
                Ok((answer, pooled)) => return Ok(self.keep(pooled, answer)),
                Err(error) => {
                    self.note_failure(server, &error, true);
                    failures.push(format!("{}: {error}", self.servers[server]));
                }
            }
        }
        Err(Refusal::Unavailable(failures.join("; ")))
    }

    /// Tries each server on a new connection, as each of the `accounts`. It fails only if all of them do.
    pub async fn probe(&self, accounts: Vec<Arc<Identity>>) -> Result<(), String> {
        let accounts = &accounts;
        let probe = |server: usize| async move {
            let failure = within(PROBE_TIMEOUT, self.probe_server(server, accounts)).await.err()?;
            Some(format!("{}: {failure}", self.servers[server]))
        };
        let failures = Vec::from_iter(join_all((0..self.servers.len()).map(probe)).await.into_iter().flatten());
        let causes = failures.join("; ");
        self.state.lock().failed_probe = (!failures.is_empty()).then(|| causes.clone());
        if failures.len() < self.servers.len() { Ok(()) } else { Err(causes) }
    }

    pub fn failing_servers(&self) -> Option<String> {
        self.state.lock().failed_probe.clone()
    }

    pub fn timed_out_at(&self) -> Option<Instant> {
        self.state.lock().timed_out_at
    }

    async fn probe_server(&self, server: usize, accounts: &[Arc<Identity>]) -> io::Result<()> {
        let mut pooled = None;
        for account in accounts {
            match self.attempt(server, pooled, account, Some(&Search::of_entry(""))).await? {
                (Answer::Done(_), used) => pooled = Some(used),
                (Answer::BindRefused(reply), _) => {
                    return Err(io::Error::other(format!("the bind as '{}' fails with {reply}", account.name)));
                }
            }
        }
        Ok(())
    }

    async fn attempt(
        &self,
        server: usize,
        pooled: Option<Pooled>,
        identity: &Arc<Identity>,
        search: Option<&Search<'_>>,
    ) -> io::Result<(Answer, Pooled)> {
        let work = async {
            let mut pooled = match pooled {
                Some(pooled) => pooled,
                None => {
                    let connection = Connection::open(&self.servers[server], &self.transport).await?;
                    Pooled { connection, server, bound: None, used: Instant::now() }
                }
            };
            match exchange(&mut pooled, identity, search).await? {
                Answer::Done(reply) | Answer::BindRefused(reply)
                    if matches!(reply.code, code::BUSY | code::UNAVAILABLE) =>
                {
                    Err(io::Error::other(reply.to_string()))
                }
                answer => Ok((answer, pooled)),
            }
        };
        within(self.pooling.timeout, work).await
    }

    fn servers_in_order(&self) -> Vec<usize> {
        let (state, mut order) = (self.state.lock(), Vec::from_iter(0..self.servers.len()));
        order.sort_by_key(|&server| state.failed_at[server].filter(|at| at.elapsed() < PASSED_OVER));
        order
    }

    fn note_failure(&self, server: usize, error: &io::Error, is_down: bool) {
        let mut state = self.state.lock();
        state.idle.retain(|pooled| pooled.server != server);
        if is_down {
            state.failed_at[server] = Some(Instant::now());
        }
        if error.kind() == io::ErrorKind::TimedOut {
            state.timed_out_at = Some(Instant::now());
        }
    }

    fn take_idle(&self, identity: &Arc<Identity>) -> Option<Pooled> {
        let idle = &mut self.state.lock().idle;
        match idle.iter().rposition(|pooled| pooled.is_bound_as(identity)) {
            Some(index) => Some(idle.remove(index)),
            None => idle.pop(),
        }
    }

    fn keep(&self, pooled: Pooled, answer: Answer) -> Answer {
        let (mut state, Pooling { idle_timeout, max_connections, .. }) = (self.state.lock(), self.pooling);
        (state.failed_at[pooled.server], state.timed_out_at) = (None, None);
        if idle_timeout != Some(Duration::ZERO) && state.idle.len() < max_connections {
            state.idle.push(Pooled { used: Instant::now(), ..pooled });
            if let Some(idle_timeout) = idle_timeout.filter(|_| !state.has_timer) {
                state.has_timer = true;
                tokio::spawn(close_idle(self.state.clone(), idle_timeout));
            }
        }
        answer
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("it did not answer within {limit:?}"));
    timeout(limit, work).await.map_err(late)?
}

async fn exchange(pooled: &mut Pooled, identity: &Arc<Identity>, search: Option<&Search<'_>>) -> io::Result<Answer> {
    if let Some(search) = search.filter(|_| pooled.is_bound_as(identity)) {
        return pooled.connection.search(search).await.map(Answer::Done);
    }
    let reply = pooled.connection.bind(identity).await?;
    // After a bind that has failed, the connection is anonymous.
    pooled.bound = (reply.code == code::SUCCESS).then(|| Arc::downgrade(identity));
    match search {
        _ if reply.code != code::SUCCESS => Ok(Answer::BindRefused(reply)),
        Some(search) => pooled.connection.search(search).await.map(Answer::Done),
        None => Ok(Answer::Done(reply)),
    }
}

/// Ends with the last idle connection, so that an idle node has no timer.
async fn close_idle(state: Arc<Mutex<State>>, idle_timeout: Duration) {
    loop {
        let oldest = {
            let mut state = state.lock();
            state.idle.retain(|pooled| pooled.used.elapsed() < idle_timeout);
            state.has_timer = !state.idle.is_empty();
            state.idle.first().map(|pooled| pooled.used)
        };
        let Some(oldest) = oldest else { return };
        sleep_until(oldest + idle_timeout).await;
    }
}
