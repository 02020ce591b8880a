//! Installing and uninstalling exchange types.

use super::Edit;
use crate::broker::vhost::find;
use crate::exception::{Exception, ReplyCode, Resource};
use crate::routing::{Plugin, PluginSpec};

impl Edit<'_> {
    pub(super) fn install(&self, spec: &PluginSpec) -> Result<(), Exception> {
        let (sandbox, plugins) = (spec.compile()?, &self.broker.plugins);
        match find(plugins, &spec.name) {
            Some(plugin) => plugin.replace(sandbox),
            None => _ = plugins.insert(spec.name.clone(), Plugin::new(sandbox).into()),
        }
        Ok(())
    }

    /// So a plugin is always older than its exchanges, and recovery comes to it first.
    pub(super) fn check_unused(&self, plugin: &str) -> Result<(), Exception> {
        for vhost in self.broker.vhosts() {
            if let Some(exchange) = vhost.exchanges().iter().find(|exchange| exchange.spec.routes_as() == plugin) {
                let user = Resource::exchange(&vhost.name, &exchange.spec.name);
                return Err(
                    ReplyCode::PreconditionFailed.because(format_args!("plugin '{plugin}' is in use by {user}"))
                );
            }
        }
        Ok(())
    }
}
