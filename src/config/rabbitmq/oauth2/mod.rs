//! `auth_oauth2.*` and `management.oauth_*`. Each resource server gets all that it inherits, its provider's keys too.
//!
//! What no resource server uses is left for the table of keys.

mod console;
mod section;
pub mod terms;

use toml::{Table, Value};

use super::entry::{Entries, Entry};
use super::output::Output;
use crate::auth::oauth2::{Address, DISCOVERY_PATH, ResourceServer};
use crate::config::{Error, Note};
use section::{Section, Written, named};

const ROOT: &str = "auth_oauth2";
const SERVERS: &str = "auth_oauth2.resource_servers";

pub fn translate(entries: &Entries, out: &mut Output) -> Result<(), Error> {
    let root = Section::new(entries, [ROOT.into()]);
    let mut sections = Vec::from_iter(
        named(entries, SERVERS).into_iter().map(|(id, prefix)| (id, Section::new(entries, [prefix, ROOT.into()]))),
    );
    sections.extend(root.take("resource_server_id").map(|id| (id.value.clone(), root.clone())));

    let mut servers = Table::new();
    for (id, section) in sections {
        let mut server = Written::<ResourceServer>::default();
        let provider = provider_of(entries, &section)?;
        claims(&section, &mut server)?;
        keys(&provider, &mut server, out)?;
        server
            .table
            .extend(console::translate(entries, &id, &provider, out)?.map(|table| ("console".into(), table.into())));
        servers.insert(id, server.table.into());
    }
    if servers.values().any(|server| server.get("console").is_some()) {
        out.put("http.password_form", entries.take_flag("management.oauth_disable_basic_auth")? == Some(false));
    } else if let Some(enabled) =
        entries.peek("management.oauth_enabled").filter(|entry| entry.flag().is_ok_and(|is| is))
    {
        let text =
            format!("{}: no resource server has a client for the console, so it asks for a password", enabled.origin);
        out.notes.push(Note::warning(text));
    }
    entries.take_flag("management.oauth_enabled")?;
    if let Some(is_disabled) = entries.take_flag("management.disable_basic_auth")? {
        out.put("http.basic_auth", !is_disabled);
    }
    if !servers.is_empty() {
        out.put("auth.oauth2", servers);
    }
    Ok(())
}

fn provider_of<'a>(entries: &'a Entries, server: &Section<'a>) -> Result<Section<'a>, Error> {
    let Some(id) = server.take("oauth_provider_id").or_else(|| server.take("default_oauth_provider")) else {
        return Ok(Section::new(entries, [ROOT.into()]));
    };
    let prefix = format!("{ROOT}.oauth_providers.{}", id.value.replace('.', r"\."));
    if entries.all().any(|entry| entry.is_within(&prefix)) {
        Ok(Section::new(entries, [prefix]))
    } else {
        Err(id.error("there is no such provider in auth_oauth2.oauth_providers"))
    }
}

fn claims(from: &Section<'_>, server: &mut Written<ResourceServer>) -> Result<(), Error> {
    server.text("scope_prefix", from.take("scope_prefix"))?;
    server.text("resource_server_type", from.take("resource_server_type"))?;
    // RabbitMQ takes a resource server's own in the order of their numbers, and the others in that of their lines.
    let mut names = from.take_within("preferred_username_claims");
    names.sort_by_key(|(path, entry)| entry.is_within(SERVERS).then(|| path.clone()));
    server.list("preferred_username_claims", names)?;
    for key in ["verify_aud", "require_exp"] {
        if let Some(entry) = from.take(key) {
            server.set(entry, key, entry.flag()?)?;
        }
    }
    if let Some(entry) = from.take("additional_scopes_key") {
        server.set(entry, "additional_scopes_keys", words(entry))?;
    }

    // `ALIAS = SCOPES`, or `N.alias = ALIAS` with `N.scope = SCOPES`.
    let (given, mut aliases) = (from.take_within("scope_aliases"), Table::new());
    for (path, entry) in &given {
        let other =
            |word: &str| given.iter().find(|(other, _)| *other == [path[0].as_str(), word]).map(|&(_, entry)| entry);
        match &Vec::from_iter(path.iter().map(String::as_str))[..] {
            [alias] => _ = aliases.insert((*alias).into(), words(entry)),
            [_, "alias" | "scope"] => {
                let (alias, scopes) =
                    other("alias").zip(other("scope")).ok_or_else(|| entry.error("it needs both .alias and .scope"))?;
                aliases.insert(alias.value.clone(), words(scopes));
            }
            _ => return Err(entry.error("there is no such key")),
        }
    }
    given.first().map_or(Ok(()), |(_, entry)| server.set(entry, "scope_aliases", aliases))
}

fn words(entry: &Entry) -> Value {
    Vec::from_iter(entry.value.split_whitespace()).into()
}

fn keys(from: &Section<'_>, server: &mut Written<ResourceServer>, out: &mut Output) -> Result<(), Error> {
    let issuer = from.take("issuer");
    server.text("issuer", issuer)?;
    server.list("accepted_issuers", from.take_within("accepted_issuers"))?;
    server.text("jwks_uri", from.take("jwks_uri").or_else(|| from.take("jwks_url")))?;
    server.text("default_key", from.take("default_key"))?;
    server.list("algorithms", from.take_within("algorithms"))?;

    if let Some(issuer) = issuer {
        let (path, params) = (from.take("discovery_endpoint_path"), from.take_within("discovery_endpoint_params"));
        if path.is_some() || !params.is_empty() {
            let address = Address::below(&issuer.value, path.map_or(DISCOVERY_PATH, |path| &path.value));
            let Address(mut url) = address.map_err(|reason| issuer.error(reason))?;
            params
                .iter()
                .for_each(|(name, entry)| _ = url.query_pairs_mut().append_pair(&name.join("."), &entry.value));
            server.set(issuer, "discovery_uri", url.as_str())?;
        }
    }

    for (path, entry) in from.take_within("signing_keys") {
        let (table, id, value) = match &path[..] {
            [id] => ("key_files", id, entry.path()),
            [id, kind] if kind == terms::INLINE => ("keys", id, entry.value.clone()),
            _ => return Err(entry.error("there is no such key")),
        };
        if let Value::Table(table) = server.table.entry(table).or_insert(Table::new().into()) {
            table.insert(id.clone(), value.into());
        }
    }

    if let Some(authorities) = from.take("https.cacertfile") {
        server.set(authorities, "ca", authorities.path())?;
    }
    if let Some(verify) = from.take("https.verify").or_else(|| from.take("https.peer_verification"))
        && verify.choice(&[("verify_peer", false), ("verify_none", true)])?
    {
        server.set(verify, "verify_certificate", false)?;
        let warning =
            Note::warning(format!("{}: whoever can answer in the provider's place can log in", verify.origin));
        if !out.notes.contains(&warning) {
            out.notes.push(warning);
        }
    }
    Ok(())
}
