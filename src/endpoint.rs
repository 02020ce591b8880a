//! The HTTP client, and the URL of a broker's API. It reaches that over TCP, TLS or any other byte stream.

use std::error::Error;
use std::future::ready;
use std::io;
use std::iter::successors;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::anyhow;
use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::http::request::Builder;
use hyper::http::uri::{Authority, Scheme};
use hyper::{Request, Response, StatusCode, Uri, header};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

/// The authorities that are trusted unless others are named.
pub const AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Shorter than any server's, so that no request goes out on a connection that the server is just closing.
const IDLE_TIMEOUT: Duration = Duration::from_millis(500);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

pub struct Url {
    pub secure: bool,
    /// An IPv6 address has no brackets.
    pub host: String,
    /// `HOST:PORT`.
    address: String,
    /// What comes before `/api`, behind a proxy.
    prefix: String,
    pub user: Option<String>,
    pub password: Option<String>,
}

impl Url {
    /// It does not say what is wrong, since that could quote a password.
    pub fn parse(text: &str) -> Option<Self> {
        // Under a scheme that it knows, `url` would make no difference between port 80 or 443 and none.
        let url = url::Url::parse(&format!("x-{}", text.trim())).ok()?;
        let (secure, usual_port) = match url.scheme() {
            "x-http" => (false, 15672),
            "x-https" => (true, 15671),
            _ => return None,
        };
        // With a `/`, `?` or `#` in the password, its start would be taken for the port.
        let is_cut = url.path().contains('@') || url.fragment().is_some_and(|fragment| fragment.contains('@'));
        let host = url.host_str().filter(|_| url.query().is_none() && !is_cut)?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some(Self {
            secure,
            host: host.trim_matches(['[', ']']).into(),
            address: format!("{host}:{}", url.port().unwrap_or(usual_port)),
            prefix: url.path().trim_end_matches('/').trim_end_matches("/api").into(),
            user: Some(url.username()).filter(|user| !user.is_empty()).map(decode),
            password: password(&url, text).map(decode),
        })
    }
}

/// Still percent-encoded. `url` forgets an empty password, which the `text` that it was parsed from shows.
pub fn password<'a>(url: &'a url::Url, text: &str) -> Option<&'a str> {
    url.password().or(text.contains(":@").then_some(""))
}

type Connecting = BoxFuture<'static, io::Result<Box<dyn Stream>>>;

/// Opens a client's connections.
#[derive(Clone)]
struct Connector(Arc<dyn Fn(Uri) -> Connecting + Send + Sync>);

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        self.0(server).map_ok(TokioIo::new).boxed()
    }
}

/// Its pool has no timer, so it wakes no thread. Idle connections close when it is dropped.
fn client(connect: impl Fn(Uri) -> Connecting + Send + Sync + 'static) -> Client<Connector, Body> {
    Client::builder(TokioExecutor::new()).pool_idle_timeout(IDLE_TIMEOUT).build(Connector(Arc::new(connect)))
}

async fn send(client: &Client<Connector, Body>, request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
    client.request(request).await.map_err(|error| {
        // Its own message only names the step that failed.
        let causes = successors(error.source().or(Some(&error)), |&cause| cause.source());
        anyhow!(Vec::from_iter(causes.map(ToString::to_string)).join(": "))
    })
}

/// An API on the network, with the login for it.
pub struct Endpoint {
    /// `HOST:PORT`.
    pub address: String,
    /// The URL up to `/api`, without a login.
    base: String,
    authorization: String,
    client: Box<Client<Connector, Body>>,
}

impl Endpoint {
    /// A secure URL needs a `connector`.
    pub fn new(url: &Url, (user, password): (&str, &str), connector: Option<TlsConnector>) -> Result<Self, String> {
        let name =
            || ServerName::try_from(url.host.clone()).map_err(|why| format!("cannot use {} with TLS: {why}", url.host));
        let tls = connector.map(|connector| name().map(|name| (connector, name))).transpose()?;
        let (address, scheme) = (url.address.clone(), if url.secure { "https" } else { "http" });
        Ok(Self {
            address: url.address.clone(),
            base: format!("{scheme}://{address}{}", url.prefix),
            authorization: format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
            client: client(move |_| connect(address.clone(), tls.clone()).boxed()).into(),
        })
    }

    /// `route` starts with `/api`.
    pub fn request(&self, route: &str) -> Builder {
        Request::builder().uri(format!("{}{route}", self.base)).header(header::AUTHORIZATION, &self.authorization)
    }

