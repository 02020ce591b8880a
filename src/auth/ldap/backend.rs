//! The login: finds the user's entry, and checks the password by a bind.

use std::sync::Arc;

use anyhow::ensure;
use futures_util::future::{BoxFuture, FutureExt};
use tokio::time::Instant;

use super::connection::{Identity, Scope, Search, Server, Transport, code};
use super::directory::{Answer, Directory, Pooling};
use super::facts::{Need, View, failed};
use super::names::Variables;
use super::rights::User;
use super::settings::{Bind, Lookup, Settings};
use crate::auth::backend::{Account, Backend, CallLimits, Credentials, Proof, Refusal};

/// Of a user's name and of a password, in bytes. A server drops the connection over a request that is too large.
const MAX_CREDENTIAL: usize = 1024;
/// How servers refuse a password, or an account that is locked or does not exist.
const WRONG_LOGIN: [usize; 7] = [
    code::INVALID_CREDENTIALS,
    code::INVALID_DN,
    code::NO_SUCH_OBJECT,
    code::INAPPROPRIATE_AUTH,
    code::INSUFFICIENT_ACCESS,
    code::CONSTRAINT_VIOLATION,
    code::UNWILLING,
];

pub struct Ldap {
    settings: Arc<Settings>,
    directory: Arc<Directory>,
    limits: CallLimits,
}

impl Ldap {
    pub fn new(
        servers: Vec<Server>,
        transport: Transport,
        pooling: Pooling,
        settings: Settings,
    ) -> anyhow::Result<Self> {
        ensure!(!servers.is_empty(), "auth.ldap.servers must be set");
        ensure!(
            settings.group_base.is_some() || !settings.policy.has_nested_groups(),
            "nested groups need auth.ldap.group_base"
        );
        let directory = Arc::new(Directory::new(servers, transport, pooling));
        let limits = CallLimits { timeout: directory.longest_call(), concurrency: pooling.max_connections };
        Ok(Self { settings: Arc::new(settings), directory, limits })
    }

    fn service(&self, bind: &Bind) -> Option<View> {
        bind.account().map(|account| View::of_service(&self.directory, account))
    }

    /// Without a password, the user need only exist.
    async fn log_in(&self, credentials: Credentials<'_>, password: Option<&[u8]>) -> Result<Account, Refusal> {
        let name = credentials.user;
        check("user name", name.as_bytes())?;
        let variables = Variables::of_user(name);
        let (dn, view) = match password {
            Some(password) => self.bind_user(&variables, password).await?,
            None => self.find_user(&variables).await?,
        };
        let user = User::new(self.settings.clone(), view, dn, credentials);
        Ok(Account {
            name: name.into(),
            tags: user.tags(credentials.vhost).await?,
            expires: None,
            rights: Arc::new(user),
        })
    }

    /// Returns the user's DN, and the view for queries.
    async fn bind_user(&self, variables: &Variables<'_>, password: &[u8]) -> Result<(String, View), Refusal> {
        check("password", password)?;
        let Settings { user_dn_pattern, user_bind_pattern, lookup, query_bind, .. } = &*self.settings;
        let found = match lookup.as_ref().and_then(|lookup| Some((lookup, self.service(&lookup.bind)?))) {
            Some((lookup, view)) => Some(self.look_up(lookup, &view, variables).await?),
            None => None,
        };
        let name = found.clone().unwrap_or_else(|| user_bind_pattern.as_ref().unwrap_or(user_dn_pattern).dn(variables));
        check("name to bind with", name.as_bytes())?;
        let account = Arc::new(Identity { name, password: password.into() });
        if let Answer::BindRefused(reply) = self.directory.request(&account, None).await? {
            let kind = if WRONG_LOGIN.contains(&reply.code) { Refusal::Denied } else { Refusal::Unavailable };
            return Err(kind(format!("the bind as '{:.255}' fails with {reply}", account.name)));
        }
        let own = View::of_user(&self.directory, &account);
        let dn = match (found, lookup) {
            (Some(dn), _) => dn,
            (None, Some(lookup)) => self.look_up(lookup, &own, variables).await?,
            (None, None) => user_dn_pattern.dn(variables),
        };
        Ok((dn, self.service(query_bind).unwrap_or(own)))
    }

