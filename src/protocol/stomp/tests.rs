use bytes::Bytes;
use fastrand::Rng;

use super::frame::{Decoder, Frame, FrameError, Writer};

const MAX_BODY: usize = 64;

/// The frames, and the error that ends them, when `input` comes in pieces of the sizes that `piece` gives.
fn decode(mut input: &[u8], mut piece: impl FnMut() -> usize) -> (Vec<Frame>, Option<FrameError>) {
    let (mut decoder, mut frames) = (Decoder::new(true, MAX_BODY), Vec::new());
    while let Some(bytes) = input.split_off(..piece().min(input.len())).filter(|bytes| !bytes.is_empty()) {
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

fn text(rng: &mut Rng, alphabet: &[u8], most: usize) -> Vec<u8> {
    (0..rng.usize(..most)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

/// Frames, and their bytes with heartbeats between them.
fn stream(rng: &mut Rng) -> (Vec<Frame>, Vec<u8>) {
    const AWKWARD: &[u8] = b"\r\n:\\ncr \xff";
    let (mut frames, mut bytes) = (Vec::new(), Vec::new());
    for _ in 0..rng.usize(1..4) {
        let mut header = |index| ([vec![b'a' + index], text(rng, AWKWARD, 5)].concat(), text(rng, AWKWARD, 8));
        let mut headers: Vec<(Bytes, Bytes)> = (0..3).map(&mut header).map(|(a, b)| (a.into(), b.into())).collect();
        let (body, mut writer) = (text(rng, b"\0\r\nx", MAX_BODY), Writer::new(&mut bytes, "SEND", true));
        headers.iter().for_each(|(name, value)| _ = writer.header(name, value));
        writer.body(&body);
        bytes.extend(text(rng, b"\r\n", 3));
        headers.extend((!body.is_empty()).then(|| ("content-length".into(), body.len().to_string().into())));
        frames.push(Frame { command: "SEND".into(), headers, body: body.into() });
    }
    (frames, bytes)
}

#[test]
fn written_frames_are_read_back_however_they_are_cut() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let (frames, bytes) = stream(&mut rng);
        assert_eq!(decode(&bytes, || rng.usize(1..20)), (frames, None), "seed {seed}");
    }
}

#[test]
fn damaged_input_means_the_same_however_it_is_cut() {
    let mut refused = 0;
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let (_, mut bytes) = stream(&mut rng);
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes.splice(at..=at, text(&mut rng, b"\0\r\n:\\9", 3));
        }
        let whole = decode(&bytes, || usize::MAX);
        assert_eq!(decode(&bytes, || rng.usize(1..9)), whole, "seed {seed}");
        refused += usize::from(whole.1.is_some());
    }
    assert!((200..1800).contains(&refused), "{refused} of the inputs were refused");
}
