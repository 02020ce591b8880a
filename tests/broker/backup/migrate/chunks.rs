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
