//! The query of a restore.

use std::collections::BTreeSet;

use crate::admin::Error;

#[derive(Default)]
pub struct Options {
    pub dry_run: bool,
    pub skip_used: bool,
    /// Whether a node in use is given the backup's users, permissions, limits and shovels.
    pub with_access: bool,
    /// `None` for the whole backup.
    pub only: Option<NamedQueues>,
}

pub struct NamedQueues {
    pub vhost: String,
    pub names: BTreeSet<String>,
}

impl NamedQueues {
    pub fn has(&self, vhost: &str, name: &str) -> bool {
        vhost == self.vhost && self.names.contains(name)
    }
}

impl Options {
    /// From pairs, since `queue` may be repeated. A misspelt `dry_run` or `queue` must not restore.
    pub fn parse(query: Vec<(String, String)>) -> Result<Self, Error> {
        let (mut options, mut vhost, mut names) = (Self::default(), None, BTreeSet::new());
        for (name, value) in query {
            let flag = || value.parse().map_err(|_| Error::bad_request(format_args!("{name}: expected true or false")));
            match name.as_str() {
                "dry_run" => options.dry_run = flag()?,
                "skip_used" => options.skip_used = flag()?,
                "with_access" => options.with_access = flag()?,
                "queue" => _ = names.insert(value),
                "vhost" if vhost.is_none() => vhost = Some(value),
                "vhost" => return Err(Error::bad_request("vhost is given twice")),
                _ => return Err(Error::bad_request(format_args!("a restore has no parameter '{name}'"))),
            }
        }
        if names.is_empty() && vhost.is_some() {
            return Err(Error::bad_request("vhost is that of the named queues, and no queue is named"));
        } else if !names.is_empty() && options.with_access {
            return Err(Error::bad_request("named queues are restored alone, and so without access"));
        }
        options.only = (!names.is_empty()).then(|| NamedQueues { vhost: vhost.unwrap_or("/".into()), names });
        Ok(options)
    }
}
