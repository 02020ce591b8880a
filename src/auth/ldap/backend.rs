//! The login: finds the user's entry, checks the password by a bind, and then answers for that user's rights.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::{Identity, Scope, Search, Server, Transport, code};
use super::directory::{Answer, Directory, Pooling};
use super::evaluate::{constant, evaluate};
use super::facts::{Facts, Need, View, failed};
use super::names::{Template, Variables};
use super::query::Query;
use super::rules::Policy;
use crate::auth::backend::{Account, Backend, CallLimits, Credentials, Proof, Question, Refusal, Rights};
use crate::auth::permission::Access;
use crate::exception::Resource;

/// Of a user's name and of a password, in bytes. A server drops the connection over a request that is too large.
const MAX_CREDENTIAL: usize = 1024;
/// For so long one question's facts serve the next, so that a burst of new routing keys costs one search.
const FACTS_LAST: Duration = Duration::from_secs(1);
const MAX_KEPT_FACTS: usize = 256;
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

pub struct Settings {
    /// The user's DN. With a lookup, the value to look for.
    pub user_dn_pattern: Template,
    /// The name to bind with before the DN is known, if that is not `user_dn_pattern`.
    pub user_bind_pattern: Option<Template>,
    pub lookup: Option<Lookup>,
    pub query_bind: Bind,
    /// Where nested groups are searched for.
    pub group_base: Option<String>,
    pub policy: Policy,
}

pub struct Lookup {
    pub base: String,
    pub attribute: String,
    pub bind: Bind,
}

/// Whose account a search uses.
#[derive(Clone)]
pub enum Bind {
    AsUser,
    As(Arc<Identity>),
}

impl Bind {
    fn account(&self) -> Option<&Arc<Identity>> {
        if let Self::As(account) = self { Some(account) } else { None }
    }
}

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
        let (settings, client_id) = (self.settings.clone(), credentials.client_id.map(Into::into));
        let user = User { settings, view, name: name.into(), dn, client_id, recent: Mutex::default() };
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

/// One login.
struct User {
    settings: Arc<Settings>,
    view: View,
    name: String,
    dn: String,
    client_id: Option<String>,
    /// With the time of the oldest.
    recent: Mutex<Option<(Instant, Facts)>>,
}

impl User {
    fn variables(&self) -> Variables<'_> {
        Variables::of_user(&self.name).with("user_dn", self.dn.as_str()).with("client_id", self.client_id.as_deref())
    }

    async fn tags(&self, vhost: Option<&str>) -> Result<Vec<String>, Refusal> {
        let (variables, mut tags) = (self.variables().with("vhost", vhost), Vec::new());
        for (tag, query) in &self.settings.policy.tags {
            // As in RabbitMQ, a query that the directory cannot answer only withholds its tag.
            if !tags.contains(tag) && self.answer(query, &variables).await?.is_ok() {
                tags.push(tag.clone());
            }
        }
        Ok(tags)
    }

    /// The outer error is that the directory cannot be asked at all.
    async fn answer(&self, query: &Query, variables: &Variables<'_>) -> Result<Result<String, Refusal>, Refusal> {
        let recent = self.recent.lock().clone().filter(|(since, _)| since.elapsed() < FACTS_LAST);
        let (since, mut facts) = recent.unwrap_or_else(|| (Instant::now(), Facts::new()));
        loop {
            match evaluate(query, variables, &facts) {
                Ok(answer) => {
                    *self.recent.lock() = (facts.len() <= MAX_KEPT_FACTS).then_some((since, facts));
                    return Ok(answer);
                }
                Err(need) => {
                    let fact = self.view.fetch(&need, self.settings.group_base.as_deref().unwrap_or_default()).await?;
                    facts.insert(need, Arc::new(fact));
                }
            }
        }
    }

    fn query(&self, question: Question<'_>) -> &Query {
        static NO: Query = Query::Constant(false);
        static YES: Query = Query::Constant(true);
        let policy = &self.settings.policy;
        match question {
            Question::Vhost { .. } => policy.vhost.as_ref().unwrap_or(&NO),
            Question::Resource { .. } => policy.resource.as_ref().unwrap_or(&NO),
            Question::Topic { .. } => policy.topic.as_ref().unwrap_or(&YES),
        }
    }
}

/// The variables that a question sets.
const OF_QUESTION: [&str; 8] = [
    "vhost",
    "resource",
    "name",
    "permission",
    "routing_key",
    "variable_map.vhost",
    "variable_map.client_id",
    "variable_map.username",
];

fn variable<'a>(question: Question<'a>, user: &'a str, name: &str) -> Option<&'a str> {
    use Question::{Resource, Topic, Vhost};
    Some(match (name, question) {
        ("vhost", Vhost { vhost, .. }) => vhost,
        ("vhost", Resource { resource, .. } | Topic { exchange: resource, .. }) => resource.vhost,
        ("resource", Resource { resource, .. }) => resource.kind,
        ("resource", Topic { .. }) => "topic",
        ("name", Resource { resource, .. } | Topic { exchange: resource, .. }) => resource.name,
        ("permission", Resource { access, .. } | Topic { access, .. }) => access.name(),
        ("routing_key", Topic { key, .. }) => key,
        ("variable_map.vhost", Topic { exchange, .. }) => exchange.vhost,
        ("variable_map.client_id", Topic { client_id, .. }) => client_id?,
        ("variable_map.username", Topic { .. }) => user,
        _ => return None,
    })
}

impl Rights for User {
    fn decide(&self, question: Question<'_>) -> Option<bool> {
        constant(self.query(question), &|name| variable(question, &self.name, name))
    }

    fn ask<'a>(&'a self, question: Question<'a>) -> BoxFuture<'a, Result<String, Refusal>> {
        async move {
            let address = match question {
                Question::Vhost { address, .. } => address.map(|address| address.to_string()),
                _ => None,
            };
            let mut variables = self.variables().with("peeraddr", address.as_deref());
            for name in OF_QUESTION {
                variables = variables.with(name, variable(question, &self.name, name));
            }
            let answer = self.answer(self.query(question), &variables).await?;
            answer.inspect_err(|reason| tracing::debug!(user = self.name, ?question, %reason, "LDAP refuses access"))
        }
        .boxed()
    }

    fn writes_any_topic(&self, exchange: Resource<'_>) -> bool {
        let question = Question::Topic { exchange, access: Access::Write, key: "", client_id: None };
        let but_the_key = |name: &str| variable(question, &self.name, name).filter(|_| name != "routing_key");
        constant(self.query(question), &but_the_key) == Some(true)
    }

    fn describe(&self) -> Vec<String> {
        vec![format!("DN: {}", self.dn)]
    }

    fn describe_in<'a>(&'a self, vhost: &'a str) -> BoxFuture<'a, Result<Vec<String>, Refusal>> {
        async move {
            let (variables, mut lines) = (self.variables().with("vhost", vhost), Vec::new());
            for (summary, applies) in &self.settings.policy.summaries {
                if self.answer(applies, &variables).await?.is_ok() {
                    lines.push(format!("vhost '{vhost}', as {summary}"));
                }
            }
            Ok(lines)
        }
        .boxed()
    }
}