    async fn find_user(&self, variables: &Variables<'_>) -> Result<(String, View), Refusal> {
        let view = self.service(&self.settings.query_bind).ok_or_else(|| {
            Refusal::Denied(
                "with auth.ldap.query_bind as_user, the directory cannot be asked without a password".into(),
            )
        })?;
        let dn = match &self.settings.lookup {
            Some(lookup) => {
                self.look_up(lookup, self.service(&lookup.bind).as_ref().unwrap_or(&view), variables).await?
            }
            None => {
                let dn = self.settings.user_dn_pattern.dn(variables);
                if view.fetch(&Need::Entry { dn: dn.clone() }, "").await??.is_empty() {
                    return Err(Refusal::Denied(format!("there is no entry '{dn:.255}'")));
                }
                dn
            }
        };
        Ok((dn, view))
    }

    async fn look_up(&self, lookup: &Lookup, view: &View, variables: &Variables<'_>) -> Result<String, Refusal> {
        let (Lookup { base, attribute, .. }, values) = (lookup, [self.settings.user_dn_pattern.text(variables)]);
        let filter = Some((attribute.as_str(), &values[..]));
        let reply = view.search(&Search { base, scope: Scope::Subtree, filter, wanted: None, max_entries: 2 }).await?;
        let denied =
            |count| Refusal::Denied(format!("{count} below '{base}' has the {attribute} '{:.255}'", values[0]));
        match (reply.code, &reply.entries[..]) {
            (code::SUCCESS, [only]) => Ok(only.dn.clone()),
            (code::SUCCESS, []) => Err(denied("no entry")),
            (code::SUCCESS | code::SIZE_LIMIT, _) => Err(denied("more than one entry")),
            _ => Err(failed(base, &reply)),
        }
    }
}

/// A bind with an empty name or password succeeds, as an anonymous one. Some servers cut either short at a NUL.
fn check(what: &str, text: &[u8]) -> Result<(), Refusal> {
    let fault = match text.len() {
        0 => "is empty",
        length if length > MAX_CREDENTIAL => "is too long",
        _ if text.contains(&0) => "has a NUL",
        _ => return Ok(()),
    };
    Err(Refusal::Denied(format!("the {what} {fault}")))
}

fn password(credentials: Credentials<'_>) -> Option<&[u8]> {
    if let Proof::Password(password) = credentials.proof { Some(password) } else { None }
}

impl Backend for Ldap {
    fn authenticate<'a>(&'a self, credentials: Credentials<'a>) -> BoxFuture<'a, Result<Account, Refusal>> {
        self.log_in(credentials, password(credentials)).boxed()
    }

    /// The password is another back end's, so it goes to the directory only if nothing else can ask there.
    fn authorize<'a>(&'a self, credentials: Credentials<'a>) -> BoxFuture<'a, Result<Account, Refusal>> {
        self.log_in(credentials, password(credentials).filter(|_| self.settings.query_bind.account().is_none())).boxed()
    }

    fn probe(&self) -> BoxFuture<'_, Result<(), String>> {
        let binds = self.settings.lookup.iter().map(|lookup| &lookup.bind).chain([&self.settings.query_bind]);
        let accounts = Vec::from_iter(binds.map(|bind| bind.account().cloned().unwrap_or_default()));
        self.directory.probe(accounts).boxed()
    }

    fn failing_servers(&self) -> Option<String> {
        self.directory.failing_servers()
    }

    fn timed_out_at(&self) -> Option<std::time::Instant> {
        self.directory.timed_out_at().map(Instant::into_std)
    }

    fn limits(&self) -> CallLimits {
        self.limits
    }
}
