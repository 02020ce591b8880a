//! The management node: HTTP's methods, paths and statuses in AMQP messages, as RabbitMQ's clients send them.

mod bindings;
mod body;
mod exchanges;
mod names;
mod queues;
mod reply;
mod request;

use std::sync::Arc;

use crate::client::Session;
use crate::exception::Exception;
use crate::message::amqp10::Value;
use names::decode;
use reply::{Answer, Failure, Reply, Status};
use request::Request;

/// Takes and returns a whole encoded message. A missing permission gets no reply, but is an error.
pub async fn answer(session: Arc<Session>, message: Vec<u8>) -> Result<Vec<u8>, Exception> {
    let request = match Request::decode(&message) {
        Ok(request) => request,
        Err(error) => return Ok(Reply::error(Status::BadRequest, error).encode(Value::Null)),
    };
    session.broker.catch_up().await;
    let reply = match carry_out(&session, &request).await {
        Ok(reply) | Err(Failure::Reply(reply)) => reply,
        Err(Failure::End(exception)) => return Err(exception),
    };
    let reply = match session.synced(reply.position).await {
        Ok(()) => reply,
        Err(failure) => Reply::error(Status::Unavailable, failure.text),
    };
    Ok(reply.encode(request.id))
}

async fn carry_out(session: &Arc<Session>, request: &Request<'_>) -> Answer {
    let (Some(method), Some(target), Some("$me")) =
        (request.method.as_str(), request.target.as_str(), request.reply_to.as_str())
    else {
        return Err(Status::BadRequest.because("a request has its method in subject, its path in to, and reply-to $me"));
    };
    let body = request.body;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    match (method, &Vec::from_iter(path.splitn(5, '/'))[..]) {
        ("GET", ["", "queues", name]) => queues::show(session, &decode(name)?).await,
        ("PUT", ["", "queues", name]) => queues::declare(session, decode(name)?, body).await,
        ("DELETE", ["", "queues", name]) => queues::delete(session, &decode(name)?).await,
        ("DELETE", ["", "queues", name, "messages"]) => queues::purge(session, &decode(name)?).await,
        ("PUT", ["", "exchanges", name]) => exchanges::declare(session, decode(name)?, body).await,
        ("DELETE", ["", "exchanges", name]) => exchanges::delete(session, &decode(name)?).await,
        ("GET", ["", "bindings"]) => bindings::list(session, query),
        ("POST", ["", "bindings"]) => bindings::bind(session, body).await,
        ("DELETE", ["", "bindings", segment]) => bindings::unbind(session, segment).await,
        ("PUT", ["", "auth", "tokens"]) => renew(session, body).await,
        _ => Err(Status::BadRequest.because(format_args!("unsupported request {method:.20} {path:.300}"))),
    }
}

async fn renew(session: &Session, body: Value<'_>) -> Answer {
    let token = body.as_binary().ok_or_else(|| Status::BadRequest.because("the token must be a binary value"))?;
    session.renew(token).await.map_err(Failure::End)?;
    Ok(Reply::no_content(Default::default()))
}
