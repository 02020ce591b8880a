//! What a user who has logged in may do: each question's query, answered from the directory.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::evaluate::{constant, evaluate};
use super::facts::{Facts, View};
use super::names::Variables;
use super::query::Query;
use super::settings::Settings;
use crate::auth::backend::{Credentials, Question, Refusal, Rights};
use crate::auth::permission::Access;
use crate::exception::Resource;

/// For so long one question's facts serve the next, so that a burst of new routing keys costs one search.
const FACTS_LAST: Duration = Duration::from_secs(1);
const MAX_KEPT_FACTS: usize = 256;

/// One login.
pub struct User {
    settings: Arc<Settings>,
    view: View,
    name: String,
    dn: String,
    client_id: Option<String>,
    /// With the time of the oldest.
    recent: Mutex<Option<(Instant, Facts)>>,
}

impl User {
    pub fn new(settings: Arc<Settings>, view: View, dn: String, credentials: Credentials<'_>) -> Self {
        let (name, client_id) = (credentials.user.into(), credentials.client_id.map(Into::into));
        Self { settings, view, name, dn, client_id, recent: Mutex::default() }
    }

    fn variables(&self) -> Variables<'_> {
        Variables::of_user(&self.name).with("user_dn", self.dn.as_str()).with("client_id", self.client_id.as_deref())
    }

    pub async fn tags(&self, vhost: Option<&str>) -> Result<Vec<String>, Refusal> {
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
