//! What a page in a browser can do, with MQTT and with STOMP.

use std::net::{SocketAddr, TcpStream};

use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message as Frame, WebSocket};

use super::*;

const WEB: &str = "mqtt.ws_listen = '127.0.0.1:0'\nstomp.ws_listen = '127.0.0.1:0'";

fn dial(address: SocketAddr, origin: Option<&str>) -> WebSocket<TcpStream> {
    dial_with(address, origin.map(|origin| ("origin", origin)))
}

fn dial_with(address: SocketAddr, header: Option<(&'static str, &str)>) -> WebSocket<TcpStream> {
    let mut request = format!("ws://{address}/ws").into_client_request().unwrap();
    if let Some((name, value)) = header {
        request.headers_mut().insert(name, value.parse().unwrap());
    }
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    tungstenite::client(request, socket).unwrap().0
}

fn ask(mut socket: WebSocket<TcpStream>, bytes: impl Into<Vec<u8>>) -> Vec<u8> {
    socket.send(Frame::binary(bytes.into())).unwrap();
    socket.read().unwrap().into_data().into()
}

#[test]
fn another_sites_page_cannot_be_a_loopback_user() {
    let broker = start(WEB);
    broker.script("add_user ann pw\nset_permissions ann .* .* .*");
    let [mqtt, stomp] = ["http/web-mqtt", "http/web-stomp"].map(|protocol| broker.listener(protocol).unwrap());
    for (origin, hello, code) in [
        (None, v3(""), 0),
        (Some("http://localhost:3000"), v3(""), 0),
        (Some("https://[::1]"), v3(""), 0),
        (Some("https://localhost.example"), v3(""), 4),
        (Some("https://localhost.example"), v3("").login("ann", "pw"), 0),
    ] {
        assert_eq!(ask(dial(mqtt, origin), hello.packet()), [0x20, 2, 0, code], "{origin:?}");
    }
    for (origin, reply) in [("http://127.0.0.1:8080", "CONNECTED"), ("null", "ERROR")] {
        assert!(ask(dial(stomp, Some(origin)), "CONNECT\n\n\0").starts_with(reply.as_bytes()), "{origin}");
    }
}

#[test]
fn a_client_behind_a_proxy_cannot_be_a_loopback_user() {
    let broker = start(WEB);
    broker.script("add_user ann pw\nset_permissions ann .* .* .*");
    let [mqtt, stomp] = ["http/web-mqtt", "http/web-stomp"].map(|protocol| broker.listener(protocol).unwrap());
    for header in [("forwarded", "for=192.0.2.1"), ("x-forwarded-for", "127.0.0.1"), ("x-real-ip", "")].map(Some) {
        for (hello, code) in [(v3(""), 4), (v3("").login("ann", "pw"), 0)] {
            assert_eq!(ask(dial_with(mqtt, header), hello.packet()), [0x20, 2, 0, code], "{header:?}");
        }
        assert!(ask(dial_with(stomp, header), "CONNECT\n\n\0").starts_with(b"ERROR"), "{header:?}");
    }
}

#[test]
fn a_large_message_may_follow_the_connect_at_once_but_text_closes_the_connection() {
    let broker = start(WEB);
    let mut subscriber = v3("s").to(&broker).subscribed("t", 0);
    let mut socket = dial(broker.listener("http/web-mqtt").unwrap(), None);
    socket.write(Frame::binary(v3("p").will("w", 0).packet())).unwrap();
    socket.write(Frame::Ping("ping".into())).unwrap();
    socket.send(Frame::binary(message("t", vec![0; 1 << 20], 0).packet(false))).unwrap();
    assert_eq!(subscriber.receive().payload.len(), 1 << 20);

    subscriber = subscriber.subscribed("wills", 0);
    socket.send(Frame::text(String::from_utf8(message("t", "text", 0).packet(false)).unwrap())).unwrap();
    subscriber.expect("wills=w/0");
}
