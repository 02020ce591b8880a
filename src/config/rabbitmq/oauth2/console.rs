//! `management.oauth_*`: the console's client for one resource server.

use toml::Table;

use super::section::{Section, Written, named};
use crate::auth::oauth2::{Address, Console, DISCOVERY_PATH};
use crate::config::Error;
use crate::config::rabbitmq::entry::{Entries, Entry};
use crate::config::rabbitmq::output::Output;

/// `None` if the console does not offer this resource server.
pub fn translate(
    entries: &Entries,
    id: &str,
    provider: &Section<'_>,
    out: &mut Output,
) -> Result<Option<Table>, Error> {
    if entries.take_flag("management.oauth_enabled")? != Some(true) {
        return Ok(None);
    }
    let prefix = named(entries, "management.oauth_resource_servers").into_iter().find(|(other, _)| other == id);
    let prefix = prefix.map(|(_, prefix)| prefix);
    let own = Section::new(entries, prefix.clone());
    let from = Section::new(entries, prefix.into_iter().chain(["management".into()]));
    if own.take("disabled").map(Entry::flag).transpose()? == Some(true) {
        return Ok(None);
    }
    if let Some(start) = from.take("oauth_initiated_logon_type")
        && start.choice(&[("sp_initiated", false), ("idp_initiated", true)])?
    {
        out.note_missing(start);
    }
    let Some(client) = from.take("oauth_client_id").filter(|client| !client.value.is_empty()) else { return Ok(None) };

    let mut console = Written::<Console>::default();
    console.text("client_id", Some(client))?;
    console.text("client_secret", from.take("oauth_client_secret").filter(|secret| !secret.value.is_empty()))?;
    console.text("label", own.take("label"))?;
    console.text("scopes", from.take("oauth_scopes"))?;
    console.map("authorization_params", from.take_within("oauth_authorization_endpoint_params"))?;
    console.map("token_params", from.take_within("oauth_token_endpoint_params"))?;
    for endpoint in ["authorization_endpoint", "token_endpoint", "end_session_endpoint"] {
        console.text(endpoint, provider.take(endpoint))?;
    }
    if let Some(metadata) = from.take("oauth_metadata_url") {
        console.text("discovery_uri", Some(metadata))?;
    } else if let Some(issuer) = from.take("oauth_provider_url") {
        let address = Address::below(&issuer.value, DISCOVERY_PATH).map_err(|reason| issuer.error(reason))?;
        console.set(issuer, "discovery_uri", address.to_string())?;
    }
    Ok(Some(console.table))
}
