//! A plain HTTP client, for the API on TCP and for metrics.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Broker, PATIENCE, Value};

#[derive(Clone)]
pub struct Http {
    pub address: SocketAddr,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub text: String,
}

impl Broker {
    /// The API, as guest.
    pub fn http(&self) -> Http {
        self.anonymous("HTTP").login("guest", "guest")
    }

    /// The listener that the log calls `title`, such as `metrics`.
    pub fn anonymous(&self, title: &str) -> Http {
        let log = self.log();
        let (_, rest) = log.split_once(&format!("listening for {title} address=")).unwrap();
        Http::at(rest.split_whitespace().next().unwrap().parse().unwrap())
    }
}

impl Http {
    pub fn at(address: SocketAddr) -> Self {
        Self { address, headers: Vec::new() }.with("Host", &address.to_string())
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        let others = self.headers.iter().filter(|(other, _)| other != name).cloned();
        Self { address: self.address, headers: others.chain([(name.into(), value.into())]).collect() }
    }

    pub fn login(&self, user: &str, password: &str) -> Self {
        self.with("Authorization", &format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    /// A request such as `GET users/guest`. A path that starts with a slash is not under `/api/`.
    /// In HTTP/1.0 no reply comes in chunks, and each ends with its connection.
    pub fn request(&self, request: &str, body: &str) -> String {
        let request = if request.contains(" /") { request.into() } else { request.replacen(' ', " /api/", 1) };
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("{request} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
    }

    /// The reply is still to be read.
    pub fn open(&self, bytes: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes.as_bytes()).unwrap();
        socket
    }

    pub fn send(&self, request: &str, body: &str) -> Reply {
        Reply::read(self.open(&self.request(request, body)))
    }

    pub fn status(&self, request: &str, body: Value) -> u16 {
        self.send(request, &body.to_string()).status
    }

    /// The body of a request that must succeed.
    #[track_caller]
    pub fn ok(&self, request: &str, body: Value) -> Value {
        let reply = self.send(request, &body.to_string());
        assert!((200..300).contains(&reply.status), "{request}: {reply:?}");
        reply.json()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null)
    }
}

impl Reply {
    pub fn read(from: impl Read) -> Self {
        let reply = std::io::read_to_string(from).unwrap();
        let (head, text) = reply.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), head: head.into(), text: text.into() }
    }

    /// By its name in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}
