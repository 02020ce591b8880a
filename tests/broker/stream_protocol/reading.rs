use super::*;

#[test]
fn a_subscription_starts_at_each_kind_of_offset() {
    let broker = start();
    let mut writer = StreamClient::writer(&broker, "", "s");
    writer.store(0, "a b");
    let first_time = StreamClient::reader(&broker, "s", First).chunk().time;
    broker.client().outlast(20);
    writer.store(0, "c d");
    writer.store(0, "e f");
    let rows = [
        (First, "0:a 1:b 2:c 3:d 4:e 5:f 6:g"),
        (Offset(3), "2:c 3:d 4:e 5:f 6:g"),
        (Time(0), "0:a 1:b 2:c 3:d 4:e 5:f 6:g"),
        (Time(first_time + 10), "2:c 3:d 4:e 5:f 6:g"),
        (Last, "4:e 5:f 6:g"),
        (Next, "6:g"),
        (Offset(1000), "6:g"),
        (Time(first_time * 2), "6:g"),
    ];
    let readers = rows.map(|(start, expected)| (StreamClient::reader(&broker, "s", start), expected));
    writer.store(0, "g");
    readers.into_iter().for_each(|(mut reader, expected)| reader.expect_messages(expected));
    let stats = writer.stats("s").unwrap();
    assert_eq!((stats["first_chunk_id"], stats["committed_chunk_id"]), (0, 6));
}

#[test]
fn credit_counts_chunks() {
    let broker = start();
    let mut client = StreamClient::writer(&broker, "", "s");
    ["a b", "c", "d"].into_iter().for_each(|words| client.store(0, words));
    assert_eq!(client.subscribe(3, "s", (First, 1), &[]), OK);
    client.expect_messages("0:a 1:b");
    client.expect_nothing();
    client.credit(3, 1);
    assert_eq!(client.chunk().subscription, 3);
    client.expect_nothing();

    assert_eq!(client.subscribe(3, "s", (First, 1), &[]), 0x03);
    assert_eq!(client.subscribe(4, "absent", (First, 1), &[]), NO_STREAM);
    assert_eq!([(); 2].map(|()| client.code(0x0c, fields().raw([3]))), [OK, 0x04]);
    client.credit(3, 1);
    client.expect("credit 0x04");
}

#[test]
fn a_stored_offset_may_go_back_takes_no_offset_and_survives_a_crash() {
    let mut broker = start();
    let mut client = StreamClient::writer(&broker, "", "s");
    assert_eq!([client.offset("r", "s"), client.offset("r", "absent")], [Err(NO_OFFSET), Err(NO_STREAM)]);
    for offset in [0, 40, 7] {
        client.store_offset("r", "s", offset);
        assert_eq!(client.offset("r", "s"), Ok(offset));
    }
    client.store(0, "a");
    broker.crash();
    let mut reader = StreamClient::reader(&broker, "s", First);
    reader.expect_messages("0:a");
    assert_eq!([reader.offset("r", "s"), reader.sequence("r", "s")], [Ok(7), Ok(0)]);
}

#[test]
fn a_filter_sends_a_chunk_from_its_first_match_to_its_last() {
    let broker = start();
    let mut writer = StreamClient::writer(&broker, "", "s");
    for chunk in [&["us", "eu", "us", "eu", "", "us"][..], &["us"], &[""], &["uk"]] {
        let start = fields().raw([0]).count(chunk.len());
        let frame = (0u64..).zip(chunk).fold(start, |all, (id, value)| {
            all.raw(id.to_be_bytes()).text(value).raw(entry(if value.is_empty() { "none" } else { value }))
        });
        writer.socket.write(&frame.frame(0x02, 2));
        writer.answered(chunk.len());
    }
    for (unfiltered, expected) in [("false", "1:eu 2:us 3:eu 8:uk"), ("true", "1:eu 2:us 3:eu 4:none 7:none 8:uk")] {
        let mut reader = StreamClient::connect(&broker);
        let filter = [("filter.0", "eu"), ("filter.1", "uk"), ("match-unfiltered", unfiltered)];
        assert_eq!(reader.subscribe(0, "s", (First, 9), &filter), OK);
        reader.expect_messages(expected);
    }
    let arguments = json!({"x-stream-offset": "first", "x-stream-filter": ["eu", "uk"]});
    assert_eq!(summary(&over_amqp(&broker, "s", arguments, 3)), "eu eu uk");
}

#[test]
fn deleting_a_stream_frees_the_ids_of_its_publishers_and_subscriptions() {
    let broker = start();
    let mut client = StreamClient::writer(&broker, "w", "s");
    client.store(5, "a");
    assert_eq!(client.subscribe(0, "s", (Next, 9), &[]), OK);
    broker.client().run([delete("s")]);
    client.expect("lost s");
    assert_eq!((client.metadata("s").code, client.delete("s")), (NO_STREAM, NO_STREAM));
    assert_eq!(
        [client.create("s", &[]), client.declare(0, "w", "s"), client.subscribe(0, "s", (First, 9), &[])],
        [OK; 3]
    );
    client.store(1, "b");
    client.expect_messages("0:b");
}

#[test]
fn a_hundred_readers_that_stall_hold_bounded_memory_and_no_writer() {
    const CHUNKS: u64 = 1000;
    let mut broker = start();
    let (mut writer, body) = (StreamClient::writer(&broker, "", "s"), "x".repeat(200_000));
    for batch in 0..CHUNKS / 10 {
        (0..10).for_each(|id| writer.publish(0, id, &[entry(&body)]));
        assert_eq!(writer.answered(10), [OK; 10], "{batch}");
    }
    broker.restart();
    let (before, address) = (broker.status("RssAnon:"), broker.listener("stream").unwrap());
    let reader = |number: u64| {
        let mut reader = StreamClient::over(Client::connect(address)).open("guest", "guest", "/").unwrap();
        assert_eq!(reader.subscribe(0, "s", (Offset(number * 9), u16::MAX), &[]), OK);
        assert!((number * 9).abs_diff(reader.chunk().first) < 2);
        reader
    };
    let mut readers = Vec::from_iter((0..100).map(reader));
    StreamClient::writer(&broker, "", "s").store(0, "last");
    let grown = (broker.status("RssAnon:") - before) >> 10;
    assert!(grown < 170, "{grown} MiB");
    while readers[99].chunk().first < CHUNKS {}
}
