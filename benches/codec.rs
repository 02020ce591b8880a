//! The codec: a read full of publishes taken apart, and deliveries put together.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use leveret::message::{Properties, Table, Value};
use leveret::wire::{ContentHeader, Frame, FrameKind, Method};

const BATCH: u64 = 1000;

fn put_message(method: Method<'_>, properties: &[u8], body: &[u8], out: &mut Vec<u8>) {
    method.encode_frame(1, out);
    ContentHeader { class: ContentHeader::BASIC, body_size: body.len() as u64, properties }.encode_frame(1, out);
    Frame { kind: FrameKind::Body, channel: 1, payload: body }.encode(out);
}

fn decode(mut input: &[u8]) {
    while let Some(frame) = Frame::decode(input, 131_072).unwrap() {
        match frame.kind {
            FrameKind::Method => _ = black_box(Method::decode(frame.payload).unwrap()),
            FrameKind::Header => {
                black_box(Properties::decode(ContentHeader::decode(frame.payload).unwrap().properties).unwrap());
            }
            _ => _ = black_box(frame.payload),
        }
        input = &input[frame.size()..];
    }
}

fn codec(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("codec");
    group.throughput(Throughput::Elements(BATCH));
    let (exchange, routing_key) = (&b"orders"[..], &b"orders.eu.created"[..]);
    for (name, headers, size) in [("16 B", 0, 16), ("1 KiB, 10 headers", 10, 1024)] {
        let table: Table = (0..headers).map(|nth| (format!("header-{nth}"), Value::from("value"))).collect();
        let (body, mut wire) = (vec![0; size], Vec::new());
        let properties = Properties { headers: Some(table.to_raw(&mut Vec::new())), ..Properties::default() }.encode();
        let publish = Method::BasicPublish { ticket: 0, exchange, routing_key, mandatory: false, immediate: false };
        (0..BATCH).for_each(|_| put_message(publish, &properties, &body, &mut wire));
        group.bench_function(format!("decode publishes/{name}"), |bencher| bencher.iter(|| decode(black_box(&wire))));
        group.bench_function(format!("encode deliveries/{name}"), |bencher| {
            bencher.iter(|| {
                wire.clear();
                for delivery_tag in 1..=BATCH {
                    let (consumer_tag, redelivered) = ("worker", false);
                    let deliver =
                        Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key };
                    put_message(deliver, &properties, &body, black_box(&mut wire));
                }
            })
        });
    }
}

criterion_group!(benches, codec);
criterion_main!(benches);
