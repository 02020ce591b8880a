//! What a back end implements: it says who a client is, and what that user may do.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{BoxFuture, FutureExt};
use sha2::{Digest as _, Sha256};

use super::permission::Access;
use crate::exception::Resource;

/// The back ends that a chain can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BackendKind {
    Internal,
    Oauth2,
    Ldap,
    Http,
}

impl BackendKind {
    pub const ALL: [Self; 4] = [Self::Internal, Self::Oauth2, Self::Ldap, Self::Http];

    pub fn name(self) -> &'static str {
        match self {
            Self::Internal => "internal",
            Self::Oauth2 => "oauth2",
            Self::Ldap => "ldap",
            Self::Http => "http",
        }
    }

    /// Whether a check may need the network. If not, [`Rights::decide`] always has the answer.
    pub fn is_asked(self) -> bool {
        matches!(self, Self::Ldap | Self::Http)
    }

    /// A user's name, with the back end's before it unless that is the internal one.
    pub fn qualify(self, user: &str) -> String {
        if self == Self::Internal { user.into() } else { format!("{self}:{user}") }
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// What a client offers at its login.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    /// Empty with a Bearer token.
    pub user: &'a str,
    pub proof: Proof<'a>,
    /// It is known this early only in MQTT and STOMP.
    pub vhost: Option<&'a str>,
    /// MQTT's.
    pub client_id: Option<&'a str>,
    /// For [`Backend::authorize`], those that the other back end has given.
    pub tags: &'a [String],
}

/// Stands for credentials in a cache, which so holds no password.
pub(super) type Digest = [u8; 32];

impl<'a> Credentials<'a> {
    pub fn new(user: &'a str, proof: Proof<'a>) -> Self {
        Self { user, proof, vhost: None, client_id: None, tags: &[] }
    }

    pub(super) fn digest(self) -> Digest {
        let password = if let Proof::Password(password) = self.proof { Some(password) } else { None };
        let mut digest = Sha256::new();
        for part in
            [Some(self.user), self.vhost, self.client_id].map(|text| text.map(str::as_bytes)).iter().chain([&password])
        {
            digest.update(part.map_or(usize::MAX, <[u8]>::len).to_le_bytes());
            digest.update(part.unwrap_or_default());
        }
        digest.finalize().into()
    }
}

#[derive(Clone, Copy)]
pub enum Proof<'a> {
    /// A password or a token. It may be empty, and need not be UTF-8.
    Password(&'a [u8]),
    /// TLS has verified a client certificate with the user's name. An operator's `explain_access` stands in for one.
    Certificate,
}

/// The texts are for the log and the operator, never for the client. They hold no password and no token.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// The answer is no.
    #[error("{0}")]
    Denied(String),
    /// There is no answer, since a server is down, slow or set up wrongly.
    #[error("no answer: {0}")]
    Unavailable(String),
}

/// A user, as one back end knows them.
#[derive(Clone)]
pub struct Account {
    /// It may differ from the name that the client gave, as a token's does.
    pub name: String,
    pub tags: Vec<String>,
    pub expires: Option<SystemTime>,
    pub rights: Arc<dyn Rights>,
}

/// How long a call to a back end may take with its wait for a turn, and how many run at once.
#[derive(Clone, Copy, Debug)]
pub struct CallLimits {
    pub timeout: Duration,
    pub concurrency: usize,
}

impl Default for CallLimits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(5), concurrency: 32 }
    }
}

/// A future of a back end, or of its [`Rights`], may be dropped at any point.
pub trait Backend: Send + Sync {
    fn authenticate<'a>(&'a self, credentials: Credentials<'a>) -> BoxFuture<'a, Result<Account, Refusal>>;

    /// For a user whom another back end has authenticated. `credentials` has the name which that one found.
    fn authorize<'a>(&'a self, credentials: Credentials<'a>) -> BoxFuture<'a, Result<Account, Refusal>>;

    /// Tries the back end's servers, for `doctor`. The error names the server and the cause.
    fn probe(&self) -> BoxFuture<'_, Result<(), String>>;

    /// The servers that have failed the last probe, where another has passed it.
    fn failing_servers(&self) -> Option<String> {
        None
    }

    /// For one with timeouts of its own: when a server last ran into one, unless any server has answered since.
    fn timed_out_at(&self) -> Option<Instant> {
        None
    }

    fn limits(&self) -> CallLimits {
        CallLimits::default()
    }
}

/// Whether a user may do something.
#[derive(Clone, Copy, Debug)]
pub enum Question<'a> {
    /// `address` is the client's, if it has come over the network.
    Vhost { vhost: &'a str, address: Option<IpAddr> },
    /// The default exchange is called `amq.default`.
    Resource { resource: Resource<'a>, access: Access },
    /// A routing key on a topic exchange: written by a publish, or read by a binding.
    Topic { exchange: Resource<'a>, access: Access, key: &'a str, client_id: Option<&'a str> },
}

/// What one logged-in user may do. Expiry is not its concern.
pub trait Rights: Send + Sync {
    /// The answer, or `None` if only the network has it. It is on the path of messages, so it must be quick.
    fn decide(&self, question: Question<'_>) -> Option<bool>;

    /// The answer with its reason, such as the scope or the group that allows it. It is called where
    /// [`Self::decide`] has no answer, and then cached, and for any question of `explain_access`.
    fn ask<'a>(&'a self, question: Question<'a>) -> BoxFuture<'a, Result<String, Refusal>> {
        let is_allowed = self.decide(question) == Some(true);
        let denied = || Refusal::Denied("nothing allows it".into());
        std::future::ready(is_allowed.then(|| "it is allowed".into()).ok_or_else(denied)).boxed()
    }

    /// Whether every routing key may be published to this topic exchange, which saves a check for each message.
    fn writes_any_topic(&self, _exchange: Resource<'_>) -> bool {
        false
    }

    /// Lines for `explain_access`, such as a token's scopes or a user's DN and groups.
    fn describe(&self) -> Vec<String> {
        Vec::new()
    }

    /// More lines, on what only the network knows of the user's rights in one vhost.
    fn describe_in<'a>(&'a self, _vhost: &'a str) -> BoxFuture<'a, Result<Vec<String>, Refusal>> {
        std::future::ready(Ok(Vec::new())).boxed()
    }
}
