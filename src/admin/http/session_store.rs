//! The console's sessions on this node, each known by its cookie's token.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use super::caller::{Caller, Evidence, Offered};
use crate::admin::{Api, Error};
use crate::auth::oauth2::OpenIdSession;
use crate::auth::{BackendKind, Refusal};
use crate::broker::{AppliedEvent, Broker, Key};

pub const LIFETIME: Duration = Duration::from_secs(8 * 60 * 60);
/// One more ends the user's oldest.
const MAX_PER_USER: usize = 100;

/// The browsers that have logged in, by user and oldest first.
#[derive(Default)]
pub struct Logins(Mutex<HashMap<String, VecDeque<Login>>>);

struct Login {
    token: String,
    source: Source,
    since: Instant,
    /// Why it holds no longer. It is kept so that its browser can be told.
    ended: Option<&'static str>,
}

/// What each request of a session is checked by.
#[derive(Clone)]
pub enum Source {
    /// As they were then.
    Caller(Caller),
    OpenId(Arc<OpenIdSession>),
}

impl Source {
    /// `None` if the login holds no longer.
    pub(super) async fn caller(self, api: &Api) -> Result<Option<Caller>, Error> {
        match self {
            Self::Caller(then) => then.again(&api.broker).await,
            Self::OpenId(session) => match check_token(api, &session).await? {
                // The token may have expired just before its check, which alone ends no session.
                None => check_token(api, &session).await,
                caller => Ok(caller),
            },
        }
    }
}

async fn check_token(api: &Api, session: &Arc<OpenIdSession>) -> Result<Option<Caller>, Error> {
    match session.clone().access_token().await {
        Ok(token) => Offered::bearer(&token).repeat(&api.broker, None).await,
        Err(Refusal::Denied(_)) => Ok(None),
        Err(Refusal::Unavailable(_)) => {
            Err(Error::unavailable("the session's token has expired, and the provider does not answer"))
        }
    }
}

impl Login {
    fn is(&self, token: &str) -> bool {
        bool::from(self.token.as_bytes().ct_eq(token.as_bytes())) && self.since.elapsed() < LIFETIME
    }
}

impl Logins {
    pub(super) fn add(&self, user: String, source: Source, token: String) {
        let mut all = self.0.lock();
        all.retain(|_, own| own.back().is_some_and(|newest| newest.since.elapsed() < LIFETIME));
        let own = all.entry(user).or_default();
        if own.len() == MAX_PER_USER {
            own.pop_front();
        }
        own.push_back(Login { token, source, since: Instant::now(), ended: None });
    }

    /// The error says why there is no such session.
    pub(super) fn find(&self, token: &str) -> Result<Source, &'static str> {
        let all = self.0.lock();
        let login = all.values().flatten().find(|one| one.is(token));
        let login = login.ok_or("the node has restarted, or it was logged out or too old")?;
        login.ended.map_or_else(|| Ok(login.source.clone()), Err)
    }

    /// Ends sessions for good, even if an import brings their user or the old password back.
    pub(super) fn follow(&self, broker: &Broker, event: AppliedEvent<'_>) {
        let (AppliedEvent::Set(Key::User(name)) | AppliedEvent::Removed(Key::User(name))) = event else { return };
        let (user, mut all) = (broker.user(name), self.0.lock());
        for login in all.get_mut(&BackendKind::Internal.qualify(name)).into_iter().flatten() {
            login.ended = login.ended.or(match (&user, &login.source) {
                (None, _) => Some("its user was deleted"),
                (Some(now), Source::Caller(Caller::User(_, evidence))) => {
                    matches!(&**evidence, Evidence::Local(then) if *then != now.password)
                        .then_some("its user's password was changed")
                }
                _ => None,
            });
        }
    }

    pub(super) fn end(&self, token: &str, why: &'static str) {
        self.0.lock().values_mut().flatten().filter(|login| login.is(token)).for_each(|login| login.ended = Some(why));
    }

    pub(super) fn remove(&self, token: &str) {
        self.0.lock().values_mut().for_each(|own| own.retain(|login| !login.is(token)));
    }
}
