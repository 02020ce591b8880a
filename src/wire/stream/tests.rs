use super::*;

fn decode(bytes: &[u8]) -> Result<Request<'_>, Malformed> {
    Request::decode(Frame::decode(bytes, 1000)?.expect("a whole frame"))
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

#[test]
fn a_malformed_frame_is_named() {
    let publish = |rest: &[u8]| framed(&[b"\0\x02\0\x01\x07", rest].concat());
    for (case, frame, expected) in [
        ("too large", vec![0, 0, 3, 233], Malformed::TooLarge { size: 1001, most: 1000 }),
        ("no version", framed(b"\0\x17"), Malformed::TooShort),
        ("a later version", framed(b"\0\x17\0\x02"), Malformed::Unknown { key: 0x17, version: 2 }),
        ("a count without its items", framed(b"\0\x0f\0\x01\0\0\0\x01\x7f\xff\xff\xff"), Malformed::Fields(0x0f)),
        ("a name that is not UTF-8", framed(b"\0\x0e\0\x01\0\0\0\x01\0\x01\xff"), Malformed::Fields(0x0e)),
        ("a message too few", publish(b"\0\0\0\x02\0\0\0\0\0\0\0\x01\0\0\0\x01a"), Malformed::Fields(2)),
        ("a message too many", publish(b"\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\x01a"), Malformed::Fields(2)),
        ("an empty sub-batch", publish(b"\0\0\0\x01\0\0\0\0\0\0\0\x01\x80\0\0\0\0\0\0\0\0\0\0"), Malformed::Fields(2)),
    ] {
        assert_eq!(decode(&frame), Err(expected), "{case}");
    }
}

#[test]
fn whatever_decodes_encodes_to_the_same() {
    let (mut random, mut decoded) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..50_000 {
        let mut body = vec![0, random.u8(1..32), 0, random.u8(1..3)];
        body.extend((0..random.usize(..40)).map(|_| if random.u8(..4) == 0 { random.u8(..6) } else { 0 }));
        let (frame, mut again) = (framed(&body), Vec::new());
        if let Ok(request) = decode(&frame) {
            request.encode(&mut again);
            assert_eq!(decode(&again), Ok(request));
            decoded += 1;
        }
    }
    assert!(decoded > 5000, "{decoded}");
}
