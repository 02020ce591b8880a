//! A user who has logged in.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use super::answers::Answers;
use super::backend::{BackendKind, Question, Refusal};
use super::ldap::fold_user_name;
use super::question::OwnedQuestion;
use super::user::UserSpec;
use crate::exception::{Exception, ReplyCode, Resource};

#[derive(Clone)]
pub struct Principal {
    pub(super) name: String,
    pub(super) tags: Vec<String>,
    pub(super) expires: Option<SystemTime>,
    pub authenticated_by: BackendKind,
    pub authorized_by: BackendKind,
    /// Where the client is, if it has come over the network.
    pub address: Option<IpAddr>,
    /// `None` if the permissions are those that the node stores under this name.
    pub(super) answers: Option<Arc<Answers>>,
}

impl Principal {
    /// One of the node's own users, who has proved who they are.
    pub fn local(user: &UserSpec) -> Self {
        Self { tags: user.tags.clone(), ..Self::named(&user.name) }
    }

    /// For work that one of the node's own users has left behind, such as a shovel. It has no tags.
    pub fn named(name: &str) -> Self {
        let by = BackendKind::Internal;
        let (name, tags) = (name.into(), Vec::new());
        Self { name, tags, expires: None, authenticated_by: by, authorized_by: by, address: None, answers: None }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// What all spellings of the name have in common, if the back end takes several for one user.
    pub fn folded_name(&self) -> Option<String> {
        (self.authenticated_by == BackendKind::Ldap).then(|| fold_user_name(&self.name))
    }

    /// Whether a restriction on the user `name` holds for this one.
    pub fn answers_to(&self, name: &str) -> bool {
        name == self.name || self.folded_name().is_some_and(|own| own == fold_user_name(name))
    }

    /// Tells users of different back ends apart: `ldap:ann` is not the node's own `ann`.
    pub fn qualified_name(&self) -> String {
        self.authorized_by.qualify(&self.name)
    }

    /// As they were at the login.
    pub fn tags(&self) -> &[String] {
        &self.tags
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    pub fn expires(&self) -> Option<SystemTime> {
        self.expires
    }

    /// Whether the node's own store alone has had a say.
    pub fn is_local(&self) -> bool {
        self.authenticated_by == BackendKind::Internal && self.has_stored_rights()
    }

    pub fn has_stored_rights(&self) -> bool {
        self.answers.is_none()
    }

    /// Whether it has come from a token.
    pub fn is_renewable(&self) -> bool {
        [self.authenticated_by, self.authorized_by].contains(&BackendKind::Oauth2)
    }

    pub fn check_expiry(&self) -> Result<(), Exception> {
        if self.expires.is_some_and(|expires| expires <= SystemTime::now()) { Err(self.expired()) } else { Ok(()) }
    }

    pub fn expired(&self) -> Exception {
        ReplyCode::AccessRefused.because(format_args!("the token of user '{}' has expired", self.name))
    }

    pub fn vhost_question<'a>(&self, vhost: &'a str) -> Question<'a> {
        Question::Vhost { vhost, address: self.address }
    }

    /// By what the back end has said so far, and whatever the time. It allows nothing to a user with stored rights.
    pub fn allows(&self, question: Question<'_>) -> bool {
        self.answers.as_ref().is_some_and(|answers| answers.allows(question))
    }

    pub fn check(&self, question: Question<'_>) -> Result<(), Exception> {
        self.check_expiry()?;
        if self.allows(question) { Ok(()) } else { Err(question.refused(&self.name)) }
    }

    pub fn writes_any_topic(&self, exchange: Resource<'_>) -> bool {
        self.answers.as_ref().is_some_and(|answers| answers.rights.writes_any_topic(exchange))
    }

    /// Whether [`Self::check`] lacks an answer which only the network has.
    pub fn must_ask(&self, question: Question<'_>) -> bool {
        self.answers.as_ref().is_some_and(|answers| answers.must_ask(question))
    }

    /// How many answers one operation can need, and still find them all in the cache.
    pub fn max_answers(&self) -> usize {
        self.answers.as_ref().map_or(0, |answers| answers.limits.size.get())
    }

    /// Gives [`Self::check`] what it lacks. It fails if the back end has been asked, and has not allowed it.
    pub async fn fetch(&self, question: Question<'_>) -> Result<(), Exception> {
        if self.must_ask(question) { Box::pin(self.ask_all(&[question.into()])).await } else { Ok(()) }
    }

    /// The same, for questions that are known to lack an answer.
    pub async fn ask_all(&self, questions: &[OwnedQuestion]) -> Result<(), Exception> {
        for question in questions.iter().map(OwnedQuestion::question) {
            let Err(refusal) = self.ask(question).await else { continue };
            let (refused, backend) = (question.refused(&self.name), self.authorized_by);
            return Err(match refusal {
                Refusal::Denied(_) => refused,
                Refusal::Unavailable(_) => {
                    refused.code.because(format_args!("{}: the {backend} back end gives no answer", refused.text))
                }
            });
        }
        Ok(())
    }

    /// The back end's answer and its reason, whatever is cached.
    pub async fn ask(&self, question: Question<'_>) -> Result<String, Refusal> {
        let answers = self.answers.as_ref().ok_or_else(|| Refusal::Denied("the rights are the node's own".into()))?;
        answers.ask(question).await
    }

    /// What the back end knows of the user, for `explain_access`.
    pub async fn describe(&self, vhost: &str) -> Vec<String> {
        let Some(answers) = &self.answers else { return Vec::new() };
        answers.describe(vhost).await
    }
}
