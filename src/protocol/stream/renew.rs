//! SASL: the first login, and the later ones with which a client renews its token.

use std::sync::Arc;

use super::connection::{Asker, Connection};
use crate::auth::{Access, Principal};
use crate::broker::Broker;
use crate::client::{Client, Credentials, Login, Proof, STREAM_PROTOCOL, Session};
use crate::protocol::amqp;
use crate::wire::stream::Code;

fn credentials<'a>(
    settings: &'a amqp::Settings,
    client: &Client,
    mechanism: &str,
    response: &'a [u8],
) -> Result<(String, Proof<'a>), Code> {
    let certificate = client.tls.as_ref().and_then(|tls| tls.certificate.as_ref());
    settings.logins.credentials(&format!("{mechanism:.100}"), response, certificate).map_err(|reason| {
        tracing::warn!(peer = %client.peer, %reason, "refused a stream connection");
        let is_known = settings.logins.mechanisms.iter().any(|known| known.name() == mechanism);
        if is_known { Code::SASL_ERROR } else { Code::SASL_MECHANISM_NOT_SUPPORTED }
    })
}

/// If it fails, the log says why.
pub async fn log_in(
    broker: &Broker,
    settings: &amqp::Settings,
    client: &Client,
    mechanism: &str,
    response: &[u8],
) -> Result<Arc<Principal>, Code> {
    let (user, proof) = credentials(settings, client, mechanism, response)?;
    let credentials = Credentials::new(&user, proof);
    let login = Login { credentials, protocol: STREAM_PROTOCOL, peer: client.peer, is_relayed: false };
    // Whatever the password, so that the code does not tell a stranger that it is right.
    let is_kept_out = broker.is_kept_out(&user, login.origin());
    let refusal = if is_kept_out { Code::AUTHENTICATION_FAILURE_LOOPBACK } else { Code::AUTHENTICATION_FAILURE };
    login.check(broker).await.ok_or(refusal)
}

async fn log_in_again(
    session: &Session,
    settings: &amqp::Settings,
    client: &Client,
    mechanism: &str,
    response: &[u8],
) -> Result<(), Code> {
    if mechanism != client.mechanism {
        return Err(Code::SASL_CANNOT_CHANGE_MECHANISM);
    }
    match credentials(settings, client, mechanism, response)? {
        (_, Proof::Password(token)) if session.is_renewable() => {
            session.renew(token).await.map_err(|_| Code::AUTHENTICATION_FAILURE)
        }
        _ if log_in(&session.broker, settings, client, mechanism, response).await?.name() == session.user() => Ok(()),
        _ => Err(Code::SASL_CANNOT_CHANGE_USERNAME),
    }
}

impl Connection {
    /// Publishers and subscriptions that the new login does not allow are ended.
    pub(super) fn renew(&mut self, asker: Asker, mechanism: &str, response: &[u8]) {
        let (session, settings, client) =
            (self.client.session.clone(), self.settings.clone(), self.client.info().clone());
        let written = self.publishers.values().map(|one| (Access::Write, one.record.stream.clone()));
        let read = self.subscriptions.values().map(|one| (Access::Read, one.record.stream.clone()));
        let (used, mechanism, response) =
            (Vec::from_iter(written.chain(read)), mechanism.to_owned(), response.to_vec());
        let work = async move {
            log_in_again(&session, &settings.common, &client, &mechanism, &response).await?;
            let mut refused = Vec::new();
            for (access, stream) in used {
                refused.extend(session.ask_queue(access, &stream.spec.name).await.err().map(|_| stream));
            }
            Ok(refused)
        };
        self.wait(work, move |connection, outcome| match outcome {
            Ok(refused) => {
                connection.respond(asker, Code::OK, ());
                refused.iter().for_each(|stream| connection.lose_stream(stream));
            }
            Err(code) => {
                connection.respond(asker, code, ());
                connection.close(code, "the new login is refused");
            }
        });
    }
}
