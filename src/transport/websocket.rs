//! A WebSocket as a byte stream: the messages that arrive are joined, and each write leaves as one message.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::header::{ORIGIN, SEC_WEBSOCKET_PROTOCOL};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode, Uri};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message, Utf8Bytes};
use tokio_tungstenite::{WebSocketStream, accept_hdr_async_with_config};

use super::accepted::{Failure, Transport, Via, has_left};
use super::proxy::is_proxied;

/// Every connection holds one, idle or not.
const READ_BUFFER: usize = 4 << 10;
/// How much is read from a client that has had no answer yet: room for the largest CONNECT.
const MAX_BEFORE_LOGIN: usize = 512 << 10;

pub struct WebSocket {
    pub path: String,
    pub dialect: Dialect,
    /// For one WebSocket message from the client, which is held whole.
    pub max_message_size: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Mqtt,
    Stomp,
}

impl Dialect {
    /// The best first.
    fn subprotocols(self) -> &'static [&'static str] {
        match self {
            Self::Mqtt => &["mqtt", "mqttv3.1"],
            Self::Stomp => &["v12.stomp", "v11.stomp", "v10.stomp"],
        }
    }
}

fn is_on_loopback(origin: &HeaderValue) -> bool {
    let is_loopback = |host: &str| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
    };
    Uri::try_from(origin.as_bytes()).is_ok_and(|origin| origin.host().is_some_and(is_loopback))
}

/// Answers the client's request, and notes whose it is.
struct Upgrade<'a> {
    path: &'a str,
    dialect: Dialect,
    via: &'a mut Via,
}

impl Callback for Upgrade<'_> {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let refuse = |status, text: String| {
            let mut refusal = ErrorResponse::new(Some(text));
            *refusal.status_mut() = status;
            refusal
        };
        if request.uri().path() != self.path {
            return Err(refuse(StatusCode::NOT_FOUND, format!("the path must be {}", self.path)));
        }
        if is_proxied(request.headers()) {
            *self.via = Via::Proxy;
        } else if !request.headers().get_all(ORIGIN).iter().all(is_on_loopback) {
            *self.via = Via::OtherSite;
        }
        let headers = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL);
        let offered: Vec<_> =
            headers.iter().flat_map(HeaderValue::to_str).flat_map(|list| list.split(',')).map(str::trim).collect();
        match self.dialect.subprotocols().iter().find(|name| offered.contains(name)) {
            Some(name) => _ = response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name)),
            // Many STOMP clients name none.
            None if offered.is_empty() => {}
            None => {
                let text = format!("the subprotocol must be one of {}", self.dialect.subprotocols().join(", "));
                return Err(refuse(StatusCode::BAD_REQUEST, text));
            }
        }
        Ok(response)
    }
}

impl WebSocket {
    pub(super) async fn accept(&self, transport: Box<dyn Transport>) -> Result<(Box<dyn Transport>, Via), Failure> {
        let most = Some(self.max_message_size);
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER).write_buffer_size(0);
        let config = config.max_message_size(most).max_frame_size(most);
        let (dialect, mut via) = (self.dialect, Via::WebSocket);
        let transport = Limited { transport, left: MAX_BEFORE_LOGIN };
        let accepted =
            accept_hdr_async_with_config(transport, Upgrade { path: &self.path, dialect, via: &mut via }, Some(config))
                .await;
        match accepted {
            Ok(messages) => Ok((Box::new(Stream { messages, unread: Bytes::new(), dialect, owes_pong: false }), via)),
            Err(Error::Protocol(ProtocolError::HandshakeIncomplete)) => Err(Failure::Probe),
            Err(Error::Io(error)) if has_left(&error) => Err(Failure::Probe),
            Err(Error::Http(refusal)) => {
                Err(Failure::WebSocket(String::from_utf8_lossy(&refusal.into_body().unwrap_or_default()).into()))
            }
            Err(error) => Err(Failure::WebSocket(error.to_string())),
        }
    }
}

