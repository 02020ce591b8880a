//! STOMP's decoder: any bytes mean the same however they are cut up, and a frame that was read can be written.

#![no_main]

use leveret::protocol::stomp::frame::{Decoder, Frame, FrameError, Writer};

fn decode(input: &[u8], piece: usize, escapes: bool) -> (Vec<Frame>, Option<FrameError>) {
    let (mut decoder, mut frames) = (Decoder::new(escapes, 512), Vec::new());
    for bytes in input.chunks(piece) {
        decoder.feed(bytes);
        while let Some(frame) = decoder.take_frame().transpose() {
            match frame {
                Ok(frame) => frames.push(frame),
                Err(error) => return (frames, Some(error)),
            }
        }
    }
    (frames, None)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, input)) = data.split_first() else { return };
    let whole = decode(input, usize::MAX, choice & 1 == 1);
    assert_eq!(decode(input, usize::from(choice >> 1) + 1, choice & 1 == 1), whole);

    for Frame { mut headers, body, .. } in whole.0 {
        headers.retain(|(name, _)| name != "content-length");
        headers.truncate(100);
        let mut written = Vec::new();
        let mut writer = Writer::new(&mut written, "SEND", true);
        headers.iter().for_each(|(name, value)| _ = writer.header(name, value));
        writer.body(&body);
        let (again, error) = decode(&written, usize::MAX, true);
        if error != Some(FrameError::HeadTooLarge) {
            assert_eq!((again.len(), &again[0].headers[..headers.len()], &again[0].body), (1, &headers[..], &body));
        }
    }
});
