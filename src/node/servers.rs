//! The tasks that serve listeners, which stop all together or plugin by plugin.

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::admin::ListenerPlugin;

#[derive(Default)]
pub struct Servers(Vec<Server>);

struct Server {
    plugin: Option<ListenerPlugin>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Servers {
    /// `task` ends some time after `stop` is cancelled.
    pub fn spawn(
        &mut self,
        plugin: Option<ListenerPlugin>,
        stop: CancellationToken,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        self.0.push(Server { plugin, stop, task: tokio::spawn(task) });
    }

    pub fn has(&self, plugin: ListenerPlugin) -> bool {
        self.0.iter().any(|server| server.plugin == Some(plugin))
    }

    /// Takes out those of these plugins.
    pub fn split_off(&mut self, plugins: &[ListenerPlugin]) -> Self {
        Self(self.0.extract_if(.., |server| server.plugin.is_some_and(|plugin| plugins.contains(&plugin))).collect())
    }

    /// Returns once their clients have gone.
    pub async fn stop(self) {
        self.0.iter().for_each(|server| server.stop.cancel());
        for server in self.0 {
            _ = server.task.await;
        }
    }

    /// Returns once their ports are free. The clients have been told to go.
    pub async fn abandon(self) {
        self.0.iter().for_each(|server| server.task.abort());
        self.stop().await;
    }
}