struct Stream {
    messages: WebSocketStream<Limited>,
    /// The rest of the last message.
    unread: Bytes,
    dialect: Dialect,
    owes_pong: bool,
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            // The library would pile up the pongs for a client that does not read them.
            if self.owes_pong {
                ready!(self.as_mut().poll_flush(context))?;
                self.owes_pong = false;
            }
            match ready!(self.messages.poll_next_unpin(context)).transpose().map_err(io::Error::other)? {
                Some(Message::Text(_)) if self.dialect == Dialect::Mqtt => {
                    return Poll::Ready(Err(io::Error::other("MQTT comes in binary messages")));
                }
                Some(message @ (Message::Text(_) | Message::Binary(_))) => self.unread = message.into_data(),
                Some(Message::Ping(_)) => self.owes_pong = true,
                // The library answers a close, on the next read.
                Some(_) => {}
                None => return Poll::Ready(Ok(())),
            }
        }
        let size = self.unread.len().min(out.remaining());
        out.put_slice(&self.unread.split_to(size));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    /// Takes all of `slices` or nothing, and nothing until the last message has left.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.messages.poll_ready_unpin(context)).map_err(io::Error::other)?;
        // The protocol has seen the login: it now either knows the client, or hangs up.
        self.messages.get_mut().left = usize::MAX;
        let bytes = Bytes::from(slices.iter().map(|slice| &**slice).collect::<Vec<_>>().concat());
        let size = bytes.len();
        let text = (self.dialect == Dialect::Stomp).then(|| Utf8Bytes::try_from(bytes.clone()).ok()).flatten();
        self.messages.start_send_unpin(text.map_or(Message::Binary(bytes), Message::Text)).map_err(io::Error::other)?;
        Poll::Ready(Ok(size))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_flush_unpin(context).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_close_unpin(context).map_err(io::Error::other)
    }
}

/// The library holds a message whole, so the protocols' own limits on a stranger would come too late.
struct Limited {
    transport: Box<dyn Transport>,
    left: usize,
}

impl AsyncRead for Limited {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        // This needs no waker. The task reads again after it has written its answer, or else its handshake times out.
        if self.left == 0 {
            return Poll::Pending;
        }
        let before = out.filled().len();
        ready!(Pin::new(&mut self.transport).poll_read(context, out))?;
        self.left = self.left.saturating_sub(out.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Limited {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_client_that_reads_nothing_cannot_have_the_broker_hold_much() {
        let (large, ping) = (Message::binary(vec![0; 1 << 20]), Message::Ping(vec![0; 125].into()));
        for (case, answered, message, times, is_taken) in [
            ("a large message", true, &large, 1, true),
            ("a large message from a stranger", false, &large, 1, false),
            ("as many pings as there is room to answer", true, &ping, 400, true),
            ("more pings", true, &ping, 2000, false),
        ] {
            let (near, far) = tokio::io::duplex(64 << 10);
            let websocket = WebSocket { path: "/ws".into(), dialect: Dialect::Mqtt, max_message_size: 16 << 20 };
            let accept = websocket.accept(Box::new(far));
            let (client, server) = tokio::join!(tokio_tungstenite::client_async("ws://broker/ws", near), accept);
            let (mut client, mut server) = (client.unwrap().0, server.unwrap().0);
            if answered {
                server.write_all(b"welcome").await.unwrap();
            }
            let mut sending = pin!(async {
                for _ in 0..times {
                    client.send(message.clone()).await.unwrap();
                }
            });
            let mut sent = false;
            for _ in 0..1000 {
                sent = sent || sending.as_mut().now_or_never().is_some();
                _ = server.read(&mut [0; 64]).now_or_never();
                tokio::task::yield_now().await;
            }
            assert_eq!(sent, is_taken, "{case}");
        }
    }
}
