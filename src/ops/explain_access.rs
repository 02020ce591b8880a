//! Which back end answers for a user, the rights that result, and why an operation would be refused.

use serde::{Deserialize, Serialize};

use super::Error;
use crate::auth::{Access, Attempt, Credentials, Grant, Principal, Proof, Question, Refusal};
use crate::broker::{Broker, Vhost};
use crate::exception::Resource;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inquiry {
    #[serde(default)]
    user: String,
    /// A password or a token. Without one, the user is taken to have logged in with a certificate.
    secret: Option<String>,
    vhost: String,
    operation: Option<Operation>,
    queue: Option<String>,
    exchange: Option<String>,
    routing_key: Option<String>,
}

#[derive(Clone, Copy, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    #[value(alias = "delete", alias = "configure")]
    Declare,
    Publish,
    #[value(alias = "get", alias = "purge")]
    Consume,
    #[value(alias = "unbind")]
    Bind,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Explanation {
    /// By the back ends that came before the one which has answered.
    pub refusals: Vec<Check>,
    /// `None` if nobody admits the user.
    pub user: Option<User>,
    pub checks: Vec<Check>,
    pub allowed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub authenticated_by: String,
    pub authorized_by: String,
    pub tags: Vec<String>,
    pub expires: Option<String>,
    pub loopback_only: bool,
    pub rights: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Check {
    pub subject: String,
    pub allowed: bool,
    pub reason: String,
}

impl Check {
    fn new(subject: String, answer: Result<String, Refusal>) -> Self {
        Self { subject, allowed: answer.is_ok(), reason: answer.unwrap_or_else(|refusal| refusal.to_string()) }
    }
}

pub async fn explain(broker: &Broker, inquiry: &Inquiry) -> Result<Explanation, Error> {
    let vhost = broker.vhost(&inquiry.vhost)?;
    let questions = inquiry.questions(&vhost).map_err(|why| Error::Invalid(why.into()))?;
    let proof = inquiry.secret.as_ref().map_or(Proof::Certificate, |secret| Proof::Password(secret.as_bytes()));
    let (principal, refusals) = broker.try_backends(Attempt::new(Credentials::new(&inquiry.user, proof))).await;
    let refusals = refusals.0.into_iter().map(|(backend, refusal)| Check::new(backend.to_string(), Err(refusal)));
    let mut explanation = Explanation { refusals: refusals.collect(), ..Explanation::default() };
    let Some(principal) = principal else { return Ok(explanation) };
    for question in [principal.vhost_question(&vhost.name)].into_iter().chain(questions) {
        let answer = match principal.has_stored_rights() {
            true => stored_answer(&vhost, principal.name(), question),
            false => principal.ask(question).await,
        };
        explanation.checks.push(Check::new(subject(question), answer));
    }
    explanation.allowed = explanation.checks.iter().all(|check| check.allowed);
    explanation.user = Some(describe(broker, &principal, &vhost.name).await);
    Ok(explanation)
}

impl Inquiry {
    /// Those that a session would put for the operation.
    fn questions<'a>(&'a self, vhost: &'a Vhost) -> Result<Vec<Question<'a>>, &'static str> {
        let queue = self.queue.as_ref().map(|name| Resource::queue(&vhost.name, name));
        let exchange = self.exchange.as_ref().map(|name| Resource::exchange(&vhost.name, name));
        let on_exchange = |access, exchange: Resource<'a>| {
            // One that is yet to be declared is taken for a topic exchange if a key is given.
            let is_topic = match vhost.exchange(exchange.as_permissions_name_it().name) {
                Ok(found) => found.spec.routes_as() == "topic",
                Err(_) => self.routing_key.is_some() && exchange.as_permissions_name_it().name != "amq.default",
            };
            let key = self.routing_key.as_deref().unwrap_or_default();
            let topic = is_topic.then_some(Question::Topic { exchange, access, key, client_id: None });
            [Question::about(access, exchange)].into_iter().chain(topic)
        };
        Ok(match (self.operation, queue, exchange) {
            (None, None, None) if self.routing_key.is_none() => Vec::new(),
            (None, ..) => return Err("a queue, an exchange or a routing key needs an operation"),
            (Some(Operation::Declare), Some(one), None) | (Some(Operation::Declare), None, Some(one)) => {
                vec![Question::about(Access::Configure, one)]
            }
            (Some(Operation::Declare), ..) => return Err("declare takes either a queue or an exchange"),
            (Some(Operation::Publish), Some(_), None) => {
                vec![Question::about(Access::Write, Resource::exchange(&vhost.name, ""))]
            }
            (Some(Operation::Publish), None, Some(exchange)) => on_exchange(Access::Write, exchange).collect(),
            (Some(Operation::Publish), ..) => return Err("publish takes either an exchange or a queue"),
            (Some(Operation::Consume), Some(queue), None) => vec![Question::about(Access::Read, queue)],
            (Some(Operation::Consume), ..) => return Err("consume takes a queue, and no exchange"),
            (Some(Operation::Bind), Some(queue), Some(exchange)) => {
                [Question::about(Access::Write, queue)].into_iter().chain(on_exchange(Access::Read, exchange)).collect()
            }
            (Some(Operation::Bind), ..) => return Err("bind takes a queue and an exchange"),
        })
    }
}

