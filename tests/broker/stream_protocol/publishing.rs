use super::*;

#[test]
fn a_named_publisher_is_deduplicated_across_connections_and_a_crash() {
    let mut broker = start();
    let mut writer = StreamClient::writer(&broker, "till", "s");
    assert_eq!(writer.sequence("till", "s"), Ok(0));
    writer.store(0, "a b");
    writer.store(1, "again c");
    assert_eq!(writer.last_confirm, [2, 1], "a repeat comes last");
    StreamClient::writer(&broker, "till", "s").store(2, "again d");
    StreamClient::writer(&broker, "other", "s").store(1, "e");
    let mut unnamed = StreamClient::writer(&broker, "", "s");
    unnamed.store(7, "f");
    unnamed.store(7, "g");

    broker.crash();
    let mut writer = StreamClient::writer(&broker, "till", "s");
    assert_eq!([writer.sequence("till", "s"), writer.sequence("other", "s")], [Ok(3), Ok(1)]);
    writer.store(3, "again h");
    StreamClient::reader(&broker, "s", First).expect_messages("0:a 1:b 2:c 3:d 4:e 5:f 6:g 7:h");
}

#[test]
fn a_refused_id_that_is_sent_again_is_stored_or_refused_but_never_only_confirmed() {
    let broker = start();
    broker.script("add_user ann secret\nset_permissions ann .* .* .*");
    let mut ann = StreamClient::log_in(&broker, "ann", "secret", "/").unwrap();
    assert_eq!([ann.create("s", &[]), ann.declare(0, "till", "s")], [OK; 2]);
    broker.script("set_permissions ann ^$ ^$ ^$");
    ann.publish(0, 1, &["a", "b"].map(entry));
    assert_eq!(ann.answered(2), [REFUSED; 2]);
    broker.script("set_permissions ann .* .* .*");
    ann.store(1, "a");
    ann.store(3, "c");
    ann.publish(0, 1, &["a", "b", "c", "d"].map(entry));
    assert_eq!(ann.answered(4), [OK, PRECONDITION, OK, OK]);
    StreamClient::reader(&broker, "s", First).expect_messages("0:a 1:c 2:d");
}

#[test]
fn the_publishers_of_one_connection_keep_its_order() {
    let broker = start();
    let mut client = StreamClient::writer(&broker, "", "s");
    assert_eq!(client.declare(1, "w", "s"), OK);
    let frame = |(id, word): (u64, &str)| {
        fields().raw([id as u8 % 2]).count(1).raw(id.to_be_bytes()).raw(entry(word)).frame(0x02, 1)
    };
    client.socket.write(&Vec::from_iter((0..).zip(["a", "b", "c", "d"]).flat_map(frame)));
    StreamClient::reader(&broker, "s", First).expect_messages("0:a 1:b 2:c 3:d");
}

#[test]
fn a_sub_entry_has_one_id_and_an_offset_for_each_message_and_is_sent_as_it_came() {
    let broker = start();
    let mut writer = StreamClient::writer(&broker, "w", "s");
    let entries = [sub_entry(1, "a b c", gzip), entry("d"), sub_entry(7, "e f", |_| b"private codec".into())];
    writer.publish(0, 1, &entries);
    assert_eq!(writer.answered(3), [OK; 3]);
    writer.store(4, "g");
    let mut reader = StreamClient::reader(&broker, "s", Offset(2));
    let chunk = reader.chunk();
    assert_eq!((chunk.first, chunk.count, chunk.data), (0, 6, entries.concat()));
    reader.expect_messages("6:g");
    assert_eq!(broker.client().ready("s"), 7);
}

#[test]
fn an_uncompressed_sub_entry_with_a_wrong_count_is_refused_and_takes_no_offset() {
    let broker = start();
    let mut writer = StreamClient::writer(&broker, "", "s");
    let two = [entry("a"), entry("b")].concat();
    let claiming = |count: u16| fields().raw([0x80]).raw(count.to_be_bytes()).count(two.len()).sized(&two).0;
    writer.publish(0, 0, &[claiming(1), claiming(2), claiming(u16::MAX)]);
    assert_eq!(writer.answered(3), [PRECONDITION, OK, PRECONDITION]);
    assert_eq!(broker.client().ready("s"), 2);
}

#[test]
fn a_publisher_is_told_what_is_wrong() {
    let broker = Broker::with_config(&format!("{STREAM}amqp.max_message_size = '1KiB'"));
    broker.client().run([queue("classic")]);
    let mut writer = StreamClient::writer(&broker, "w", "s");
    let long = "n".repeat(256);
    for (id, name, stream, code) in [
        (1, "", "absent", NO_STREAM),
        (1, "", "classic", NO_STREAM),
        (0, "", "s", PRECONDITION),
        (1, "w", "s", PRECONDITION),
        (1, &long, "s", PRECONDITION),
    ] {
        assert_eq!(writer.declare(id, name, stream), code, "{id} {name} {stream}");
    }
    writer.publish(9, 1, &[entry("a")]);
    assert_eq!(writer.answered(1), [0x12]);
    writer.publish(0, 1, &[entry("a"), entry(&"b".repeat(2000)), entry("c")]);
    assert_eq!(writer.answered(3), [OK, PRECONDITION, OK]);
    assert_eq!([(); 2].map(|()| writer.code(0x06, fields().raw([0]))), [OK, 0x12]);
}

#[test]
fn publishers_wait_out_an_alarm_while_readers_go_on() {
    let broker = start();
    let mut writer = StreamClient::writer(&broker, "", "s");
    writer.store(0, "a");
    broker.script("set_disk_free_limit 1000000GB");
    eventually(true, || broker.log().contains("publishers are blocked"));
    writer.publish(0, 1, &[entry("b")]);
    eventually(true, || broker.script("list_connections state").contains("blocked"));
    let mut reader = StreamClient::reader(&broker, "s", First);
    reader.expect_messages("0:a");
    reader.store_offset("r", "s", 0);
    assert_eq!((reader.offset("r", "s"), broker.client().ready("s")), (Ok(0), 1));

    broker.script("set_disk_free_limit 1MB");
    assert_eq!(writer.answered(1), [OK]);
    reader.expect_messages("1:b");
}

#[test]
fn retention_drops_the_oldest_chunks_and_keeps_what_is_tracked() {
    let mut broker = start();
    let mut client = StreamClient::connect(&broker);
    assert_eq!(client.create("small", &[("max-length-bytes", "3000")]), OK);
    assert_eq!(client.create("brief", &[("max-age", "1s")]), OK);
    for stream in ["small", "brief"] {
        let mut writer = StreamClient::writer(&broker, "w", stream);
        writer.store_offset("r", stream, 1);
        (0..10).for_each(|chunk| writer.store(2 * chunk, &format!("{0} {0}", "x".repeat(600))));
    }
    assert_eq!(client.stats("small").unwrap()["first_chunk_id"], 16);
    eventually(-1, || client.stats("brief").unwrap()["first_chunk_id"]);

    broker.crash();
    assert_eq!(StreamClient::reader(&broker, "small", Offset(3)).chunk().first, 16);
    let mut writer = StreamClient::writer(&broker, "w", "brief");
    assert_eq!((writer.sequence("w", "brief"), writer.offset("r", "brief")), (Ok(19), Ok(1)));
    let mut reader = StreamClient::reader(&broker, "brief", First);
    writer.store(19, "again new");
    reader.expect_messages("20:new");
}
