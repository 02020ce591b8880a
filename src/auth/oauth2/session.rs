//! The tokens of a browser that has logged in, which are refreshed as its requests need them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;
use url::Url;

use super::openid::{OpenIdClient, Tokens};
use crate::auth::backend::Refusal::{self, Denied, Unavailable};

/// How long before its expiry an access token is refreshed, unless that is over half of its life.
const MARGIN: Duration = Duration::from_secs(30);
/// After a refresh that the provider has not answered.
const RETRY_DELAY: Duration = Duration::from_secs(5);

pub struct OpenIdSession {
    client: Arc<OpenIdClient>,
    console: String,
    /// Held during a refresh, since a provider may take each refresh token only once.
    state: Mutex<State>,
}

struct State {
    tokens: Tokens,
    /// `None` if the access token does not expire.
    times: Option<Times>,
    failure: Refusal,
}

#[derive(Clone, Copy)]
struct Times {
    refresh: SystemTime,
    expiry: SystemTime,
}

impl State {
    fn new(tokens: Tokens) -> Self {
        let times = tokens.expires().map(|expiry| {
            let life = expiry.duration_since(SystemTime::now()).unwrap_or_default();
            Times { refresh: expiry - MARGIN.min(life / 2), expiry }
        });
        Self { tokens, times, failure: Denied("the token has expired".into()) }
    }
}

impl OpenIdSession {
    pub fn new(client: Arc<OpenIdClient>, console: String, tokens: Tokens) -> Self {
        Self { client, console, state: Mutex::new(State::new(tokens)) }
    }

    /// One that has not expired. It is still to be checked.
    pub async fn access_token(self: Arc<Self>) -> Result<String, Refusal> {
        // A browser often gives up on a request, and the new refresh token must not be lost with it.
        let task = tokio::spawn(async move {
            let mut state = self.state.lock().await;
            self.refresh_if_due(&mut state).await;
            let is_valid = state.times.is_none_or(|times| SystemTime::now() < times.expiry);
            if is_valid { Ok(state.tokens.access_token.clone()) } else { Err(state.failure.clone()) }
        });
        task.await.unwrap_or_else(|error| Err(Unavailable(error.to_string())))
    }

    async fn refresh_if_due(&self, state: &mut State) {
        let due = state.times.filter(|times| times.refresh <= SystemTime::now());
        let (Some(times), Some(refresh_token)) = (due, &state.tokens.refresh_token) else { return };
        match self.client.refresh(&self.console, refresh_token).await {
            Ok(tokens) => *state = State::new(tokens),
            Err(failure) => {
                tracing::info!(reason = %failure, "cannot refresh a console's token");
                match failure {
                    Denied(_) => state.tokens.refresh_token = None,
                    Unavailable(_) => state.times = Some(Times { refresh: SystemTime::now() + RETRY_DELAY, ..times }),
                }
                state.failure = failure;
            }
        }
    }

    /// Tells where the browser goes to end its session at the provider too.
    pub async fn end(&self) -> Option<Url> {
        let refresh_token = self.state.lock().await.tokens.refresh_token.take();
        self.client.log_out(&self.console, refresh_token.as_deref()).await
    }
}
