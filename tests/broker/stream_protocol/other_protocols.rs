//! It is one stream for all protocols.

use super::*;
use crate::amqp10::raw::{Raw, receiver};

#[test]
fn what_one_protocol_writes_the_others_read_under_the_same_offsets() {
    let broker = start();
    let (mut writer, mut amqp) = (StreamClient::writer(&broker, "", "s"), broker.client());
    writer.store(0, "a b");
    amqp.run([confirm_select(), put("s", "c"), put("s", "d")]);
    amqp.confirms(2);
    writer.store(0, "e f");
    StreamClient::reader(&broker, "s", First).expect_messages("0:a 1:b 2:c 3:d 4:e 5:f");
    let read = over_amqp(&broker, "s", json!({"x-stream-offset": 1}), 5);
    assert_eq!(summary(&read), "b c d e f");
    assert_eq!(Vec::from_iter(read.iter().map(|one| one.headers()["x-stream-offset"].clone())), [1, 2, 3, 4, 5]);

    let mut raw = Raw::connect(&broker);
    raw.attach(receiver(0, "/queues/s"));
    raw.credit(0, (0, 2), "");
    writer.store(0, "g h i");
    raw.expect("0:g, 1:h");
    raw.credit(0, (2, 1), "");
    raw.expect("2:i");
}

#[test]
fn sub_entries_of_every_compression_are_unpacked_for_amqp() {
    let snappy = |plain: &[u8]| {
        let mut encoder = snap::write::FrameEncoder::new(Vec::new());
        encoder.write_all(plain).unwrap();
        encoder.into_inner().unwrap()
    };
    let lz4 = |plain: &[u8]| {
        let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |plain: &[u8]| ruzstd::encoding::compress_to_vec(plain, ruzstd::encoding::CompressionLevel::Fastest);
    let broker = start();
    let mut writer = StreamClient::writer(&broker, "", "s");
    let entries = [
        sub_entry(0, "a b", <[u8]>::to_vec),
        sub_entry(1, "c d", gzip),
        sub_entry(2, "e f", snappy),
        sub_entry(3, "g h", lz4),
        sub_entry(4, "i j", zstd),
    ];
    writer.publish(0, 0, &entries);
    writer.answered(5);
    assert_eq!(summary(&over_amqp(&broker, "s", json!({"x-stream-offset": 1}), 9)), "b c d e f g h i j");
}

#[test]
fn a_sub_entry_that_is_too_large_or_broken_comes_packed_and_says_why() {
    let broker = start();
    let mut writer = StreamClient::writer(&broker, "", "s");
    // Members of a gzip file may follow each other.
    let bomb = sub_entry(1, "a b", |_| gzip(&[0; 1 << 20]).repeat(40));
    writer.publish(0, 0, &[bomb, sub_entry(1, "c", |_| b"no gzip".into()), entry("d")]);
    writer.answered(3);
    let read = over_amqp(&broker, "s", json!({"x-stream-offset": "first"}), 3);
    assert_eq!(read[0].headers()["x-stream-unreadable"], "it is larger than 33554432 bytes");
    assert!(read[1].headers()["x-stream-unreadable"].is_string());
    assert_eq!((read[2].text(), read[2].headers()), ("d", json!({"x-stream-offset": 3})));
}

#[test]
fn a_sub_entry_that_unpacks_to_much_is_held_in_parts_and_read_whole() {
    let broker = start();
    let mut writer = StreamClient::writer(&broker, "", "s");
    let words = Vec::from_iter((0..8000).map(|number| number.to_string()));
    // Each message gets a copy of the filter value, which makes 256 MB in all.
    let head = fields().raw([0]).count(1).raw(0u64.to_be_bytes()).text(&"v".repeat(32_000));
    writer.socket.write(&head.raw(sub_entry(1, &words.join(" "), gzip)).frame(0x02, 2));
    assert_eq!(writer.answered(1), [OK]);

    let (before, mut stalled) = (broker.status("RssAnon:"), broker.client());
    stalled.run([qos(1), consume("s", "c").args(json!({"x-stream-offset": "first"}))]);
    assert_eq!(stalled.receive(1)[0].text(), "0");
    let after = broker.status("RssAnon:");
    assert!(after < before + (64 << 10), "from {before} to {after} KiB");

    let read = over_amqp(&broker, "s", json!({"x-stream-offset": 7600}), 400);
    assert_eq!(Vec::from_iter(read.iter().map(|one| one.text().to_string())), words[7600..]);
}

#[test]
fn a_stream_of_format_1_keeps_its_messages_and_offsets() {
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/fixtures/data-0.1.0-alone.tar.gz");
    let broker = Broker::wrapped(STREAM, &["sh", "-c", r#"tar xzf "$0" && exec "$@""#, archive]);
    let mut client = StreamClient::log_in(&broker, "keeper", "secret", "/").unwrap();
    assert_eq!([client.declare(0, "w", "stream"), client.subscribe(0, "stream", (First, 9), &[])], [OK; 2]);
    client.store(1, "newer");
    client.expect_messages("0:old 1:new 2:newer");
}
