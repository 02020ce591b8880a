//! The timer for a login's expiry.

use std::pin::Pin;
use std::task::Context;
use std::time::{Duration, SystemTime};

use tokio::time::{Sleep, sleep};

/// The wall clock may be set while a timer runs, so it is read again after this.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Expiry(Option<Box<Armed>>);

struct Armed {
    expires: SystemTime,
    /// `None` once the expiry has been reported.
    timer: Option<Pin<Box<Sleep>>>,
}

fn timer_for(expires: SystemTime) -> Option<Pin<Box<Sleep>>> {
    Some(Box::pin(sleep(expires.duration_since(SystemTime::now()).ok()?.min(LONGEST_SLEEP))))
}

impl Expiry {
    /// True once for each time of expiry, when it has come.
    pub fn poll(&mut self, expires: SystemTime, context: &mut Context<'_>) -> bool {
        self.0.take_if(|armed| armed.expires != expires);
        let armed =
            self.0.get_or_insert_with(|| Armed { expires, timer: Some(Box::pin(sleep(Duration::ZERO))) }.into());
        while armed.timer.as_mut().is_some_and(|timer| timer.as_mut().poll(context).is_ready()) {
            armed.timer = timer_for(expires);
            if armed.timer.is_none() {
                return true;
            }
        }
        false
    }
}
