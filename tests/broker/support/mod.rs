//! A broker to start and stop, and two ways to talk to it: lapin, and a blocking client that can
//! send anything and shows every reply in order.

mod broker;
mod client;
mod cluster;
mod delivery;
mod detached;
mod http;
mod network;
mod operator;
mod pki;
mod programs;
mod request;
mod table;
mod wall_clock;

use std::time::{Duration, Instant};

pub use broker::Broker;
pub use client::{Client, Tune};
pub use cluster::{Cluster, Port};
pub use delivery::{Delivery, summary};
pub use detached::Detached;
pub use http::{Http, Reply};
pub use network::Network;
pub use operator::assert_refused;
pub use pki::{Pki, Recipe};
pub use programs::{Ended, confined, freeze, leveret, leveretctl};
pub use request::{Flag::*, *};
pub use serde_json::{Value, json};
pub use table::{table, to_json};
pub use wall_clock::WallClock;

/// How long anything may take before its test fails. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Asks `observe` until it gives `expected`.
#[track_caller]
pub fn eventually<T: PartialEq + std::fmt::Debug>(expected: T, mut observe: impl FnMut() -> T) {
    let start = Instant::now();
    loop {
        let seen = observe();
        if seen == expected {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "still {seen:?}, not {expected:?}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Queue arguments that send dead letters straight to the queue `target`, beside `others`.
pub fn dead_letters_to(target: &str, mut others: Value) -> Value {
    others["x-dead-letter-exchange"] = json!("");
    others["x-dead-letter-routing-key"] = json!(target);
    others
}