    pub async fn send(&self, request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        send(&self.client, request).await
    }
}

/// Fetches small documents from any server that the settings name. It follows no redirect, and sets no timeout.
#[derive(Clone)]
pub struct Fetcher(Client<Connector, Body>);

impl Fetcher {
    const MAX_REPLY_SIZE: usize = 1 << 20;

    /// Without a connector it refuses `https`.
    pub fn new(tls: Option<TlsConnector>) -> Self {
        Self(client(move |server| connect_to(server, tls.clone()).boxed()))
    }

    /// No error quotes the URL, whose query may hold a password.
    pub async fn get(&self, url: &url::Url) -> Result<(StatusCode, Bytes), String> {
        self.fetch(Request::get(url.as_str()), Body::empty()).await
    }

    pub async fn post_form(&self, url: &url::Url, form: String) -> Result<(StatusCode, Bytes), String> {
        self.post_form_with(&[], url, form).await
    }

    pub async fn post_form_with(
        &self,
        headers: &[(header::HeaderName, String)],
        url: &url::Url,
        form: String,
    ) -> Result<(StatusCode, Bytes), String> {
        let head = Request::post(url.as_str()).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        self.fetch(headers.iter().fold(head, |head, (name, value)| head.header(name, value)), form.into()).await
    }

    async fn fetch(&self, head: Builder, body: Body) -> Result<(StatusCode, Bytes), String> {
        let request = head.body(body).map_err(|error| error.to_string())?;
        let (head, body) = send(&self.0, request).await.map_err(|error| error.to_string())?.into_parts();
        let body = Limited::new(body, Self::MAX_REPLY_SIZE).collect().await;
        Ok((head.status, body.map_err(|error| format!("cannot read a reply of at most 1 MiB: {error}"))?.to_bytes()))
    }
}

async fn connect_to(server: Uri, tls: Option<TlsConnector>) -> io::Result<Box<dyn Stream>> {
    let host = server.host().unwrap_or_default();
    if server.scheme() != Some(&Scheme::HTTPS) {
        return connect(format!("{host}:{}", server.port_u16().unwrap_or(80)), None).await;
    }
    let connector = tls.ok_or_else(|| io::Error::other("no authority is trusted for https"))?;
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)?;
    connect(format!("{host}:{}", server.port_u16().unwrap_or(443)), Some((connector, name))).await
}

async fn connect(address: String, tls: Option<(TlsConnector, ServerName<'static>)>) -> io::Result<Box<dyn Stream>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(match tls {
        Some((connector, name)) => Box::new(crate::tls::connect(&connector, name, socket).await?),
        None => Box::new(socket),
    })
}

/// One request on a stream that is open already, such as a Unix socket. The stream ends when the reply is dropped.
pub async fn exchange(stream: impl Stream + 'static, mut request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
    let stream: Mutex<Option<Box<dyn Stream>>> = Mutex::new(Some(Box::new(stream)));
    let client = client(move |_| ready(stream.lock().take().ok_or(io::ErrorKind::NotConnected.into())).boxed());
    let mut target = request.uri().clone().into_parts();
    (target.scheme, target.authority) = (Some(Scheme::HTTP), Some(Authority::from_static("localhost")));
    *request.uri_mut() = Uri::from_parts(target)?;
    send(&client, request).await
}

#[cfg(test)]
mod tests {
    use super::Url;

    #[test]
    fn a_url_is_read_or_refused_whole() {
        for (text, expected) in [
            ("http://localhost", Some("localhost:15672  None None")),
            ("HTTP://u@localhost:80/api/", Some(r#"localhost:80  Some("u") None"#)),
            (" https://u:@[::1]:443/mq/#/queues ", Some(r#"[::1]:443 /mq Some("u") Some("")"#)),
            ("https://%40:p@%2F@localhost", Some(r#"localhost:15671  Some("@") Some("p@/")"#)),
            ("http://u:1/pw@localhost", None),
            ("http://u:1#pw@localhost", None),
            ("http://u:1?pw@localhost", None),
            ("http://", None),
            ("amqp://localhost", None),
        ] {
            let show = |url: Url| format!("{} {} {:?} {:?}", url.address, url.prefix, url.user, url.password);
            assert_eq!(Url::parse(text).map(show).as_deref(), expected, "{text}");
        }
    }
}
