//! Replies and their statuses.

use std::fmt::Display;

use crate::broker::Position;
use crate::exception::{Exception, ReplyCode};
use crate::message::amqp10::{Properties, Value, Writer, section};

#[derive(Clone, Copy)]
pub enum Status {
    Ok = 200,
    Created = 201,
    NoContent = 204,
    BadRequest = 400,
    Forbidden = 403,
    NotFound = 404,
    Conflict = 409,
    Unavailable = 503,
}

impl Status {
    pub fn because(self, text: impl Display) -> Failure {
        Failure::Reply(Reply::error(self, text))
    }
}

pub type Answer = Result<Reply, Failure>;

pub enum Failure {
    Reply(Reply),
    /// It ends the session, or the connection.
    End(Exception),
}

impl From<Exception> for Failure {
    fn from(exception: Exception) -> Self {
        match exception.code {
            ReplyCode::AccessRefused | ReplyCode::NotAllowed | ReplyCode::ConnectionForced => Self::End(exception),
            ReplyCode::InternalError => Status::Unavailable.because(exception.text),
            _ => Status::BadRequest.because(exception.text),
        }
    }
}

impl Failure {
    /// AMQP 0-9-1 has one code for the failures of a declare, which RabbitMQ gives several statuses here.
    pub fn of_declare(exception: Exception) -> Self {
        let starts = |words: &str| exception.code == ReplyCode::PreconditionFailed && exception.text.starts_with(words);
        if starts("inequivalent arg") || starts("invalid arg") {
            Status::Conflict.because(exception.text)
        } else if starts("cannot declare queue") {
            Status::Forbidden.because(exception.text)
        } else {
            exception.into()
        }
    }
}

pub struct Reply {
    status: Status,
    /// One encoded value.
    body: Vec<u8>,
    /// It is sent once this is on disk.
    pub position: Position,
}

impl Reply {
    pub fn new(status: Status, position: Position, write: impl FnOnce(&mut Writer<'_>)) -> Self {
        let mut body = Vec::new();
        write(&mut Writer::new(&mut body));
        Self { status, body, position }
    }

    pub fn no_content(position: Position) -> Self {
        Self::new(Status::NoContent, position, |body| _ = body.null())
    }

    pub fn error(status: Status, text: impl Display) -> Self {
        Self::new(status, Position::default(), |body| _ = body.string(text.to_string()))
    }

    pub fn encode(&self, request_id: Value<'_>) -> Vec<u8> {
        let (mut message, status) = (Vec::new(), (self.status as u16).to_string());
        let mut out = Writer::new(&mut message);
        Properties { subject: status.as_str().into(), correlation_id: request_id, ..Properties::default() }
            .write(&mut out);
        out.described(section::APPLICATION_PROPERTIES).map(|map| _ = map.put("http:response").put("1.1"));
        out.described(section::VALUE).encoded(&self.body);
        message
    }
}
