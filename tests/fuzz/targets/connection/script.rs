//! Turns a fuzzer's bytes into frames that are mostly legal, with few enough names that they meet.

use leveret::message::{Properties, Table, Value};
use leveret::wire::{ContentHeader, Frame, FrameKind, Long, Method, Method::*, PROTOCOL_HEADER};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

const QUEUES: &[&str] = &["a", "b", "c", "", "amq.rabbitmq.reply-to"];
const EXCHANGES: &[&str] = &["", "x", "y", "amq.topic", "amq.fanout", "amq.headers"];
const KINDS: &[&str] = &["direct", "fanout", "topic", "headers"];
const KEYS: &[&str] = &["a", "b", "c", "", "a.b", "#", "*.b", "#.#.a"];
#[rustfmt::skip]
const FIELDS: &[&str] = &[
    "x-dead-letter-exchange", "x-dead-letter-routing-key", "x-message-ttl", "x-max-length", "x-max-length-bytes",
    "x-max-priority", "x-overflow", "x-queue-type", "x-single-active-consumer", "x-delivery-limit", "x-expires",
    "x-consumer-timeout", "x-dead-letter-strategy", "x-max-age", "x-stream-offset", "x-priority", "x-match",
    "alternate-exchange", "CC", "BCC", "x-death", "x-delivery-count", "count", "queue", "reason",
];
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", "a", "b", "x", "amq.fanout", "quorum", "stream", "reject-publish", "reject-publish-dlx", "at-least-once",
    "first", "last", "1s", "any", "all-with-x", "expired", "rejected",
];

/// Logs in and opens two channels. Now and then one byte of that is wrong.
pub fn handshake(input: &mut Unstructured<'_>) -> Vec<u8> {
    let (mut out, mut buffer) = (PROTOCOL_HEADER.to_vec(), Vec::new());
    let capabilities = Table::from_iter([("consumer_cancel_notify", Value::Bool(true))]);
    let properties = Table::from_iter([("capabilities", Value::Table(capabilities))]).to_raw(&mut buffer);
    for (channel, method) in [
        (0, ConnectionStartOk { properties, mechanism: "PLAIN", response: Long(b"\0guest\0guest"), locale: b"" }),
        (0, ConnectionTuneOk { channel_max: 2, frame_max: 8192, heartbeat: 0 }),
        (0, ConnectionOpen { vhost: "/", reserved: b"", insist: false }),
        (1, ChannelOpen { reserved: b"" }),
        (2, ChannelOpen { reserved: b"" }),
    ] {
        method.encode_frame(channel, &mut out);
    }
    if let Ok((0xF0.., at, byte)) = input.arbitrary::<(u8, u8, u8)>() {
        out.iter_mut().skip(at.into()).take(1).for_each(|old| *old = byte);
    }
    out
}

