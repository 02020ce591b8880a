//! A source that speaks the stream protocol.

use super::*;
use crate::stream_protocol::client::{Start, StreamClient, sub_entry};
use crate::stream_protocol::{STREAM, gzip};

#[test]
fn compressed_sub_entries_stored_offsets_and_sequences_come_along() {
    let [source, target] = [(); 2].map(|()| Broker::with_config(STREAM));
    let (mut writer, packed) = (StreamClient::writer(&source, "till", "s"), sub_entry(1, "a b c", gzip));
    writer.store_offset("billing", "s", 1);
    writer.publish(0, 1, std::slice::from_ref(&packed));
    writer.answered(1);
    migrate(&source, &target, &[]).output();
    writer.store_offset("billing", "s", 3);
    writer.store(2, "d e");
    migrate(&source, &target, &[]).output();

    let mut reader = StreamClient::reader(&target, "s", Start::First);
    assert_eq!(reader.chunk().data, packed);
    reader.expect_messages("3:d 4:e");
    assert_eq!([reader.offset("billing", "s"), reader.sequence("till", "s")], [Ok(3), Ok(3)]);
    assert_eq!(summary(&read_stream(&target, "s")), "a b c d e");
}

#[test]
fn a_copy_that_retention_has_emptied_goes_on_where_it_was() {
    let [source, target] = [(); 2].map(|()| Broker::with_config(STREAM));
    let mut writer = StreamClient::writer(&source, "", "s");
    writer.store(0, "a b c");
    migrate(&source, &target, &[]).output();
    let mut client = StreamClient::connect(&target);
    target.ctl(&["set_policy", "brief", "^s$", r#"{"max-age":"1s"}"#]);
    eventually(-1, || client.stats("s").unwrap()["first_chunk_id"]);
    target.ctl(&["clear_policy", "brief"]);

    writer.store(3, "d e");
    writer.store_offset("billing", "s", 3);
    assert_eq!(writer.offset("billing", "s"), Ok(3));
    migrate(&source, &target, &[]).output();
    assert_eq!(client.offset("billing", "s"), Ok(3));
    StreamClient::reader(&target, "s", Start::First).expect_messages("3:d 4:e");
}
