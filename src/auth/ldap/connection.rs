//! One connection to a server, and the three operations that a login needs: StartTLS, bind and search.
//!
//! The crate `ldap3` is not used. It panics on a reply that it does not expect, such as a message in Latin-1, which
//! would end the node, and it puts no bound on a reply's size.

use std::fmt::{self, Display};
use std::io;
use std::str::FromStr;

use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::ber::{self, BOOLEAN, ENUMERATED, INTEGER, Reader, SEQUENCE, SET, STRING, element, malformed, number};
use crate::endpoint::Stream;
use crate::tls;

/// Of all that one request is answered with.
const MAX_REPLY: usize = 4 << 20;
const START_TLS: &str = "1.3.6.1.4.1.1466.20037";

/// The tags of RFC 4511.
mod tag {
    pub const BIND: u8 = 0x60;
    pub const BIND_DONE: u8 = 0x61;
    pub const SEARCH: u8 = 0x63;
    pub const ENTRY: u8 = 0x64;
    pub const SEARCH_DONE: u8 = 0x65;
    pub const REFERENCE: u8 = 0x73;
    pub const EXTENDED: u8 = 0x77;
    pub const EXTENDED_DONE: u8 = 0x78;
    pub const PASSWORD: u8 = 0x80;
    pub const EXTENSION_NAME: u8 = 0x80;
    pub const OR: u8 = 0xA1;
    pub const EQUAL: u8 = 0xA3;
    pub const PRESENT: u8 = 0x87;
}

/// `ldap://HOST[:PORT]` or `ldaps://HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub is_secure: bool,
    /// An IPv6 address has brackets.
    host: String,
    port: u16,
}

impl FromStr for Server {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let url = url::Url::parse(text).ok()?;
            let is_secure = url.scheme() == "ldaps";
            let has_more = !matches!(url.path(), "" | "/") || url.query().is_some() || text.contains('@');
            let host = url.host_str().filter(|_| (is_secure || url.scheme() == "ldap") && !has_more)?;
            Some(Self { is_secure, host: host.into(), port: url.port().unwrap_or(if is_secure { 636 } else { 389 }) })
        };
        parse().ok_or("expected ldap://HOST[:PORT] or ldaps://HOST[:PORT]")
    }
}

impl Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}:{}", if self.is_secure { "ldaps" } else { "ldap" }, self.host, self.port)
    }
}

/// How connections are secured.
pub struct Transport {
    /// `None` only if no server needs it.
    pub connector: Option<TlsConnector>,
    /// For the servers that are not `ldaps`.
    pub starttls: bool,
    /// What certificates must name, in place of each server's host.
    pub server_name: Option<String>,
}

/// Whom a connection is bound as. The default is nobody.
#[derive(Default)]
pub struct Identity {
    pub name: String,
    pub password: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Base = 0,
    OneLevel = 1,
    Subtree = 2,
}

pub struct Search<'a> {
    pub base: &'a str,
    pub scope: Scope,
    /// An attribute, and values of which an entry must have one. They are sent as they are, and never as part of a
    /// filter's text, so `*` and `(` mean nothing. `None` finds every entry.
    pub filter: Option<(&'a str, &'a [String])>,
    /// The attribute to return.
    pub wanted: Option<&'a str>,
    pub max_entries: u16,
}

impl<'a> Search<'a> {
    pub fn of_entry(dn: &'a str) -> Self {
        Self { base: dn, scope: Scope::Base, filter: None, wanted: None, max_entries: 1 }
    }

    fn encode(&self) -> Vec<u8> {
        let filter = match self.filter {
            Some((attribute, values)) => {
                let equal = |value| element(tag::EQUAL, [element(STRING, attribute), element(STRING, value)].concat());
                let each = Vec::from_iter(values.iter().flat_map(equal));
                if values.len() == 1 { each } else { element(tag::OR, each) }
            }
            None => element(tag::PRESENT, "objectClass"),
        };
        let (follow_no_alias, no_time_limit) = (number(ENUMERATED, 0), number(INTEGER, 0));
        let fields = [
            element(STRING, self.base),
            number(ENUMERATED, self.scope as u16),
            follow_no_alias,
            number(INTEGER, self.max_entries),
            no_time_limit,
            // With the values, and not only the attributes' names.
            element(BOOLEAN, [0]),
            filter,
            // This name stands for no attribute.
            element(SEQUENCE, element(STRING, self.wanted.unwrap_or("1.1"))),
        ];
        element(tag::SEARCH, fields.concat())
    }
}

pub struct Entry {
    pub dn: String,
    /// Each name with its values.
    pub attributes: Vec<(String, Vec<String>)>,
}

impl Entry {
    fn decode(mut fields: Reader<'_>) -> io::Result<Self> {
        let (dn, mut list, mut attributes) = (fields.text()?, Reader(fields.content(SEQUENCE)?), Vec::new());
        while !list.is_empty() {
            let mut attribute = Reader(list.content(SEQUENCE)?);
            let (name, mut set, mut values) = (attribute.text()?, Reader(attribute.content(SET)?), Vec::new());
            while !set.is_empty() {
                values.push(set.text()?);
            }
            attributes.push((name, values));
        }
        Ok(Self { dn, attributes })
    }
}