fn subject(question: Question<'_>) -> String {
    match question {
        Question::Vhost { vhost, .. } => format!("access to vhost '{vhost}'"),
        Question::Resource { resource, access } => format!("{} access to {resource}", access.name()),
        Question::Topic { exchange, access, key, .. } => {
            format!("{} access to topic '{key}' in {exchange}", access.name())
        }
    }
}

fn stored_answer(vhost: &Vhost, user: &str, question: Question<'_>) -> Result<String, Refusal> {
    let grant = vhost.grants.get(user).map(|grant| grant.clone());
    let grant = grant.ok_or_else(|| Refusal::Denied("the user has no permissions in this vhost".into()))?;
    let (grant, access, name) = match question {
        Question::Vhost { .. } => return Ok("the user has permissions in this vhost".into()),
        Question::Resource { resource, access } => (grant, access, resource.name),
        Question::Topic { exchange, access, key, .. } => match vhost.topic_grant(user, exchange.name) {
            Some(grant) => (grant, access, key),
            None => return Ok("the user has no topic permissions on this exchange, so any key is allowed".into()),
        },
    };
    let (pattern, refused) =
        (format!("the {} pattern '{}'", access.name(), grant.pattern(access)), question.refused(user));
    match grant.check(access, name, &mut Grant::budget(), || refused.clone()) {
        Ok(()) => Ok(format!("{pattern} matches")),
        Err(refusal) if refusal == refused => Err(Refusal::Denied(format!("{pattern} does not match"))),
        Err(failure) => Err(Refusal::Denied(failure.text)),
    }
}

async fn describe(broker: &Broker, principal: &Principal, vhost: &str) -> User {
    let name = principal.name();
    let stored = |vhost: &Vhost| {
        let grant = vhost.grants.get(name)?.clone();
        let patterns = Access::ALL.map(|access| format!("{} '{}'", access.name(), grant.pattern(access)));
        Some(format!("vhost '{}': {}", vhost.name, patterns.join(", ")))
    };
    let mut rights = principal.describe(vhost).await;
    if principal.has_stored_rights() {
        rights.extend(broker.vhosts().iter().filter_map(|vhost| stored(vhost)));
        rights.sort();
    }
    User {
        name: name.into(),
        authenticated_by: principal.authenticated_by.to_string(),
        authorized_by: principal.authorized_by.to_string(),
        tags: principal.tags().into(),
        expires: principal
            .expires()
            .map(|expires| humantime::format_rfc3339_seconds(expires.min(last_time())).to_string()),
        loopback_only: broker.is_loopback_user(principal),
        rights,
    }
}

/// The end of the year 9999, beyond which RFC 3339 has no form.
fn last_time() -> std::time::SystemTime {
    std::time::UNIX_EPOCH + std::time::Duration::from_secs(253_402_300_799)
}
