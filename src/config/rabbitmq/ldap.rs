//! `auth_ldap.*`. What is left untaken here falls to the table of keys.

use super::entry::{Entries, Entry};
use super::output::Output;
use super::tls::min_version;
use crate::config::{Error, Note};

const ALLOW: &str = "{constant, true}";

pub fn translate(entries: &Entries, out: &mut Output) -> Result<(), Error> {
    if !entries.left().any(|entry| entry.is_within("auth_ldap")) {
        return Ok(());
    }
    let mut section = Section { entries, out };
    section.servers()?;
    section.pool()?;
    section.users()?;
    section.queries()
}

struct Section<'a> {
    entries: &'a Entries,
    out: &'a mut Output,
}

impl<'a> Section<'a> {
    fn take(&self, name: &str) -> Option<&'a Entry> {
        self.entries.take(&format!("auth_ldap.{name}"))
    }

    /// The same, where `none` says that it is not set.
    fn take_some(&self, name: &str) -> Option<&'a Entry> {
        self.take(name).filter(|entry| entry.value != "none")
    }

    fn flag(&self, name: &str) -> Result<bool, Error> {
        self.take(name).map_or(Ok(false), Entry::flag)
    }

    fn set(&mut self, from: &Entry, key: &str, value: impl Into<toml::Value>) -> Result<(), Error> {
        self.out.set(from, &format!("auth.ldap.{key}"), value)
    }

    fn copy(&mut self, from: Option<&Entry>, key: &str) -> Result<(), Error> {
        from.map_or(Ok(()), |entry| self.set(entry, key, entry.value.as_str()))
    }

    fn servers(&mut self) -> Result<(), Error> {
        let (is_secure, starttls) = (self.flag("use_ssl")?, self.flag("use_starttls")?);
        if let Some(both) = self.take("use_starttls").filter(|_| is_secure && starttls) {
            return Err(both.error("it cannot go with auth_ldap.use_ssl"));
        }
        // RabbitMQ has this default with TLS too.
        let port: u16 = self.take("port").map_or(Ok(389), |port| port.parse("a port"))?;
        let scheme = if is_secure { "ldaps" } else { "ldap" };
        let mut urls = Vec::new();
        for host in self.entries.take_within("auth_ldap.servers").into_iter().filter(|host| host.value != "none") {
            urls.push(match host.value.parse::<std::net::Ipv6Addr>() {
                Ok(address) => format!("{scheme}://[{address}]:{port}"),
                Err(_) => format!("{scheme}://{}:{port}", host.value),
            });
            self.set(host, "servers", urls.clone()).map_err(|_| host.error("expected a host's name or address"))?;
        }
        if starttls {
            self.out.put("auth.ldap.starttls", true);
        }
        if is_secure || starttls { self.tls() } else { Ok(()) }
    }

    fn tls(&mut self) -> Result<(), Error> {
        let certificate = self.take("ssl_options.certfile");
        let key = self.take("ssl_options.keyfile").or(certificate);
        for (entry, name) in [(self.take("ssl_options.cacertfile"), "ca"), (certificate, "certificate"), (key, "key")] {
            entry.map_or(Ok(()), |entry| self.set(entry, name, entry.path()))?;
        }
        self.copy(self.take("ssl_options.password").filter(|password| !password.value.is_empty()), "key_password")?;
        if let Some(version) = min_version(self.entries, "auth_ldap.ssl_options")? {
            self.out.put("auth.ldap.min_version", version);
        }
        match self.take_some("ssl_options.sni") {
            Some(name) if name.value == "disable" => self.set(name, "verify", "authority")?,
            name => self.copy(name, "server_name")?,
        }
        if let Some(verify) = self.take("ssl_options.verify")
            && verify.choice(&[("verify_peer", false), ("verify_none", true)])?
        {
            self.set(verify, "verify", "none")?;
            let risk = "any server may pose as the directory; put its certificate in cacertfile instead";
            self.out.notes.push(Note::warning(format!("{}: with {} = verify_none, {risk}", verify.origin, verify.key)));
        }
        Ok(())
    }

    fn pool(&mut self) -> Result<(), Error> {
        match self.take("timeout") {
            Some(endless) if endless.is("infinity") => self.out.note_missing(endless),
            Some(timeout) => self.set(timeout, "timeout", format!("{}ms", timeout.number()?))?,
            None => {}
        }
        if let Some(idle) = self.take("idle_timeout") {
            let value = if idle.is("infinity") { "off".into() } else { format!("{}ms", idle.number()?) };
            self.set(idle, "idle_timeout", value)?;
        }
        self.copy(self.take("connection_pool_size"), "max_connections")
    }

    fn users(&mut self) -> Result<(), Error> {
        self.copy(self.take("user_dn_pattern"), "user_dn_pattern")?;
        self.copy(self.take_some("user_bind_pattern"), "user_bind_pattern")?;
        let base = self.take_some("dn_lookup_base");
        self.copy(self.take_some("group_lookup_base").or(base), "group_base")?;
        let allows_anonymous = self.flag("anon_auth")?;
        if let Some(attribute) = self.take_some("dn_lookup_attribute") {
            self.copy(Some(attribute), "lookup_attribute")?;
            self.copy(Some(base.ok_or_else(|| attribute.error("it needs auth_ldap.dn_lookup_base"))?), "lookup_base")?;
            self.bind("dn_lookup_bind", "lookup", allows_anonymous)?;
        }
        self.bind("other_bind", "query", allows_anonymous)
    }

    /// `as_user`, `anon`, or a name and a password.
    fn bind(&mut self, name: &str, purpose: &str, allows_anonymous: bool) -> Result<(), Error> {
        let [word, user, password] = ["", ".user_dn", ".password"].map(|part| self.take(&format!("{name}{part}")));
        let account = match (word, user, password) {
            (Some(word), ..) => {
                user.into_iter().chain(password).for_each(|overruled| self.out.note_meaningless(overruled));
                word.choice(&[("as_user", "as_user"), ("anon", "anon")])?
            }
            (None, Some(_), Some(empty)) if empty.value.is_empty() => match allows_anonymous {
                true => "anon",
                false => return Err(empty.error("a bind without a password is anonymous, and needs anon_auth")),
            },
            (None, Some(user), Some(_)) => {
                self.copy(password, &format!("{purpose}_password"))?;
                user.value.as_str()
            }
            (None, Some(half), None) | (None, None, Some(half)) => {
                return Err(half.error(format_args!("auth_ldap.{name} needs both user_dn and password")));
            }
            (None, None, None) => "as_user",
        };
        self.out.put(&format!("auth.ldap.{purpose}_bind"), account);
        Ok(())
    }

    /// Unlike leveret, RabbitMQ allows whatever has no query.
    fn queries(&mut self) -> Result<(), Error> {
        for kind in ["vhost", "resource", "topic"] {
            self.out.put(&format!("auth.ldap.{kind}_query"), ALLOW);
            self.copy(self.take(&format!("queries.{kind}_access")), &format!("{kind}_query"))?;
        }
        self.copy(self.take("queries.tags"), "tag_queries")
    }
}
