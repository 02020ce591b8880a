//! An HTTP service for the HTTP back end to ask.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Every user has this password. The tags are the words of the name after the first, as in `ann-monitoring`.
pub const PASSWORD: &str = "hunter2 &=ü";

#[derive(Default)]
pub struct State {
    /// Each as `METHOD PATH FORM`.
    pub asked: Vec<String>,
    /// A request that contains this gets that status and body.
    pub answers: Vec<(&'static str, u16, &'static str)>,
    /// A request that contains this is not answered meanwhile.
    pub held: Option<&'static str>,
    is_closed: bool,
}

pub struct Service {
    pub address: SocketAddr,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl Service {
    /// It denies the vhost `other`, and names and routing keys that start with `no`.
    pub fn start() -> Self {
        Self::with_tls(None)
    }

    pub fn with_tls(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let answers = ["vhost=other", "&name=no", "routing_key=no"].map(|part| (part, 200, "deny")).into();
        let shared = Arc::new((Mutex::new(State { answers, ..State::default() }), Condvar::new()));
        let service = Self { address: listener.local_addr().unwrap(), shared: shared.clone() };
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !shared.0.lock().unwrap().is_closed) {
                let (shared, tls) = (shared.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket), &shared),
                    None => serve(socket, &shared),
                });
            }
        });
        service
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
        outcome
    }

    /// How many requests have contained this.
    pub fn count(&self, part: &str) -> usize {
        self.change(|state| state.asked.iter().filter(|request| request.contains(part)).count())
    }

    /// Dotted keys, which may come before any section.
    pub fn config(&self, backends: &str) -> String {
        let url = |subject| format!("auth.http.{subject}_url = 'http://{}/{subject}'\n", self.address);
        format!("auth.backends = [{backends}]\n{}", ["user", "vhost", "resource", "topic"].map(url).concat())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.change(|state| (state.is_closed, state.held) = (true, None));
        _ = TcpStream::connect(self.address);
    }
}

fn serve(stream: impl Read + Write, (state, changed): &(Mutex<State>, Condvar)) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let head = Vec::from_iter(stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).ok()?;
    let (target, body) = (head.first()?.strip_suffix(" HTTP/1.1")?, String::from_utf8(body).ok()?);
    let request = if body.is_empty() { target.replacen('?', " ", 1) } else { format!("{target} {body}") };

    state.lock().unwrap().asked.push(request.clone());
    let is_held = |state: &mut State| state.held.is_some_and(|part| request.contains(part));
    let answers = changed.wait_while(state.lock().unwrap(), is_held).unwrap().answers.clone();
    let form = Vec::from_iter(url::form_urlencoded::parse(request.rsplit(' ').next()?.as_bytes()));
    let field = |name: &str| form.iter().find(|(key, _)| key == name).map(|(_, value)| &**value);
    let (status, text) = match answers.into_iter().find(|(part, ..)| request.contains(part)) {
        Some((_, status, text)) => (status, text.to_owned()),
        None if !request.contains(" /user ") => (200, "allow".into()),
        None if field("password").is_some_and(|password| password != PASSWORD) => (200, "deny".into()),
        None => (200, field("username")?.split('-').skip(1).fold("allow".into(), |text, tag| format!("{text} {tag}"))),
    };
    let reply = format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{text}", text.len());
    stream.get_mut().write_all(reply.as_bytes()).ok()
}
