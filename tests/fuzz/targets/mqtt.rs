//! Two MQTT clients of a real broker, over pipes. Whatever they send, the broker must answer in whole packets and let go.
#![no_main]

use std::sync::Arc;

use leveret::broker::{Change, Key};
use leveret::protocol::mqtt::{self, Settings, Shared};
use leveret_fuzz::{NODE, pipe};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, WriteHalf};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const TOPICS: [&str; 5] = ["a", "a/b", "a.b/", "$SYS/a", ""];
const FILTERS: [&str; 7] = ["a", "a/+", "#", "+/b", "$share/s/a", "$share/s/#", "a/#/b"];
/// Of MQTT 5, for a CONNECT, a will, a PUBLISH and a SUBSCRIBE.
const OF_CONNECT: [&[u8]; 4] = [b"\x11\0\0\0\x3c", b"\x21\0\x01", b"\x27\0\0\0\x20", b"\x22\0\x02"];
const OF_WILL: [&[u8]; 2] = [b"\x18\0\0\0\x01", b"\x02\0\0\0\x01"];
const OF_PUBLISH: [&[u8]; 6] =
    [b"\x01\x01", b"\x02\0\0\0\0", b"\x23\0\x01", b"\x08\0\x01a", b"\x09\0\x01\xff", b"\x26\0\x01k\0\x01v"];
const OF_SUBSCRIBE: [&[u8]; 1] = [b"\x0b\x07"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    NODE.run(converse(Unstructured::new(input)));
    let broker = &NODE.connections.broker;
    for queue in broker.vhost("/").unwrap().queues() {
        let counts = queue.counts();
        assert_eq!((counts.consumers, counts.unacked), (0, 0), "a subscriber outlived its connection");
    }
    // Sessions and retained messages go with the vhost, so each input stands alone.
    let keys = [Key::Vhost("/".into()), Key::Permission { vhost: "/".into(), user: "guest".into() }];
    let definitions = keys.map(|key| broker.definition(&key).unwrap());
    broker.apply_alone(Change::Remove(Key::Vhost("/".into()))).unwrap();
    definitions.into_iter().for_each(|one| _ = broker.apply_alone(Change::Declare(one)).unwrap());
});

async fn converse(mut input: Unstructured<'_>) {
    let usual = leveret::node::mqtt_settings(&Default::default());
    let settings = Settings { max_inflight: 2, max_retained_size: 2000, max_message_size: 1000, ..usual };
    let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
    let shared = Shared::start(&NODE.connections, settings, stop.clone());
    let mut clients: [Option<(WriteHalf<DuplexStream>, bool)>; 2] = [None, None];
    while let (false, Ok(choice)) = (input.is_empty(), input.arbitrary::<u8>()) {
        let client = &mut clients[usize::from(choice & 1)];
        // The broker may have hung up, and then the client comes again.
        let is_open = match client {
            None => {
                let (mut writer, level) = (connect(&mut tasks, &shared), [5, 4, 5, 3][usize::from(choice >> 6)]);
                _ = writer.write_all(&greeting(&mut input, level).unwrap_or_default()).await;
                *client = Some((writer, level == 5));
                true
            }
            Some((writer, is_v5)) => {
                choice < 248 && writer.write_all(&step(&mut input, *is_v5).unwrap_or_default()).await.is_ok()
            }
        };
        if let Some((mut writer, _)) = client.take_if(|_| !is_open) {
            _ = writer.shutdown().await;
        }
        // Otherwise the next step comes in the same read.
        if choice & 2 == 0 {
            tokio::task::yield_now().await;
        }
    }
    for (writer, _) in clients.iter_mut().flatten() {
        _ = writer.shutdown().await;
    }
    tasks.join_all().await;
    stop.cancel();
}

