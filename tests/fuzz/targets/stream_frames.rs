//! The stream protocol's frames: what decodes encodes back to the same, and whatever is published can be stored and then
//! unpacked for other protocols.
#![no_main]

use leveret::message::chunk::{ChunkBuilder, Unpacked};
use leveret::wire::stream::{ChunkHeader, Frame, Published, Request};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    _ = Frame::decode(input, 512);
    let Some((&[high, low, version], body)) = input.split_first_chunk() else { return };
    let frame = Frame { key: u16::from_be_bytes([high & 0x80, low & 0x1f]), version: (version & 3).into(), body };
    _ = frame.fields::<ChunkHeader>();
    let (Ok(request), mut encoded) = (Request::decode(frame), Vec::new()) else { return };
    request.encode(&mut encoded);
    assert_eq!(Request::decode(Frame::decode(&encoded, u32::MAX).unwrap().unwrap()).unwrap(), request);
    match request {
        Request::Publish { messages, .. } => store(messages),
        Request::PublishWithFilters { messages, .. } => store(messages),
        _ => {}
    }
});

fn store<const HAS_FILTERS: bool>(messages: Published<'_, HAS_FILTERS>) {
    let mut builder = ChunkBuilder::new(b"", None);
    messages.items().for_each(|(id, value, item)| builder.add(id, value, item));
    let entries = builder.finish(b"s");
    let entry = entries.iter().next().unwrap();
    assert!(entry.chunk().unwrap().items().eq(messages.items().map(|(.., item)| item)));
    let mut unpacked = Unpacked::starting_at(0);
    unpacked.add(&entry);
    for run in unpacked.into_runs() {
        run.iter().for_each(|entry| _ = entry.message().write_amqp10(&Default::default(), &mut Vec::new()));
    }
}
