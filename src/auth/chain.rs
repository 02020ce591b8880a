//! The back ends in their order. The first step that both authenticates and authorises a client admits it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use lru::LruCache;
use parking_lot::Mutex;

use super::answers::{Answers, CacheLimits};
use super::backend::{Backend, BackendKind, Credentials, Digest, Proof, Refusal};
use super::guarded::{Guarded, Trouble};
use super::principal::Principal;
use super::user::UserSpec;

const MAX_CACHED_LOGINS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub authn: BackendKind,
    pub authz: BackendKind,
    /// Whether its logins are cached too, as RabbitMQ's `cache` back end does it.
    pub cached: bool,
}

impl Step {
    pub const fn of(backend: BackendKind) -> Self {
        Self { authn: backend, authz: backend, cached: false }
    }
}

/// Where a client offers its credentials.
#[derive(Clone, Copy, PartialEq)]
pub enum Entrance {
    Messaging,
    /// The HTTP API, with a user and a password.
    Basic,
    /// The HTTP API, with a token alone.
    Bearer,
}

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub credentials: Credentials<'a>,
    pub entrance: Entrance,
    pub address: Option<IpAddr>,
    /// Whether it goes on with a login that has succeeded, as the console's requests do. The cache then serves any step.
    pub is_repeat: bool,
}

impl<'a> Attempt<'a> {
    /// One that does not come over the network.
    pub fn new(credentials: Credentials<'a>) -> Self {
        Self { credentials, entrance: Entrance::Messaging, address: None, is_repeat: false }
    }
}

/// What the back ends that were tried have said against a login.
#[derive(Default)]
pub struct Refusals(pub Vec<(BackendKind, Refusal)>);

impl Refusals {
    pub fn any_unavailable(&self) -> bool {
        self.0.iter().any(|(_, refusal)| matches!(refusal, Refusal::Unavailable(_)))
    }

    /// If not, the client may well be right.
    pub fn any_denied(&self) -> bool {
        self.0.iter().any(|(_, refusal)| matches!(refusal, Refusal::Denied(_)))
    }
}

impl fmt::Display for Refusals {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [] => out.write_str("no back end takes tokens"),
            [(BackendKind::Internal, refusal)] => write!(out, "{refusal}"),
            all => out.write_str(&Vec::from_iter(all.iter().map(|(by, why)| format!("{by}: {why}"))).join("; ")),
        }
    }
}

/// Finds one of the node's own users.
pub type LocalUsers<'a> = &'a (dyn Fn(&str) -> Option<Arc<UserSpec>> + Sync);

pub struct Chain {
    steps: Vec<Step>,
    api_steps: Vec<Step>,
    backends: BTreeMap<BackendKind, Arc<Guarded>>,
    limits: CacheLimits,
    logins: Mutex<LruCache<(Step, Digest), (Instant, Principal)>>,
}

impl Default for Chain {
    fn default() -> Self {
        let steps = vec![Step::of(BackendKind::Internal)];
        Self::new(steps.clone(), steps, [], CacheLimits::default())
    }
}

impl Chain {
    /// `backends` has each that a step names, but for the internal one.
    pub fn new(
        steps: Vec<Step>,
        api_steps: Vec<Step>,
        backends: impl IntoIterator<Item = (BackendKind, Arc<dyn Backend>)>,
        limits: CacheLimits,
    ) -> Self {
        let backends = backends.into_iter().map(|(kind, one)| (kind, Arc::new(Guarded::new(kind, one)))).collect();
        Self { steps, api_steps, backends, limits, logins: LruCache::sparse(MAX_CACHED_LOGINS).into() }
    }

    pub fn authenticates_by(&self, backend: BackendKind) -> bool {
        self.steps.iter().chain(&self.api_steps).any(|step| step.authn == backend)
    }

    /// The refusals are of the steps that came before the one which has admitted the client, if any has.
    pub async fn log_in(&self, users: LocalUsers<'_>, attempt: Attempt<'_>) -> (Option<Principal>, Refusals) {
        let Attempt { credentials, entrance, address, is_repeat } = attempt;
        let mut steps = if entrance == Entrance::Messaging { &self.steps } else { &self.api_steps }.clone();
        steps.retain(|step| entrance != Entrance::Bearer || step.authn == BackendKind::Oauth2);
        // A silent back end would only refuse after a wait, which the users of the later ones are spared.
        let is_silent = |kind| self.backends.get(&kind).is_some_and(|backend| backend.is_silent());
        steps.sort_by_cached_key(|step| is_silent(step.authn) || is_silent(step.authz));

        let mut refusals = Refusals::default();
        let mut found = steps.iter().filter(|_| is_repeat).find_map(|&step| self.cached(step, credentials));
        for step in steps {
            found = found.or_else(|| step.cached.then(|| self.cached(step, credentials))?);
            if found.is_some() {
                break;
            }
            match self.run(step, users, credentials).await {
                Ok(principal) if (step.cached || is_repeat) && !principal.is_local() => {
                    self.logins.lock().put((step, credentials.digest()), (Instant::now(), principal.clone()));
                    found = Some(principal);
                }
                Ok(principal) => found = Some(principal),
                Err(refusal) => refusals.0.push(refusal),
            }
        }
        (found.map(|principal| Principal { address, ..principal }), refusals)
    }

