//! What a user may do in a vhost.

use serde::{Deserialize, Serialize};

use super::pattern::Pattern;
use super::{Exception, ReplyCode, Resource};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Configure,
    Write,
    Read,
}

impl Access {
    fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }

    pub(super) fn refused(self, to: Resource<'_>, user: &str) -> Exception {
        ReplyCode::AccessRefused.because(format_args!("{} access to {to} refused for user '{user}'", self.name()))
    }

    pub(super) fn refused_topic(self, key: &str, of: Resource<'_>, user: &str) -> Exception {
        let access = self.name();
        ReplyCode::AccessRefused
            .because(format_args!("{access} access to topic '{key}' in {of} refused for user '{user}'"))
    }
}

/// The patterns for each kind of access.
#[derive(Debug)]
pub(super) struct Grant([Pattern; 3]);

impl Grant {
    fn new(patterns: [&str; 3]) -> Result<Self, Exception> {
        let [configure, write, read] = patterns.map(|text| Pattern::new(if text.is_empty() { "^$" } else { text }));
        Ok(Self([configure?, write?, read?]))
    }

    #[inline]
    pub fn allows(&self, access: Access, name: &str) -> bool {
        self.0[access as usize].matches(name)
    }
}

impl PermissionSpec {
    pub(super) fn grant(&self) -> Result<Grant, Exception> {
        Grant::new([&self.configure, &self.write, &self.read])
    }
}

impl TopicPermissionSpec {
    pub(super) fn grant(&self, vhost: &str) -> Result<Grant, Exception> {
        // A name stays text, whatever it would mean in a pattern.
        let (user, vhost) = (fancy_regex::escape(&self.user), fancy_regex::escape(vhost));
        let expand = |text: &str| {
            text.replace("{username}", &user).replace("{vhost}", &vhost).replace("{client_id}", r"\{client_id\}")
        };
        Grant::new([".*", &expand(&self.write), &expand(&self.read)])
    }
}
