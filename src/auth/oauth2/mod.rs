//! Logins with an OAuth 2 access token that is a JWT, and the console's way of getting one.

mod backend;
mod claims;
mod download;
mod key;
mod key_store;
mod openid;
mod scopes;
mod session;
mod settings;
mod token;
mod wildcard;

pub use backend::Oauth2;
pub use openid::{Attempt, CALLBACK_PATH, Callback, OpenIdClient};
pub use session::OpenIdSession;
pub use settings::{Address, Console, DISCOVERY_PATH, ResourceServer};
pub use token::is_token;
