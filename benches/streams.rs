//! The stream protocol, against any broker: confirmed publishes, and then their replay. Both are also given as a share of
//! what this machine can append to a file, and copy from one to a socket.
//!
//! `cargo bench --bench streams -- [HOST:PORT] [--size 100] [--messages 20000000] [--batch 500] [--window 100000]`
//!
//! Without an address it starts a node. With `--cold 1`, which takes root, the page cache is dropped before each read.
//! The reader checks each chunk's checksum, and that it gets every message once and in order.

mod support;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use leveret::message::chunk::Item;
use leveret::wire::stream::{Field, Published, Request, Start, Trailing, key};
use leveret::{StreamClient, Uri};

const DEFAULTS: [(&str, u64); 5] =
    [("--size", 100), ("--messages", 20_000_000), ("--batch", 500), ("--window", 100_000), ("--cold", 0)];
/// In chunks.
const CREDIT: u16 = 100;
/// The size of a data section's start, in AMQP 1.0.
const SECTION: usize = 8;
const BLOCK: usize = 4 << 20;

type Plan = HashMap<&'static str, u64>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (mut plan, mut address) = (Plan::from(DEFAULTS), None);
    let mut words = std::env::args().skip(1).filter(|word| word != "--bench");
    while let Some(word) = words.next() {
        match plan.get_mut(word.as_str()) {
            Some(number) => *number = words.next().context("a number is missing")?.parse()?,
            None if word.starts_with('-') => bail!("there is no option {word}"),
            None => address = Some(word),
        }
    }
    ensure!(plan["--size"] >= 8, "a message has at least 8 bytes, which hold its number");
    let node = address.is_none().then(|| support::Node::start_with("stream.listen = '127.0.0.1:0'"));
    let address = node.as_ref().map(|node| node.listener("streams").to_string()).or(address).unwrap_or_default();
    let (host, port) = address.rsplit_once(':').context("expected HOST:PORT")?;
    let mut client = StreamClient::open((host, port.parse()?), &Uri::default(), "bench").await?;

    let stream = &format!("leveret-bench-{}", std::process::id());
    client.call(|id| Request::Create { id, stream, arguments: Trailing::default() }).await?;
    let times =
        async { anyhow::Ok((publish(&mut client, stream, &plan).await?, replay(&mut client, stream, &plan).await?)) };
    let times = times.await;
    client.call(|id| Request::Delete { id, stream }).await?;
    client.close().await;

    let (count, bytes) = (plan["--messages"] as f64, plan["--messages"] * (plan["--size"] + SECTION as u64 + 4));
    let ((published, replayed), (appended, copied)) = (times?, machine(bytes, &plan)?);
    for (name, time, limit) in [("confirmed publishes", published, appended), ("replay", replayed, copied)] {
        let (rate, speed) = (count / time.as_secs_f64(), |time: Duration| bytes as f64 / 1e6 / time.as_secs_f64());
        let (own, most) = (speed(time), speed(limit));
        println!(
            "{name:<20}{rate:>12.0}/s {own:>7.0} MB/s, {:.0}% of the machine's {most:.0} MB/s",
            100.0 * own / most
        );
    }
    Ok(())
}

async fn publish(client: &mut StreamClient, stream: &str, plan: &Plan) -> Result<Duration> {
    client.call(|id| Request::DeclarePublisher { id, publisher: 0, name: "", stream }).await?;
    let (size, total, batch) = (plan["--size"] as usize, plan["--messages"], plan["--batch"]);
    let mut one = Vec::new();
    (0u64, (SECTION + size) as u32, 0x0053_75b0u32, size as u32).put(&mut one);
    one.resize(one.len() + size, b'x');
    let (mut encoded, mut sent, mut confirmed, start) = (one.repeat(batch as usize), 0, 0, Instant::now());
    while confirmed < total {
        while sent < total && sent - confirmed < plan["--window"] && client.socket.unsent() < 128 << 10 {
            let count = batch.min(total - sent);
            for (id, message) in (sent..).zip(encoded.chunks_exact_mut(one.len())) {
                [0, 12 + SECTION].into_iter().for_each(|at| message[at..at + 8].copy_from_slice(&id.to_be_bytes()));
            }
            let messages = Published { count: count as u32, encoded: &encoded[..count as usize * one.len()] };
            client.send(Request::Publish { publisher: 0, messages });
            sent += count;
        }
        client.socket.transfer(true).await?;
        while let Some(frame) = client.try_receive()? {
            ensure!(frame.key != key::PUBLISH_ERROR, "the broker has refused a message");
            confirmed += if frame.key == key::PUBLISH_CONFIRM { frame.fields::<(u8, u32)>()?.1.into() } else { 0 };
        }
    }
    let time = start.elapsed();
    client.call(|id| Request::DeletePublisher { id, publisher: 0 }).await.map(|_| time)
}

async fn replay(client: &mut StreamClient, stream: &str, plan: &Plan) -> Result<Duration> {
    drop_cache(plan)?;
    let (mut next, start) = (0u64, Instant::now());
    client.subscribe(0, stream, Start::First, CREDIT).await?;
    while next < plan["--messages"] {
        let frame = client.receive().await?;
        if frame.key == key::DELIVER {
            let (_, header, mut items) = frame.chunk()?;
            let number = Item::take(&mut items).and_then(|first| first.content.get(SECTION..SECTION + 8));
            ensure!(number == Some(&next.to_be_bytes()), "message {next} is missing");
            next += u64::from(header.messages);
            client.send(Request::Credit { subscription: 0, credit: 1 });
        }
    }
    let time = start.elapsed();
    client.unsubscribe(0).await.map(|()| time)
}

fn drop_cache(plan: &Plan) -> Result<()> {
    if plan["--cold"] > 0 {
        rustix::fs::sync();
        fs::write("/proc/sys/vm/drop_caches", "1").context("cannot drop the page cache")?;
    }
    Ok(())
}

/// How long it takes to append this much with a sync after each block, and to copy it to a socket on loopback.
fn machine(bytes: u64, plan: &Plan) -> Result<(Duration, Duration)> {
    let mut file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let (mut block, start) = (vec![b'x'; BLOCK], Instant::now());
    for written in (0..bytes).step_by(BLOCK) {
        file.write_all(&block[..BLOCK.min((bytes - written) as usize)])?;
        file.as_file().sync_data()?;
    }
    let (appended, listener) = (start.elapsed(), TcpListener::bind("127.0.0.1:0")?);
    drop_cache(plan)?;
    let (source, sink, start) = (File::open(&file)?, TcpStream::connect(listener.local_addr()?)?, Instant::now());
    let sender = std::thread::spawn(move || {
        while rustix::fs::sendfile(&sink, &source, None, BLOCK)? > 0 {}
        io::Result::Ok(())
    });
    let (mut socket, _) = listener.accept()?;
    while io::Read::read(&mut socket, &mut block[..256 << 10])? > 0 {}
    ensure!(sender.join().is_ok_and(|copied| copied.is_ok()), "the copy has failed");
    Ok((appended, start.elapsed()))
}
