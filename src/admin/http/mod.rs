//! What every route stands on: its state, login, the table of who may call what, and bodies in and out.

mod api;
pub mod body;
mod browser;
mod caller;
pub mod change;
mod error;
mod login;
mod object;
mod openid;
mod others;
mod peer;
mod precondition;
pub mod progress;
mod scope;
mod session_store;
mod table;
mod view;

pub use api::{Api, State};
pub use caller::{Caller, Who};
pub use error::Error;
pub use login::{Standing, routes as login_routes};
pub use object::{Columns, Figures, Object};
pub use openid::routes as openid_routes;
pub use others::{Others, REASON};
pub use peer::{Peer, Remote};
pub use precondition::Precondition;
pub use scope::Scope;
pub use session_store::Logins;
pub use table::Routes;
pub use view::View;
