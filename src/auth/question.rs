//! A question about rights: its refusal, its key in a cache, and a copy that outlasts a wait.

use std::net::IpAddr;

use super::backend::Question;
use super::permission::Access;
use crate::exception::{Exception, ReplyCode, Resource};

impl<'a> Question<'a> {
    #[inline]
    pub fn about(access: Access, resource: Resource<'a>) -> Self {
        Self::Resource { resource: resource.as_permissions_name_it(), access }
    }

    pub fn refused(self, user: &str) -> Exception {
        match self {
            Self::Vhost { vhost, .. } => {
                ReplyCode::NotAllowed.because(format_args!("access to vhost '{vhost}' refused for user '{user}'"))
            }
            Self::Resource { resource, access } => access.refused(resource, user),
            Self::Topic { exchange, access, key, .. } => access.refused_topic(key, exchange, user),
        }
    }

    /// Different questions have different keys.
    pub(super) fn write_key(self, out: &mut Vec<u8>) {
        out.clear();
        let mut put = |parts: &[&str]| {
            for part in parts {
                out.extend(part.as_bytes());
                // No text has this byte.
                out.push(0xFF);
            }
        };
        match self {
            Self::Vhost { vhost, address } => put(&[vhost, &address.map(|ip| ip.to_string()).unwrap_or_default()]),
            Self::Resource { resource, access } => put(&[resource.vhost, resource.kind, resource.name, access.name()]),
            Self::Topic { exchange, access, key, client_id } => {
                put(&[exchange.vhost, exchange.name, access.name(), key, client_id.unwrap_or_default()])
            }
        }
    }
}

pub enum OwnedQuestion {
    Vhost { vhost: String, address: Option<IpAddr> },
    Resource { vhost: String, kind: &'static str, name: String, access: Access },
    Topic { vhost: String, exchange: String, access: Access, key: String, client_id: Option<String> },
}

impl From<Question<'_>> for OwnedQuestion {
    fn from(question: Question<'_>) -> Self {
        match question {
            Question::Vhost { vhost, address } => Self::Vhost { vhost: vhost.into(), address },
            Question::Resource { resource: Resource { kind, name, vhost }, access } => {
                Self::Resource { vhost: vhost.into(), kind, name: name.into(), access }
            }
            Question::Topic { exchange, access, key, client_id } => Self::Topic {
                vhost: exchange.vhost.into(),
                exchange: exchange.name.into(),
                access,
                key: key.into(),
                client_id: client_id.map(Into::into),
            },
        }
    }
}

impl OwnedQuestion {
    pub fn question(&self) -> Question<'_> {
        match self {
            Self::Vhost { vhost, address } => Question::Vhost { vhost, address: *address },
            Self::Resource { vhost, kind, name, access } => {
                Question::Resource { resource: Resource { kind, name, vhost }, access: *access }
            }
            Self::Topic { vhost, exchange, access, key, client_id } => Question::Topic {
                exchange: Resource::exchange(vhost, exchange),
                access: *access,
                key,
                client_id: client_id.as_deref(),
            },
        }
    }
}
