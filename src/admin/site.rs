//! Which routes a listener serves.

use super::http::{self, Routes, Who};
use super::{
    attention, backup, bindings, channels, connections, consumers, definitions, events, exchanges, features,
    federation, health, limits, logins, map, messages, metrics, migrate, node, nodes, overview, pages, parameters,
    permissions, plugins, policies, queues, samples, sessions, shovels, streams, trace, users, vhosts,
};

/// What a listener serves.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    /// The API and the console.
    Management,
    Metrics,
}

impl Site {
    pub(super) fn routes(self) -> Routes {
        match self {
            Self::Management => management_routes(),
            Self::Metrics => metrics::routes(),
        }
    }
}

fn management_routes() -> Routes {
    Routes::new()
        .merge(pages::routes())
        .merge(http::login_routes())
        .merge(http::openid_routes())
        .merge(node::routes())
        .merge(overview::routes())
        .merge(features::routes())
        .merge(nodes::routes())
        .merge(health::routes())
        .merge(plugins::routes())
        .merge(vhosts::routes())
        .merge(users::routes())
        .merge(logins::routes())
        .merge(limits::routes())
        .merge(permissions::routes())
        .merge(policies::routes())
        .merge(parameters::routes())
        .merge(shovels::routes())
        .merge(federation::routes())
        .merge(exchanges::routes())
        .merge(queues::routes())
        .merge(bindings::routes())
        .merge(messages::routes())
        .merge(connections::routes())
        .merge(channels::routes())
        .merge(sessions::routes())
        .merge(streams::routes())
        .merge(consumers::routes())
        .merge(definitions::routes())
        .merge(backup::routes())
        .merge(migrate::routes())
        .merge(attention::routes())
        .merge(events::routes())
        .merge(samples::routes())
        .merge(map::routes())
        .merge(trace::routes())
        .with_index("/api/routes", Who::Management)
}