    /// Logs the same user in with a new secret, by the same back ends.
    pub async fn renew(&self, users: LocalUsers<'_>, old: &Principal, secret: &[u8]) -> Result<Principal, Refusal> {
        let step = Step { authn: old.authenticated_by, authz: old.authorized_by, cached: false };
        let credentials = Credentials::new(old.name(), Proof::Password(secret));
        let new = self.run(step, users, credentials).await.map_err(|(_, refusal)| refusal)?;
        if new.name != old.name {
            return Err(Refusal::Denied(format!("it is for user '{}'", new.name)));
        }
        // The back end would be asked the same again, and an operation that is waiting for an answer must find it.
        let answers = if step.authz.is_asked() && new.tags == old.tags { old.answers.clone() } else { new.answers };
        Ok(Principal { address: old.address, answers, ..new })
    }

    /// Probes all back ends at once.
    pub async fn examine(&self) -> Vec<Trouble> {
        join_all(self.backends.values().map(|backend| backend.examine())).await.into_iter().flatten().collect()
    }

    fn cached(&self, step: Step, credentials: Credentials<'_>) -> Option<Principal> {
        let key = (step, credentials.digest());
        let (since, principal) = self.logins.lock().get(&key)?.clone();
        (since.elapsed() < self.limits.ttl && principal.check_expiry().is_ok()).then_some(principal)
    }

    /// As in RabbitMQ, a user has the tags of both back ends.
    async fn run(
        &self,
        Step { authn, authz, .. }: Step,
        users: LocalUsers<'_>,
        credentials: Credentials<'_>,
    ) -> Result<Principal, (BackendKind, Refusal)> {
        let mut principal = self.consult(authn, users, credentials, false).await.map_err(|why| (authn, why))?;
        if authz != authn {
            let known = Credentials { user: &principal.name, tags: &principal.tags, ..credentials };
            let second = self.consult(authz, users, known, true).await.map_err(|why| (authz, why))?;
            let more = Vec::from_iter(second.tags.into_iter().filter(|tag| !principal.has_tag(tag)));
            principal.tags.extend(more);
            principal.expires = principal.expires.into_iter().chain(second.expires).min();
            (principal.authorized_by, principal.answers) = (authz, second.answers);
        }
        principal.check_expiry().map_err(|expired| (authn, Refusal::Denied(expired.text)))?;
        Ok(principal)
    }

    async fn consult(
        &self,
        kind: BackendKind,
        users: LocalUsers<'_>,
        credentials: Credentials<'_>,
        is_authenticated: bool,
    ) -> Result<Principal, Refusal> {
        if kind == BackendKind::Internal {
            return internal(
                users,
                credentials.user,
                if is_authenticated { Proof::Certificate } else { credentials.proof },
            );
        }
        let guarded = self.backends.get(&kind).ok_or_else(|| Refusal::Unavailable("it is not set up".into()))?;
        let call = match is_authenticated {
            true => guarded.backend.authorize(credentials),
            false => guarded.backend.authenticate(credentials),
        };
        let account = guarded.call(call).await?;
        // An empty name is the operator's.
        if account.name.is_empty() {
            return Err(Refusal::Denied("the user has no name".into()));
        }
        Ok(Principal {
            name: account.name,
            tags: account.tags,
            expires: account.expires,
            authenticated_by: kind,
            authorized_by: kind,
            address: None,
            answers: Some(Arc::new(Answers::new(account.rights, guarded.clone(), self.limits))),
        })
    }
}

fn internal(users: LocalUsers<'_>, name: &str, proof: Proof<'_>) -> Result<Principal, Refusal> {
    let user = users(name);
    // An unknown user takes as long as a known one.
    if matches!(proof, Proof::Password(password) if !user.clone().unwrap_or_default().password.admits(password)) {
        return Err(Refusal::Denied("invalid credentials".into()));
    }
    user.map(|user| Principal::local(&user)).ok_or_else(|| Refusal::Denied("no such user".into()))
}