pub fn step(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let (kind, bits, names): (u8, u8, u16) = input.arbitrary()?;
    let [a, b, c, d, e, f, second, _] = std::array::from_fn(|bit| bits >> bit & 1 == 1);
    let pick = |from: &[&'static str], shift: u16| from[usize::from(names >> shift & 7) % from.len()];
    let (queue, exchange, routing_key, other) =
        (pick(QUEUES, 0), pick(EXCHANGES, 3), pick(KEYS, 6), pick(EXCHANGES, 9));
    let (channel, ticket, delivery_tag, consumer_tag) = (1 + u16::from(second), 0, u64::from(names & 15), routing_key);
    let (mut out, mut buffer) = (Vec::new(), Vec::new());
    let arguments = if f { table(input, 0)? } else { Table::default() }.to_raw(&mut buffer);
    let method = match kind % 32 {
        0..3 => {
            QueueDeclare { ticket, queue, passive: a, durable: b, exclusive: c, auto_delete: d, no_wait: e, arguments }
        }
        3 => QueueBind { ticket, queue, exchange, routing_key, no_wait: a, arguments },
        4 => QueueUnbind { ticket, queue, exchange, routing_key, arguments },
        5 => QueuePurge { ticket, queue, no_wait: a },
        6 => QueueDelete { ticket, queue, if_unused: a, if_empty: b, no_wait: c },
        7 => {
            let kind = pick(KINDS, 0);
            ExchangeDeclare {
                ticket,
                exchange,
                kind,
                passive: a,
                durable: b,
                auto_delete: c,
                internal: d,
                no_wait: e,
                arguments,
            }
        }
        8 => ExchangeDelete { ticket, exchange, if_unused: a, no_wait: b },
        9 => ExchangeBind { ticket, destination: other, source: exchange, routing_key, no_wait: a, arguments },
        10 => ExchangeUnbind { ticket, destination: other, source: exchange, routing_key, no_wait: a, arguments },
        11 => BasicQos { prefetch_size: 0, prefetch_count: names & 3, global: a },
        12 | 13 => BasicConsume {
            ticket,
            queue,
            consumer_tag,
            no_local: false,
            no_ack: a,
            exclusive: b,
            no_wait: c,
            arguments,
        },
        14 => BasicCancel { consumer_tag, no_wait: a },
        15 => BasicGet { ticket, queue, no_ack: a },
        16 => BasicAck { delivery_tag, multiple: a },
        17 => BasicReject { delivery_tag, requeue: a },
        18 => BasicNack { delivery_tag, multiple: a, requeue: b },
        19 => BasicRecover { requeue: true },
        20 => ConfirmSelect { no_wait: a },
        21 => TxSelect {},
        22 => TxCommit {},
        23 => TxRollback {},
        24 => {
            let close = ChannelClose { code: 200, text: b"", class: 0, method: 0 };
            if a { close } else { ChannelCloseOk {} }.encode_frame(channel, &mut out);
            ChannelOpen { reserved: b"" }
        }
        25 => {
            let kind = *input.choose(&[FrameKind::Method, FrameKind::Header, FrameKind::Body, FrameKind::Heartbeat])?;
            Frame { kind, channel: names & 3, payload: input.bytes(usize::from(bits & 31))? }.encode(&mut out);
            return Ok(out);
        }
        26 if a => return Ok(input.bytes(usize::from(names & 15))?.to_vec()),
        26 => {
            let close = ConnectionClose { code: 200, text: b"", class: 0, method: 0 };
            if b { close } else { ConnectionCloseOk {} }.encode_frame(0, &mut out);
            return Ok(out);
        }
        _ => {
            let properties = Properties {
                headers: f.then_some(arguments),
                delivery_mode: b.then_some(2),
                priority: Some((names >> 12) as u8),
                expiration: c.then_some(pick(&["0", "1", "60000", "x"], 9).as_bytes()),
                reply_to: d.then_some(queue.as_bytes()),
                ..Properties::default()
            };
            let (exchange, routing_key) = (exchange.as_bytes(), routing_key.as_bytes());
            let publish = BasicPublish { ticket, exchange, routing_key, mandatory: a, immediate: false };
            let size = *input.choose(&[0, 1, 2, 100, 9000, 40_000, 50_001])?;
            return Ok(message(channel, publish, &properties.encode(), size, e && kind % 32 == 31));
        }
    };
    method.encode_frame(channel, &mut out);
    Ok(out)
}

fn message(channel: u16, publish: Method<'_>, properties: &[u8], size: usize, unfinished: bool) -> Vec<u8> {
    let mut out = Vec::new();
    publish.encode_frame(channel, &mut out);
    let body_size = size as u64 + u64::from(unfinished);
    ContentHeader { class: ContentHeader::BASIC, body_size, properties }.encode_frame(channel, &mut out);
    vec![0; size].chunks(8184).for_each(|payload| Frame { kind: FrameKind::Body, channel, payload }.encode(&mut out));
    out
}

fn table(input: &mut Unstructured<'_>, depth: u8) -> Result<Table> {
    (0..input.int_in_range(1..=4)?).map(|_| Ok((*input.choose(FIELDS)?, value(input, depth)?))).collect()
}

fn value(input: &mut Unstructured<'_>, depth: u8) -> Result<Value> {
    Ok(match input.int_in_range(0..=if depth < 3 { 9 } else { 7 })? {
        0 | 1 => Value::I32(input.int_in_range(0..=3)?),
        2 | 3 => (*input.choose(WORDS)?).into(),
        4 => Value::Bool(input.arbitrary()?),
        5 => Value::I64(*input.choose(&[-1, 255, 10_000, i64::MIN, i64::MAX])?),
        6 => Value::Timestamp(*input.choose(&[0, u64::MAX])?),
        7 => input.choose(&[Value::Void, Value::F64(f64::NAN)])?.clone(),
        8 => Value::Array((0..input.int_in_range(0..=3)?).map(|_| value(input, depth + 1)).collect::<Result<_>>()?),
        _ => Value::Table(table(input, depth + 1)?),
    })
}