fn connect(tasks: &mut JoinSet<()>, shared: &Arc<Shared>) -> WriteHalf<DuplexStream> {
    let (near, client) = pipe();
    tasks.spawn(mqtt::serve(client, NODE.connections.clone(), shared.clone(), CancellationToken::new()));
    let (mut reader, writer) = tokio::io::split(near);
    tasks.spawn(async move {
        let mut output = Vec::new();
        reader.read_to_end(&mut output).await.unwrap();
        let mut rest = &output[..];
        while let Some((kind, after)) = rest.split_first() {
            assert!(matches!(kind, 0x20 | 0x30..=0x3d | 0x40 | 0x50 | 0x62 | 0x70 | 0x90 | 0xb0 | 0xd0 | 0xe0));
            let (length, body) = after.split_at(after.iter().position(|&byte| byte < 128).unwrap() + 1);
            rest = &body[length.iter().rfold(0, |size, byte| size << 7 | usize::from(byte & 127))..];
        }
    });
    writer
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn properties(input: &mut Unstructured<'_>, is_v5: bool, choices: &[&[u8]]) -> Result<Vec<u8>> {
    if !is_v5 {
        return Ok(Vec::new());
    }
    let mask: u8 = input.arbitrary()?;
    let chosen = choices.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
    let bytes = Vec::from_iter(chosen.flat_map(|(_, property)| property.iter().copied()));
    Ok([vec![bytes.len() as u8], bytes].concat())
}

/// Sometimes with a byte changed.
fn packet(input: &mut Unstructured<'_>, kind: u8, body: &[u8]) -> Result<Vec<u8>> {
    let mut packet = match body.len() {
        size @ ..128 => vec![kind, size as u8],
        size => vec![kind, size as u8 | 128, (size >> 7) as u8],
    };
    packet.extend(body);
    if input.arbitrary::<u8>()? >= 240 {
        let index = input.choose_index(packet.len())?;
        packet[index] = input.arbitrary()?;
    }
    Ok(packet)
}

/// A CONNECT. The two clients may have the same id, and then one takes the other's session.
fn greeting(input: &mut Unstructured<'_>, level: u8) -> Result<Vec<u8>> {
    let (will, is_clean): (u8, bool) = (*input.choose(&[0, 0x04, 0x0c, 0x34])?, input.arbitrary()?);
    let mut body = text(if level == 3 { "MQIsdp" } else { "MQTT" });
    body.extend([level, will | u8::from(is_clean) << 1, 0, 0]);
    body.extend(properties(input, level == 5, &OF_CONNECT)?);
    body.extend(text(input.choose(&["x", "y", ""])?));
    if will != 0 {
        body.extend([properties(input, level == 5, &OF_WILL)?, text("a"), text("will")].concat());
    }
    packet(input, 0x10, &body)
}

/// One packet: usually a plausible one, and sometimes of any bytes at all.
fn step(input: &mut Unstructured<'_>, is_v5: bool) -> Result<Vec<u8>> {
    let id = vec![0, input.int_in_range(1..=4)?];
    let (kind, parts) = match input.int_in_range(0..=15)? {
        0..=4 => {
            let flags = *input.choose(&[0, 1, 2, 3, 4, 5, 10, 12])?;
            let (topic, id) = (text(input.choose(&TOPICS)?), if flags & 6 == 0 { Vec::new() } else { id });
            let payload = vec![b'm'; *input.choose(&[1, 0, 900, 1100])?];
            (0x30 | flags, vec![topic, id, properties(input, is_v5, &OF_PUBLISH)?, payload])
        }
        5..=7 => {
            let options = input.int_in_range(0..=2)? | if is_v5 { input.arbitrary::<u8>()? & 0x3c } else { 0 };
            (0x82, vec![id, properties(input, is_v5, &OF_SUBSCRIBE)?, text(input.choose(&FILTERS)?), vec![options]])
        }
        8 => (0xa2, vec![id, properties(input, is_v5, &[])?, text(input.choose(&FILTERS)?)]),
        9..=12 => {
            let reason = if is_v5 && input.arbitrary()? { vec![0x80] } else { Vec::new() };
            (*input.choose(&[0x40, 0x50, 0x62, 0x70])?, vec![id, reason])
        }
        13..=14 => (*input.choose(&[0xc0, 0xe0])?, Vec::new()),
        _ => (input.arbitrary()?, vec![input.arbitrary()?]),
    };
    packet(input, kind, &parts.concat())
}
