//! The PROXY protocol, by which a load balancer says who its client is.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::mqtt::client::v3;
use crate::support::*;

const OUTSIDE: &[u8] = b"PROXY TCP4 192.0.2.1 192.0.2.2 7 5672\r\n";
const LOCAL: &[u8] = b"PROXY TCP4 127.0.0.9 127.0.0.1 7 5672\r\n";

fn binary(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
    [b"\r\n\r\n\0\r\nQUIT\n", &[0x20 | command, family, 0, rest.len() as u8][..], rest].concat()
}

#[test]
fn the_headers_address_is_listed_and_decides_who_is_local() {
    let broker = Broker::with_config("amqp.proxy_protocol = true");
    broker.script("add_user a b");
    broker.script("set_permissions a .* .* .*");
    let connect = |header: &[u8], login: &[u8]| {
        let mut client = Client::connect(broker.address);
        // In pieces, as a slow network would bring it.
        header.chunks(5).for_each(|piece| client.write(piece));
        client.greet();
        client.log_in("PLAIN", login, Tune::default(), "/").map(|()| client)
    };
    let with_extension = [192, 0, 2, 1, 192, 0, 2, 2, 0, 7, 0, 8, 4, 0, 2, 0, 0];
    for (header, host, is_local) in [
        (OUTSIDE.to_vec(), "192.0.2.1", false),
        (b"PROXY TCP6 2001:db8::1 2001:db8::2 7 5672\r\n".to_vec(), "2001:db8::1", false),
        (binary(1, 0x11, &with_extension), "192.0.2.1", false),
        (LOCAL.to_vec(), "127.0.0.9", true),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1", true),
        (binary(0, 0, &[]), "127.0.0.1", true),
        (binary(0, 0x11, &[]), "127.0.0.1", true),
        (binary(0, 0x11, &with_extension), "127.0.0.1", true),
    ] {
        assert_eq!(connect(&header, b"\0guest\0guest").is_ok(), is_local, "{host}");
        let _client = connect(&header, b"\0a\0b").unwrap();
        eventually(format!("a\t{host}\n"), || broker.script("list_connections -s user peer_host"));
    }
    for (header, cause) in [
        (b"AMQP\0\0\x09\x01".to_vec(), "the client has sent none"),
        (b"PROXY TCP4 a b 1 2\r\n".to_vec(), "it is malformed"),
        ([b"PROXY ", &[b'a'; 200][..]].concat(), "it is malformed"),
        (binary(1, 0x11, &[1, 2]), "it is malformed"),
    ] {
        let (before, mut client) = (broker.log().len(), Client::connect(broker.address));
        client.write(&header);
        assert!(client.frame().is_err());
        eventually(true, || broker.log()[before..].contains(cause));
    }
}

#[test]
fn each_messaging_listener_can_take_a_header() {
    let section = "listen = '127.0.0.1:0'\nws_listen = '127.0.0.1:0'\nproxy_protocol = true\nws_proxy_protocol = true\n\
                   ws_path = '/here'";
    let broker = Broker::with_config(&format!("[mqtt]\n{section}\n[stomp]\n{section}"));
    let upgrade = b"GET /here HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
                    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    let rows: [(_, &[u8], &[u8], &[u8]); 6] = [
        ("stomp", LOCAL, b"CONNECT\n\n\0", b"CONNECTED"),
        ("stomp", OUTSIDE, b"CONNECT\n\n\0", b"ERROR"),
        ("mqtt", LOCAL, &v3("a").packet(), b"\x20\x02\0\0"),
        ("mqtt", OUTSIDE, &v3("a").packet(), b"\x20\x02\0\x04"),
        ("http/web-mqtt", OUTSIDE, upgrade, b"HTTP/1.1 101"),
        ("http/web-stomp", OUTSIDE, upgrade, b"HTTP/1.1 101"),
    ];
    for (protocol, header, request, expected) in rows {
        let mut socket = TcpStream::connect(broker.listener(protocol).unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(&[header, request].concat()).unwrap();
        let mut reply = vec![0; expected.len()];
        socket.read_exact(&mut reply).unwrap();
        assert_eq!(reply, expected, "{protocol}");
    }
}
