//! Documents that a provider publishes, kept for a while and downloaded at a bounded rate.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::settings::Address;
use crate::endpoint::Fetcher;

/// For one request.
pub const TIMEOUT: Duration = Duration::from_secs(4);
/// Anyone can cause a download, by a token that names a new key.
const RATE: Quota = Quota::per_minute(NonZeroU32::new(12).unwrap()).allow_burst(NonZeroU32::new(4).unwrap());
/// How long a caller waits for a new copy if the old one would serve.
const GRACE: Duration = Duration::from_secs(1);
/// How long a copy serves past its age while the provider fails.
const MAX_STALE: Duration = Duration::from_secs(24 * 60 * 60);

/// What OpenID Connect's discovery tells of a provider.
#[derive(Deserialize)]
pub struct Metadata {
    pub issuer: String,
    pub jwks_uri: Option<String>,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub end_session_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    #[serde(default)]
    pub authorization_response_iss_parameter_supported: bool,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

impl Metadata {
    /// Whether a client's secret can go only in a header. Otherwise it goes in the body, as RabbitMQ's does.
    pub fn needs_basic_auth(&self) -> bool {
        let takes = |method: &str| self.token_endpoint_auth_methods_supported.iter().flatten().any(|one| one == method);
        takes("client_secret_basic") && !takes("client_secret_post")
    }
}

/// One of the addresses that discovery has found.
pub fn discovered(name: &str, address: &Option<String>) -> Result<Address, String> {
    let address = address.clone().ok_or_else(|| format!("the provider names no {name}"))?;
    address.try_into().map_err(|reason| format!("the provider's {name}: {reason}"))
}

pub async fn get_json<T: DeserializeOwned>(fetcher: &Fetcher, address: &Address) -> Result<T, String> {
    let get = async {
        let (status, body) = timeout(TIMEOUT, fetcher.get(&address.0)).await.map_err(|_| timed_out())??;
        if !status.is_success() {
            return Err(format!("it answered {status}"));
        }
        serde_json::from_slice(&body).map_err(|error| format!("it is not the JSON that was expected: {error}"))
    };
    get.await.map_err(|reason| format!("cannot get {address}: {reason}"))
}

pub fn timed_out() -> String {
    format!("it did not answer within {} s", TIMEOUT.as_secs())
}

/// Nothing runs in the background: a copy that is too old is replaced when it is next needed.
pub struct Cached<T> {
    download: Box<dyn Fn() -> BoxFuture<'static, Result<T, String>> + Send + Sync>,
    max_age: Duration,
    limiter: DefaultDirectRateLimiter,
    state: Arc<Mutex<State<T>>>,
}

struct State<T> {
    copy: Option<(Arc<T>, Instant)>,
    /// Of the last download.
    failure: Option<String>,
    /// Cancelled when the download that is under way has ended.
    running: Option<CancellationToken>,
}

impl<T> State<T> {
    fn younger_than(&self, age: Duration) -> Option<Arc<T>> {
        self.copy.as_ref().filter(|(_, since)| since.elapsed() < age).map(|(copy, _)| copy.clone())
    }
}

impl<T: Send + Sync + 'static> Cached<T> {
    pub fn new<F>(max_age: Duration, download: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, String>> + Send + 'static,
    {
        Self {
            download: Box::new(move || download().boxed()),
            max_age,
            limiter: RateLimiter::direct(RATE),
            state: Arc::new(Mutex::new(State { copy: None, failure: None, running: None })),
        }
    }

    /// Tries for a new copy unless the one at hand is fresh and `suffices`. The result still may not suffice.
    pub async fn get(&self, suffices: impl Fn(&T) -> bool) -> Result<Arc<T>, String> {
        let max_stale = self.max_age.saturating_add(MAX_STALE);
        let (running, longest_wait) = {
            let mut state = self.state.lock();
            if let Some(fresh) = state.younger_than(self.max_age).filter(|copy| suffices(copy)) {
                return Ok(fresh);
            }
            if state.running.is_none() && self.limiter.check().is_ok() {
                state.running = Some(self.start());
            }
            let longest_wait = match (state.younger_than(max_stale).is_some_and(|copy| suffices(&copy)), &state.failure)
            {
                (true, Some(_)) => Duration::ZERO,
                (true, None) => GRACE,
                (false, _) => Duration::MAX,
            };
            (state.running.clone(), longest_wait)
        };
        if let Some(running) = running {
            _ = timeout(longest_wait, running.cancelled()).await;
        }
        let state = self.state.lock();
        let copy = state.younger_than(max_stale).filter(|copy| state.failure.is_none() || suffices(copy));
        copy.ok_or_else(|| state.failure.clone().unwrap_or_else(|| "the provider has been asked too often".into()))
    }

    /// Downloads a copy now, and only tells whether that works.
    pub async fn probe(&self) -> Result<T, String> {
        (self.download)().await
    }

    /// The download has a task of its own, since the caller may give up.
    fn start(&self) -> CancellationToken {
        let (download, state, ended) = ((self.download)(), self.state.clone(), CancellationToken::new());
        let on_end = ended.clone().drop_guard();
        tokio::spawn(async move {
            let outcome = download.await;
            let mut state = state.lock();
            match outcome {
                Ok(copy) => (state.copy, state.failure) = (Some((Arc::new(copy), Instant::now())), None),
                Err(reason) if state.failure.as_ref() == Some(&reason) => {}
                Err(reason) => {
                    tracing::warn!(reason, "an OAuth 2 provider has failed");
                    state.failure = Some(reason);
                }
            }
            state.running = None;
            drop(on_end);
        });
        ended
    }
}
