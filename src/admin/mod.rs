//! The admin API: HTTP and JSON, with the routes and field names of RabbitMQ's management API where it has them.
//!
//! `server` serves the routes that `site` lists, and `http` is what every route stands on. Most other modules are named
//! after the paths that they serve.

mod attention;
mod backup;
mod bindings;
mod channels;
mod connections;
mod consumers;
mod definitions;
mod events;
mod exchanges;
mod features;
mod federation;
mod health;
mod http;
mod limits;
mod logins;
mod losses;
mod map;
mod messages;
mod metrics;
mod migrate;
mod node;
mod nodes;
mod overview;
mod pages;
mod parameters;
mod paths;
mod permissions;
mod phash;
mod placement;
mod plugins;
mod policies;
mod process;
mod queues;
mod samples;
mod server;
mod sessions;
mod shovels;
mod site;
mod sorted;
mod streams;
mod trace;
mod traffic;
mod users;
mod vhosts;

pub use http::Api;
pub use paths::Paths;
pub use process::{CommandError, Listener, ListenerPlugin, LoginMethods, Node, NodeCommand};
pub use server::{Settings, listen, listen_for_owner, serve_operators};
pub use site::Site;

use crate::message::json as fields;
use http::body::Body;
use http::{Caller, Error, Object, Others, Precondition, Routes, Scope, State, View, Who, body, change, progress};
