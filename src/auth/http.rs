//! The HTTP back end: a service answers each question with `allow` or `deny`, as it would answer RabbitMQ.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use hyper::StatusCode;
use url::{Url, form_urlencoded};

use super::{Account, Backend, CallLimits, Credentials, Proof, Question, Refusal, Rights};
use crate::endpoint::Fetcher;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Get,
    Post,
}

pub struct Service {
    pub fetcher: Fetcher,
    pub method: Method,
    pub user_url: Url,
    pub vhost_url: Url,
    pub resource_url: Url,
    pub topic_url: Url,
    pub timeout: Duration,
}

pub struct HttpBackend(pub Arc<Service>);

#[derive(Default)]
struct Form(String);

impl Form {
    fn with(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.0.extend([if self.0.is_empty() { "" } else { "&" }, name, "="]);
        self.0.extend(form_urlencoded::byte_serialize(value.as_ref()));
        self
    }

    fn with_any(self, name: &str, value: Option<impl AsRef<[u8]>>) -> Self {
        value.into_iter().fold(self, |form, value| form.with(name, value))
    }
}

/// Without the query, which may hold a key.
fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

impl Service {
    async fn send(&self, url: &Url, Form(form): Form) -> Result<(StatusCode, bytes::Bytes), String> {
        let reply = match self.method {
            Method::Post => self.fetcher.post_form(url, form).await,
            Method::Get => {
                let mut whole = url.clone();
                whole.set_query(Some(&Vec::from_iter(url.query().into_iter().chain([&*form])).join("&")));
                self.fetcher.get(&whole).await
            }
        };
        reply.map_err(|cause| format!("{}: {cause}", shown(url)))
    }

    /// The words after `allow`. No error quotes the reply, which may repeat the password.
    async fn ask(&self, url: &Url, form: Form) -> Result<Vec<String>, Refusal> {
        let (status, body) = self.send(url, form).await.map_err(Refusal::Unavailable)?;
        if status != StatusCode::OK && status != StatusCode::CREATED {
            return Err(Refusal::Unavailable(format!("{} has answered {status}", shown(url))));
        }
        let body = String::from_utf8_lossy(&body).to_lowercase();
        let mut words = body.trim_start_matches('\u{feff}').split_whitespace();
        match words.next() {
            Some("allow") => Ok(words.map(Into::into).collect()),
            Some("deny") => Err(Refusal::Denied(format!("{} says deny", shown(url)))),
            _ => Err(Refusal::Unavailable(format!("{} says neither allow nor deny", shown(url)))),
        }
    }

    async fn tags_of(
        &self,
        Credentials { user, proof, vhost, client_id, .. }: Credentials<'_>,
    ) -> Result<Vec<String>, Refusal> {
        let password = if let Proof::Password(password) = proof { Some(password) } else { None };
        let form = Form::default().with("username", user).with_any("password", password);
        self.ask(&self.user_url, form.with_any("vhost", vhost).with_any("client_id", client_id)).await
    }
}

impl HttpBackend {
    fn account(&self, credentials: Credentials<'_>, tags: Vec<String>) -> Account {
        let (name, client_id) = (credentials.user.to_owned(), credentials.client_id.map(Into::into));
        let rights = HttpRights { service: self.0.clone(), user: name.clone(), tags: tags.join(" "), client_id };
        Account { name, tags, expires: None, rights: Arc::new(rights) }
    }
}

impl Backend for HttpBackend {
    fn authenticate<'a>(&'a self, credentials: Credentials<'a>) -> BoxFuture<'a, Result<Account, Refusal>> {
        async move { Ok(self.account(credentials, self.0.tags_of(credentials).await?)) }.boxed()
    }

    /// As in RabbitMQ, the service must allow the login too, but the tags in its answer do not count.
    fn authorize<'a>(&'a self, credentials: Credentials<'a>) -> BoxFuture<'a, Result<Account, Refusal>> {
        async move { self.0.tags_of(credentials).await.map(|_| self.account(credentials, credentials.tags.into())) }
            .boxed()
    }

    /// It names no user, so that it cannot count as anybody's failed login. A service may take that for a bad request.
    fn probe(&self) -> BoxFuture<'_, Result<(), String>> {
        let (service, url) = (&self.0, &self.0.user_url);
        async move {
            match service.send(url, Form::default().with("username", "").with("password", "")).await?.0 {
                status if matches!(status.as_u16(), 200 | 201 | 400 | 401 | 403 | 422) => Ok(()),
                status => Err(format!("{} has answered {status}", shown(url))),
            }
        }
        .boxed()
    }

    fn limits(&self) -> CallLimits {
        CallLimits { timeout: self.0.timeout, ..CallLimits::default() }
    }
}

struct HttpRights {
    service: Arc<Service>,
    user: String,
    tags: String,
    client_id: Option<String>,
}

impl HttpRights {
    fn request(&self, question: Question<'_>) -> (&Url, Form) {
        let Self { service, user, tags, client_id } = self;
        let form = |vhost: &str| Form::default().with("username", user).with("vhost", vhost);
        match question {
            Question::Vhost { vhost, address } => {
                let ip = address.map(|address| address.to_canonical().to_string()).unwrap_or_default();
                let form = form(vhost).with("ip", ip).with("tags", tags);
                (&service.vhost_url, form.with_any("client_id", client_id.as_ref()))
            }
            Question::Resource { resource, access } => {
                let form = form(resource.vhost).with("resource", resource.kind).with("name", resource.name);
                let form = form.with("permission", access.name()).with("tags", tags);
                (&service.resource_url, form.with_any("client_id", client_id.as_ref()))
            }
            Question::Topic { exchange, access, key, client_id } => {
                let form = form(exchange.vhost).with("resource", "topic").with("name", exchange.name);
                let form = form.with("permission", access.name()).with("tags", tags).with("routing_key", key);
                let form = form.with_any("variable_map.client_id", client_id).with("variable_map.username", user);
                (&service.topic_url, form.with("variable_map.vhost", exchange.vhost))
            }
        }
    }
}

impl Rights for HttpRights {
    fn decide(&self, _: Question<'_>) -> Option<bool> {
        None
    }

    fn ask<'a>(&'a self, question: Question<'a>) -> BoxFuture<'a, Result<String, Refusal>> {
        let (url, form) = self.request(question);
        async move {
            match self.service.ask(url, form).await?.is_empty() {
                true => Ok(format!("{} says allow", shown(url))),
                false => Err(Refusal::Unavailable(format!("{} says more than allow", shown(url)))),
            }
        }
        .boxed()
    }
}
