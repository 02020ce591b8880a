//! Keeps systemd informed, if it has started the node as a `Type=notify` service.

use std::io;

use sd_notify::{NotifyState, notify};

pub fn ready() {
    report(notify(&[NotifyState::Ready]));
}

/// [`ready`] ends it.
pub fn reloading() {
    report(NotifyState::monotonic_usec_now().and_then(|now| notify(&[NotifyState::Reloading, now])));
}

pub fn stopping() {
    report(notify(&[NotifyState::Stopping]));
}

fn report(sent: io::Result<()>) {
    if let Err(error) = sent {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
