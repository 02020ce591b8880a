//! Proxies that make a leveret answer as a RabbitMQ would.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use crate::support::*;

fn listen(serve: impl Fn(TcpStream) + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || listener.incoming().flatten().for_each(serve));
    address
}

/// The management API of a RabbitMQ. `edit` gets each route and its answer, which is null for 404.
pub fn rabbitmq_api(source: &Broker, edit: impl Fn(&str, &mut Value) + Send + 'static) -> SocketAddr {
    let api = source.http();
    listen(move |mut socket| {
        let lines = BufReader::new(&socket).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let route = head[0].split(' ').nth(1).unwrap().strip_prefix("/api/").unwrap();
        let reply = api.send(&format!("GET {route}"), "");
        let mut answer = if reply.status == 200 { reply.json() } else { Value::Null };
        if route == "definitions" {
            answer["product_name"] = "RabbitMQ".into();
            answer["global_parameters"] = json!([{"name": "internal_cluster_id", "value": "rabbitmq-cluster-id-1"}]);
        }
        edit(route, &mut answer);
        _ = write!(socket, "HTTP/1.0 {} \r\n\r\n{answer}", if answer.is_null() { 404 } else { 200 });
    })
}

fn read_frame(from: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 7];
    from.read_exact(&mut frame)?;
    frame.resize(8 + u32::from_be_bytes(frame[3..].try_into().unwrap()) as usize, 0);
    from.read_exact(&mut frame[7..]).map(|()| frame)
}

fn is_method(frame: &[u8], class: u8, method: u8) -> bool {
    frame[0] == 1 && frame[7..11] == [0, class, 0, method]
}

/// AMQP on which a passive declare needs the permission to configure, as in RabbitMQ 4.2.6, for a user who lacks that.
/// No message whose body is `packed` is delivered, as if it were in a compressed sub-batch.
pub fn strict_amqp(source: &Broker) -> SocketAddr {
    let target = source.address;
    listen(move |client| {
        let broker = TcpStream::connect(target).unwrap();
        type Carry = fn(&mut TcpStream, &mut TcpStream) -> io::Result<()>;
        let copies = [client.try_clone().unwrap(), broker.try_clone().unwrap()];
        for ([mut from, mut to], carry) in [(copies, carry_requests as Carry), ([broker, client], carry_replies)] {
            _ = to.set_nodelay(true);
            thread::spawn(move || (carry(&mut from, &mut to), to.shutdown(Shutdown::Both)));
        }
    })
}

fn carry_requests(from: &mut TcpStream, to: &mut TcpStream) -> io::Result<()> {
    io::copy(&mut from.take(8), to)?;
    loop {
        let mut frame = read_frame(from)?;
        // The flags follow a queue's name, or an exchange's name and type. The lowest is `passive`.
        for (class, names) in [(50, 1), (40, 2)] {
            if is_method(&frame, class, 10) {
                let flags = (0..names).fold(13, |at, _| at + 1 + usize::from(frame[at]));
                frame[flags] &= !1;
            }
        }
        to.write_all(&frame)?;
    }
}

fn carry_replies(from: &mut TcpStream, to: &mut TcpStream) -> io::Result<()> {
    loop {
        let mut frames = read_frame(from)?;
        if is_method(&frames, 60, 60) {
            frames.extend([read_frame(from)?, read_frame(from)?].concat());
        }
        if !frames.ends_with(b"packed\xCE") {
            to.write_all(&frames)?;
        }
    }
}
