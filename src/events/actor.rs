//! Who has asked for something.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

tokio::task_local! {
    static CURRENT: Option<Arc<Actor>>;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    /// `None` for the node's operator, who needs no login.
    pub user: Option<String>,
    pub address: Option<String>,
    pub protocol: String,
    /// As the listings name it.
    pub connection: Option<String>,
    /// The name that the application gave that connection.
    pub application: Option<String>,
}

impl Actor {
    /// For whom this task works. `None` if the broker acts by itself.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Clone::clone).ok().flatten()
    }

    /// Whatever `work` changes is put down to this actor.
    pub fn scope<F: Future>(actor: Option<Arc<Self>>, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(actor, work)
    }

    /// The same for work that blocks.
    pub fn sync_scope<T>(actor: Option<Arc<Self>>, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(actor, work)
    }

    /// For work that goes on in another task.
    pub fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
        Self::scope(Self::current(), work)
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.connection.as_ref().or(self.address.as_ref()).unwrap_or(&self.protocol))?;
        self.application.iter().try_for_each(|name| write!(out, ", named '{name}'"))?;
        self.user.iter().try_for_each(|user| write!(out, ", of user '{user}'"))
    }
}
