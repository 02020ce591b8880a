//! The listeners: the node's own socket, and TCP with or without TLS.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_http::timeout::TimeoutBody;

use super::http::{Api, Peer, Remote};
use super::paths::Paths;
use super::site::Site;
use crate::endpoint::Stream;
use crate::tls::{Acceptor, Audience};
use crate::transport::accept;
use crate::trust;

/// How long requests that are under way may delay a stop.
const GRACE: Duration = Duration::from_secs(2);
const OPERATOR_TIMEOUT: Duration = Duration::from_secs(60);
/// For the request line and the headers together.
const MAX_HEAD: usize = 64 << 10;

#[derive(Clone)]
pub struct Settings {
    pub tls: Option<Arc<Acceptor>>,
    pub paths: Paths,
    /// For a TLS handshake, for a request's headers, and for any pause in a body or in reading a reply.
    pub timeout: Duration,
    /// One too many waits to be accepted.
    pub connection_max: usize,
    /// The file descriptors that clients of any protocol may take.
    pub sockets: Arc<Semaphore>,
}

/// Serves the node's owner until the node stops. Being able to open the socket is all the login there is.
pub async fn listen_for_owner(listener: UnixListener, api: Arc<Api>) {
    let router = Site::Management.routes().into_router(&api).layer(Extension(Peer::Owner));
    let server = axum::serve(listener, router).with_graceful_shutdown(api.stop.clone().cancelled_owned());
    let overdue = async {
        api.stop.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        // The server deals with failed accepts itself, and never returns an error.
        _ = server => {}
        () = overdue => {}
    }
}

/// Serves those who have come through the cluster's port. The cookie has shown that they run the cluster.
pub async fn serve_operators(mut streams: mpsc::Receiver<trust::Stream>, api: Arc<Api>) {
    let (router, connections) = (Site::Management.routes().into_router(&api), TaskTracker::new());
    while let Some(Some(stream)) = api.stop.run_until_cancelled(streams.recv()).await {
        connections.spawn(serve_http(
            Box::new(stream),
            Peer::Owner,
            router.clone(),
            OPERATOR_TIMEOUT,
            api.stop.clone(),
        ));
    }
    connections.close();
    _ = timeout(GRACE, connections.wait()).await;
}

/// Serves the network until `stop`.
pub async fn listen(listener: TcpListener, site: Site, api: Arc<Api>, settings: Settings, stop: CancellationToken) {
    let (router, connections) = (settings.paths.clone().around(site.routes().into_router(&api)), TaskTracker::new());
    let permits = Arc::new(Semaphore::new(settings.connection_max.min(Semaphore::MAX_PERMITS)));
    let accepting = async {
        let mut warned = None;
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let (socket, address, descriptor) = accept(&listener, &settings.sockets, &mut warned).await;
            let served = serve(socket, address, router.clone(), settings.clone(), stop.clone());
            connections.spawn(async move {
                served.await;
                drop((permit, descriptor));
            });
        }
    };
    stop.run_until_cancelled(accepting).await;
    drop(listener);
    connections.close();
    _ = timeout(GRACE, connections.wait()).await;
}

async fn serve(socket: TcpStream, address: SocketAddr, router: Router, settings: Settings, stop: CancellationToken) {
    // These fail only if the peer has gone.
    let Ok(local) = socket.local_addr() else { return };
    _ = socket.set_nodelay(true);
    // Ends a client that does not read its reply.
    #[cfg(target_os = "linux")]
    let _ =
        rustix::net::sockopt::set_tcp_user_timeout(&socket, settings.timeout.as_millis().min(i32::MAX as u128) as u32);
    let remote = Peer::Remote(Remote { address, local_port: local.port(), tls: settings.tls.is_some() });
    let Some(acceptor) = &settings.tls else {
        return serve_http(Box::new(socket), remote, router, settings.timeout, stop).await;
    };
    match stop.run_until_cancelled(timeout(settings.timeout, acceptor.accept(socket, Audience::Web))).await {
        Some(Ok(Ok((stream, _)))) => serve_http(Box::new(stream), remote, router, settings.timeout, stop).await,
        Some(Ok(Err(error))) => tracing::info!(peer = %address, %error, "an HTTPS handshake failed"),
        Some(Err(_)) | None => {}
    }
}

/// The stream is boxed, so that hyper's server is compiled once for all kinds.
async fn serve_http(stream: Box<dyn Stream>, peer: Peer, router: Router, limit: Duration, stop: CancellationToken) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<_>| {
        request.extensions_mut().insert(peer);
        router.call(request.map(|body| TimeoutBody::new(limit, body)))
    });
    let mut builder = http1::Builder::new();
    // A relayed request has its caller's token, in base64 once more.
    let max_head = if matches!(peer, Peer::Owner) { 2 * MAX_HEAD } else { MAX_HEAD };
    builder.timer(TokioTimer::new()).header_read_timeout(limit).max_header_size(max_head);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    // An error here is the client's: it has been answered, or has gone.
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        _ = timeout(GRACE, connection).await;
    }
}