/// The result codes that are told apart (RFC 4511, appendix A).
pub mod code {
    pub const SUCCESS: usize = 0;
    pub const SIZE_LIMIT: usize = 4;
    pub const STRONGER_AUTH_REQUIRED: usize = 8;
    pub const REFERRAL: usize = 10;
    pub const CONFIDENTIALITY_REQUIRED: usize = 13;
    pub const CONSTRAINT_VIOLATION: usize = 19;
    pub const NO_SUCH_OBJECT: usize = 32;
    pub const INVALID_DN: usize = 34;
    pub const INAPPROPRIATE_AUTH: usize = 48;
    pub const INVALID_CREDENTIALS: usize = 49;
    pub const INSUFFICIENT_ACCESS: usize = 50;
    pub const BUSY: usize = 51;
    pub const UNAVAILABLE: usize = 52;
    pub const UNWILLING: usize = 53;
}

/// How an operation has ended.
pub struct Reply {
    pub code: usize,
    message: String,
    pub entries: Vec<Entry>,
}

impl Display for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.code {
            code::SIZE_LIMIT => "too many entries",
            code::STRONGER_AUTH_REQUIRED | code::CONFIDENTIALITY_REQUIRED => "the server wants ldaps or starttls",
            code::REFERRAL => "a referral, which is not followed",
            code::NO_SUCH_OBJECT => "no such entry",
            code::INVALID_DN => "not a DN",
            code::INVALID_CREDENTIALS => "invalid credentials",
            code::INSUFFICIENT_ACCESS => "insufficient access",
            code::BUSY | code::UNAVAILABLE => "the server is unavailable",
            _ => "an error",
        };
        let separator = if self.message.is_empty() { "" } else { ": " };
        write!(out, "{meaning} (LDAP result {}{separator}{:.200})", self.code, self.message)
    }
}

/// It takes one request at a time. After an error, or a request that was given up, it is of no more use.
pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    last_id: u16,
}

impl Connection {
    fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream: BufReader::new(stream), last_id: 0 }
    }

    pub async fn open(server: &Server, transport: &Transport) -> io::Result<Self> {
        let host = server.host.trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, server.port)).await?;
        socket.set_nodelay(true)?;
        let mut plain = Self::new(Box::new(socket));
        if !server.is_secure && !transport.starttls {
            return Ok(plain);
        } else if !server.is_secure {
            let request = element(tag::EXTENDED, element(tag::EXTENSION_NAME, START_TLS));
            let reply = plain.call(request, tag::EXTENDED_DONE).await?;
            if reply.code != code::SUCCESS {
                return Err(io::Error::other(format!("it refuses StartTLS with {reply}")));
            }
        }
        let connector = transport.connector.as_ref().ok_or_else(|| io::Error::other("TLS is not set up"))?;
        let name = ServerName::try_from(transport.server_name.as_deref().unwrap_or(host).to_owned());
        // What is left in the buffer has come unprotected, and is dropped with it.
        let secure = tls::connect(connector, name.map_err(io::Error::other)?, plain.stream.into_inner()).await?;
        Ok(Self::new(Box::new(secure)))
    }

    pub async fn bind(&mut self, Identity { name, password }: &Identity) -> io::Result<Reply> {
        let version = number(INTEGER, 3);
        let request = element(tag::BIND, [version, element(STRING, name), element(tag::PASSWORD, password)].concat());
        self.call(request, tag::BIND_DONE).await
    }

    pub async fn search(&mut self, search: &Search<'_>) -> io::Result<Reply> {
        self.call(search.encode(), tag::SEARCH_DONE).await
    }

    async fn call(&mut self, request: Vec<u8>, last: u8) -> io::Result<Reply> {
        self.last_id = self.last_id % u16::MAX + 1;
        self.stream.write_all(&element(SEQUENCE, [number(INTEGER, self.last_id), request].concat())).await?;
        self.stream.flush().await?;
        let (mut allowance, mut entries) = (MAX_REPLY, Vec::new());
        loop {
            let message = ber::read_message(&mut self.stream, &mut allowance).await.map_err(name_hang_up)?;
            let mut message = Reader(&message);
            let (id, (kind, fields)) = (message.number(INTEGER)?, message.any()?);
            let mut fields = Reader(fields);
            match kind {
                // Only the notice of a disconnection comes unasked.
                _ if id == 0 => return Err(name_hang_up(io::ErrorKind::UnexpectedEof.into())),
                _ if id != usize::from(self.last_id) => return Err(malformed()),
                tag::ENTRY => entries.push(Entry::decode(fields)?),
                // Active Directory names its other partitions in each search from the domain's root.
                tag::REFERENCE => {}
                _ if kind == last => {
                    let (code, _matched, message) = (fields.number(ENUMERATED)?, fields.text()?, fields.text()?);
                    return Ok(Reply { code, message: message.trim_end_matches(['\0', '\n']).into(), entries });
                }
                _ => return Err(malformed()),
            }
        }
    }
}

fn name_hang_up(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it has closed the connection"),
        _ => error,
    }
}
