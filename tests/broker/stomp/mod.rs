//! What a STOMP client sees. Frames are written here with `|` for a line end.

mod acks;
mod filters;
mod messages;
mod node;
mod refusals;
mod stomp_py;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::support::*;

const LISTEN: &str = "stomp.listen = '127.0.0.1:0'\n";

fn broker() -> Broker {
    Broker::with_config(LISTEN)
}

pub struct Stomp(BufReader<TcpStream>);

#[derive(Debug)]
pub struct Frame {
    /// The command and the headers, still escaped, each followed by `|`.
    head: String,
    body: Vec<u8>,
}

impl Frame {
    fn get(&self, name: &str) -> Option<&str> {
        self.head.split('|').find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

impl Stomp {
    fn dial(broker: &Broker) -> Self {
        let socket = TcpStream::connect(broker.listener("stomp").unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self(BufReader::new(socket))
    }

    #[track_caller]
    fn connect(broker: &Broker) -> Self {
        Self::connect_with(broker, "accept-version:1.2").0
    }

    #[track_caller]
    pub fn connect_with(broker: &Broker, headers: &str) -> (Self, Frame) {
        let mut client = Self::dial(broker);
        client.send(&format!("CONNECT|{headers}"), "");
        let connected = client.expect("CONNECTED");
        (client, connected)
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    pub fn send(&mut self, head: &str, body: &str) {
        self.write(format!("{}\n\n{body}\0", head.replace('|', "\n")).as_bytes());
    }

    /// Sends a frame, and waits for its receipt, which must be the next to come.
    #[track_caller]
    pub fn call(&mut self, head: &str, body: &str) {
        self.send(&format!("{head}|receipt:r"), body);
        self.expect("RECEIPT|receipt-id:r|");
    }

    /// `None` once the broker has hung up.
    fn next(&mut self) -> Option<Frame> {
        let lines = self.0.by_ref().lines().map(Result::unwrap).skip_while(String::is_empty);
        let head: String = lines.take_while(|line| !line.is_empty()).map(|line| line + "|").collect();
        let mut frame = Some(Frame { head, body: Vec::new() }).filter(|frame| !frame.head.is_empty())?;
        frame.body = vec![0; frame.get("content-length").map_or(0, |length| length.parse().unwrap()) + 1];
        self.0.read_exact(&mut frame.body).unwrap();
        assert_eq!(frame.body.pop(), Some(0));
        Some(frame)
    }

    #[track_caller]
    pub fn expect(&mut self, start: &str) -> Frame {
        let frame = self.next().expect("the broker hung up");
        assert!(frame.head.starts_with(start), "expected {start}, got {} {}", frame.head, frame.text());
        frame
    }

    /// Checks the next bodies, with a star on each that was redelivered, and returns what acknowledges them.
    #[track_caller]
    pub fn messages(&mut self, expected: &str) -> Vec<String> {
        let frames: Vec<_> = expected.split(' ').map(|_| self.expect("MESSAGE")).collect();
        let word = |frame: &Frame| frame.text() + if frame.get("redelivered") == Some("true") { "*" } else { "" };
        assert_eq!(frames.iter().map(word).collect::<Vec<_>>().join(" "), expected);
        frames.iter().map(|frame| frame.get("message-id").unwrap().into()).collect()
    }

    #[track_caller]
    fn disconnect(mut self) {
        self.call("DISCONNECT", "");
        assert!(self.next().is_none());
    }
}
