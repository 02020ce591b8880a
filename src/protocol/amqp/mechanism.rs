//! SASL: the ways in which a client can say who it is.

use crate::client::{Anonymous, PeerCertificate, Proof};
use crate::message::RawTable;
use crate::tls::CertificateName;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mechanism {
    Plain,
    AmqPlain,
    Anonymous,
    External,
}

impl Mechanism {
    pub const ALL: [Self; 4] = [Self::Plain, Self::AmqPlain, Self::Anonymous, Self::External];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::Anonymous => "ANONYMOUS",
            Self::External => "EXTERNAL",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Logins {
    pub mechanisms: Vec<Mechanism>,
    pub certificate: CertificateName,
    pub anonymous: Anonymous,
}

impl Logins {
    pub(in crate::protocol) fn offer(&self, has_certificate: bool) -> String {
        let usable = self.mechanisms.iter().filter(|&&mechanism| has_certificate || mechanism != Mechanism::External);
        Vec::from_iter(usable.map(|mechanism| mechanism.name())).join(" ")
    }

    /// The error is for the log.
    pub(in crate::protocol) fn credentials<'a>(
        &'a self,
        name: &str,
        response: &'a [u8],
        certificate: Option<&PeerCertificate>,
    ) -> Result<(String, Proof<'a>), String> {
        let pair = match self.mechanisms.iter().find(|mechanism| mechanism.name() == name) {
            // As in RabbitMQ, the response counts for nothing.
            Some(Mechanism::External) => {
                let user = certificate.and_then(|certificate| certificate.name(self.certificate));
                let user = user.ok_or_else(|| format!("EXTERNAL needs a client certificate with {}", self.certificate));
                return Ok((user?.into(), Proof::Certificate));
            }
            Some(Mechanism::Plain) => {
                let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
                parts.next().zip(parts.next())
            }
            Some(Mechanism::AmqPlain) => RawTable::new(response)
                .and_then(|table| table.get(b"LOGIN")?.as_string().zip(table.get(b"PASSWORD")?.as_string())),
            Some(Mechanism::Anonymous) => Some((self.anonymous.user.as_bytes(), self.anonymous.password.as_bytes())),
            None if Mechanism::ALL.iter().any(|known| known.name() == name) => {
                return Err(format!("the authentication mechanism {name} is not among amqp.mechanisms"));
            }
            None => return Err(format!("unknown authentication mechanism '{name}'")),
        };
        let (user, password) = pair.ok_or_else(|| format!("a malformed {name} response"))?;
        Ok((String::from_utf8_lossy(user).into(), Proof::Password(password)))
    }
}
