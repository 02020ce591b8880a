//! Exchange types that users have written, as WebAssembly modules. `docs/plugins.md` has their interface.

mod interface;
mod sandbox;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::{Failed, KINDS, Named, Query, Router, Rule};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::journal::Id;
use crate::message::Table;
use interface::Candidate;
use sandbox::Sandbox;

/// Between two lines in the log about one plugin's failures.
const QUIET: Duration = Duration::from_secs(10);

/// A plugin as it is installed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginSpec {
    /// The type that exchanges are declared with.
    pub name: String,
    /// The binary or the text format, in base64.
    pub module: Arc<str>,
}

impl PluginSpec {
    pub const MAX_SIZE: usize = 4 << 20;

    /// Whether a plugin may have this name.
    pub fn may_be_named(name: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        name.starts_with("x-")
            && (3..=255).contains(&name.len())
            && name.bytes().all(is_plain)
            && !KINDS.contains(&name)
    }

    pub fn compile(&self) -> Result<Sandbox, Exception> {
        self.sandbox()
            .map_err(|why| ReplyCode::PreconditionFailed.because(format_args!("invalid plugin '{}': {why}", self.name)))
    }

    fn sandbox(&self) -> Result<Sandbox, String> {
        if KINDS.contains(&self.name.as_str()) {
            return Err("a built-in type of exchange has that name".into());
        } else if !Self::may_be_named(&self.name) {
            return Err("a name is x- and then letters, digits and \"-_.\", up to 255 bytes".into());
        }
        let module = BASE64_STANDARD.decode(&*self.module).map_err(|error| format!("it is not base64: {error}"))?;
        if module.len() > Self::MAX_SIZE {
            return Err(format!("it is larger than {} MiB", Self::MAX_SIZE >> 20));
        }
        Sandbox::new(module.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&module))
    }
}

/// What the exchanges of one installed type share.
pub struct Plugin {
    sandbox: RwLock<Arc<Sandbox>>,
    failures: AtomicU64,
    logged: Mutex<Option<Instant>>,
}

impl Plugin {
    pub fn new(sandbox: Sandbox) -> Self {
        Self { sandbox: RwLock::new(sandbox.into()), failures: 0.into(), logged: Mutex::default() }
    }

    /// The exchanges of this type route their next message with the new module.
    pub fn replace(&self, sandbox: Sandbox) {
        *self.sandbox.write() = sandbox.into();
    }

    /// How many publishes it has failed on this node since the process started.
    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    #[cold]
    fn fail(&self, exchange: &str, reason: &str) -> Failed {
        let (failures, mut logged) = (self.failures.fetch_add(1, Relaxed) + 1, self.logged.lock());
        if logged.is_none_or(|at| at.elapsed() > QUIET) {
            *logged = Some(Instant::now());
            tracing::warn!(failures, "refused a message, since the plugin of {exchange} failed: {reason}");
        }
        Failed
    }
}

pub struct PluginRouter<T> {
    plugin: Arc<Plugin>,
    /// For the log.
    exchange: String,
    /// In an order that is the same on every node. A running module shares them.
    candidates: Arc<Vec<Candidate>>,
    /// In the same order.
    targets: Vec<(Id, T)>,
}

impl<T> PluginRouter<T> {
    pub fn new(plugin: Arc<Plugin>, of: Resource<'_>) -> Self {
        Self { plugin, exchange: of.to_string(), candidates: Arc::default(), targets: Vec::new() }
    }
}

impl<T: Named> Router<T> for PluginRouter<T> {
    fn rule(&self) -> Rule {
        Rule::Plugin
    }

    fn bind(&mut self, id: Id, key: &str, arguments: &Table, target: T) {
        let candidate = Candidate::new(key, target.destination(), arguments);
        let index = self.candidates.partition_point(|other| *other < candidate);
        Arc::make_mut(&mut self.candidates).insert(index, candidate);
        self.targets.insert(index, (id, target));
    }

    fn unbind(&mut self, id: Id, _: &str) {
        if let Some(index) = self.targets.iter().position(|&(other, _)| other == id) {
            Arc::make_mut(&mut self.candidates).remove(index);
            self.targets.remove(index);
        }
    }

    fn route(&self, query: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), Failed> {
        self.rehearse(query, visit).map_err(|why| self.plugin.fail(&self.exchange, &why))
    }

    fn rehearse(&self, query: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), String> {
        let sandbox = self.plugin.sandbox.read().clone();
        let chosen = sandbox.choose(query, &self.candidates)?;
        chosen.into_iter().map(|index| &self.targets[index]).for_each(|(id, target)| visit((id, target)));
        Ok(())
    }

    /// Or a message could multiply its fuel by its `CC` keys.
    fn reads_every_key(&self) -> bool {
        false
    }

    fn follows_key(&self) -> bool {
        false
    }
}
