//! SIGHUP: reads the settings again, and takes up those that can change while the node runs.

use super::app::App;
use super::setup::{Setup, certificates};
use super::supervisor;
use crate::broker::Broker;
use crate::config::Config;
use crate::resources::Resources;
use crate::tls::Certificates;

/// Keys, and the starts of keys, that a reload takes up.
const RELOADABLE: [&str; 5] = ["log.level", "alarms.", "tls.", "https.", "loopback_users"];

pub fn run(setup: &Setup, app: &App) {
    supervisor::reloading();
    if let Err(error) = setup.log.reopen() {
        tracing::error!(%error, "cannot reopen the log file");
    }
    match reload(setup, app) {
        Ok(()) => tracing::info!("reloaded the settings"),
        Err(error) => tracing::error!("cannot reload, so nothing has changed: {error:#}"),
    }
    supervisor::ready();
}

fn reload(setup: &Setup, app: &App) -> anyhow::Result<()> {
    let (config, keys) = Config::load(setup.flags.clone())?;
    let certificates = certificates(&config)?;
    certificates.iter().try_for_each(Certificates::check_expiry)?;

    // TLS can be switched on or off only by a restart.
    let tls_switched = app.tls.is_some() != certificates.is_some();
    let reloadable = |key: &str| {
        RELOADABLE.iter().any(|start| key.starts_with(start))
            && !(tls_switched && (key.starts_with("tls.") || key.starts_with("https.")))
    };
    for key in setup.keys.differences(&keys).filter(|key| !reloadable(key)) {
        tracing::warn!("the change of {key} needs a restart");
    }
    setup.log.set_level(config.log.level)?;
    apply(&config, &app.broker);
    if let Some((acceptor, certificates)) = app.tls.as_ref().zip(certificates) {
        acceptor.replace(certificates);
    }
    Ok(())
}

/// Gives the broker those of its settings that can change at any time.
pub fn apply(config: &Config, broker: &Broker) -> Resources {
    broker.loopback_users.write().clone_from(&config.loopback_users);
    broker.set_watermarks(config.alarms.memory_high_watermark, config.alarms.disk_free_limit)
}
