//! What a user may do in a vhost.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::exception::{Exception, ReplyCode, Resource};
use crate::pattern::{BadPattern, Budget, FirstFailure, Pattern, PatternError, Variables};

const CLIENT_ID: &str = "{client_id}";
/// What one operation may take, such as a publish with all of its routing keys.
const STEPS_FOR_AN_OPERATION: u64 = 100_000;
/// What each name or key adds to that.
const STEPS_FOR_A_NAME: u64 = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PermissionSpec {
    pub user: String,
    pub configure: String,
    pub write: String,
    pub read: String,
}

/// Which routing keys a user may publish with and bind with, on one topic exchange.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicPermissionSpec {
    pub user: String,
    pub exchange: String,
    pub write: String,
    pub read: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Configure,
    Write,
    Read,
}

impl Access {
    pub const ALL: [Self; 3] = [Self::Configure, Self::Write, Self::Read];

    pub fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }

    pub fn refused(self, to: Resource<'_>, user: &str) -> Exception {
        ReplyCode::AccessRefused.because(format_args!("{} access to {to} refused for user '{user}'", self.name()))
    }

    pub fn refused_topic(self, key: &str, of: Resource<'_>, user: &str) -> Exception {
        let access = self.name();
        ReplyCode::AccessRefused
            .because(format_args!("{access} access to topic '{key}' in {of} refused for user '{user}'"))
    }
}

/// What decides on the routing keys of a topic exchange.
pub enum Topics {
    Stored(Arc<Grant>),
    /// The user's back end.
    Backend,
}

/// The patterns for each kind of access.
pub struct Grant {
    /// `None` allows nothing.
    patterns: Option<[Pattern; 3]>,
    source: Arc<GrantSource>,
}

/// What a grant is made from. Those for the clients of one user share it.
struct GrantSource {
    vhost: String,
    user: String,
    /// Only of topic permissions, which alone have variables.
    exchange: Option<String>,
    texts: [String; 3],
    names_client: bool,
    failure: FirstFailure,
}

impl Grant {
    /// For a client without an id, `{client_id}` stands for itself.
    fn new(source: Arc<GrantSource>, client_id: &str) -> Self {
        let variables = [("{username}", &*source.user), ("{vhost}", &*source.vhost), (CLIENT_ID, client_id)];
        let variables: &Variables<'_> = if source.exchange.is_some() { &variables } else { &[] };
        let pattern = |text: &String| Pattern::with_variables(if text.is_empty() { "^$" } else { text }, variables);
        Self { patterns: Some(source.texts.each_ref().map(pattern)), source }
    }

    fn stored(vhost: &str, user: &str, exchange: Option<&str>, texts: [&str; 3]) -> Self {
        let (names_client, failure) = (texts.iter().any(|text| text.contains(CLIENT_ID)), FirstFailure::default());
        let (vhost, user, exchange, texts) =
            (vhost.into(), user.into(), exchange.map(Into::into), texts.map(Into::into));
        Self::new(Arc::new(GrantSource { vhost, user, exchange, texts, names_client, failure }), CLIENT_ID)
    }

    pub fn budget() -> Budget {
        Budget::new(STEPS_FOR_AN_OPERATION, STEPS_FOR_A_NAME)
    }

    pub fn pattern(&self, access: Access) -> &str {
        &self.source.texts[access as usize]
    }

    pub fn names_client(&self) -> bool {
        self.source.names_client
    }

    /// What a grant that names the client's id means for one client.
    pub fn for_client(&self, client_id: &str) -> Self {
        // As an id, a wildcard would let the client bind to the topics of all the others.
        if client_id.contains(['#', '*']) {
            return Self { patterns: None, source: self.source.clone() };
        }
        Self::new(self.source.clone(), client_id)
    }

    /// Whether it is plain, without the work of a regular expression, that this is allowed.
    #[inline]
    pub fn allows_at_once(&self, access: Access, name: &str) -> bool {
        self.patterns.as_ref().is_some_and(|patterns| patterns[access as usize].matches_at_once(name) == Some(true))
    }

    /// A pattern that fails allows nothing, and adds the cause to the `refusal`.
    #[inline]
    pub fn check(
        &self,
        access: Access,
        name: &str,
        budget: &mut Budget,
        refusal: impl FnOnce() -> Exception,
    ) -> Result<(), Exception> {
        match self.patterns.as_ref().map_or(Ok(false), |patterns| patterns[access as usize].matches(name, budget)) {
            Ok(true) => Ok(()),
            Ok(false) => Err(refusal()),
            Err(cause) => {
                let Exception { code, text, .. } = refusal();
                let refusal = code.because(format_args!("{text}: the permission's pattern {cause}"));
                self.note_failure(access, cause);
                Err(refusal)
            }
        }
    }

    fn uncompilable(&self) -> Option<(Access, PatternError)> {
        let mut patterns = Access::ALL.into_iter().zip(self.patterns.as_ref()?);
        patterns.find_map(|(access, pattern)| Some((access, pattern.check().err()?)))
    }

    pub fn check_patterns(&self) -> Result<(), BadPattern> {
        self.uncompilable().map_or(Ok(()), |(access, cause)| Err(self.bad_pattern(access, cause)))
    }

    /// Reports a pattern that cannot be compiled before any client meets it.
    pub fn report_bad_pattern(&self) {
        self.uncompilable().into_iter().for_each(|(access, cause)| self.note_failure(access, cause));
    }

    pub fn failure(&self) -> Option<String> {
        self.source.failure.get()
    }

    fn bad_pattern(&self, access: Access, cause: PatternError) -> BadPattern {
        BadPattern::new(&self.source.texts[access as usize], cause)
    }

    fn note_failure(&self, access: Access, cause: PatternError) {
        self.source.failure.note(|| {
            let GrantSource { vhost, user, exchange, .. } = &*self.source;
            let permissions = match exchange {
                None => format!("permissions of '{user}'"),
                Some(exchange) => format!("topic permissions of '{user}' on exchange '{exchange}'"),
            };
            let (name, pattern) = (access.name(), self.bad_pattern(access, cause));
            format!("The {permissions} in vhost '{vhost}' refuse {name} access, since {pattern}")
        });
    }
}

impl PermissionSpec {
    pub fn grant(&self, vhost: &str) -> Grant {
        Grant::stored(vhost, &self.user, None, [&self.configure, &self.write, &self.read])
    }
}

impl TopicPermissionSpec {
    pub fn grant(&self, vhost: &str) -> Grant {
        Grant::stored(vhost, &self.user, Some(&self.exchange), [".*", &self.write, &self.read])
    }
}
