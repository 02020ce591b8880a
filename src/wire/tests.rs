//! Seeded round trips of methods and frames, and what happens to damaged ones.

use fastrand::Rng;

use super::*;
use crate::message::tests::{bytes, damaged, table};
use crate::message::{put_long, put_short};

/// Each method's fields, as the specification and RabbitMQ's extensions give them. A digit is an integer of that
/// many bytes, `s` and `S` are short and long strings, `F` is a table, and `a` to `e` are one to five flags.
#[rustfmt::skip]
const SHAPES: &[(u16, u16, &str)] = &[
    (10, 10, "11FSS"), (10, 11, "FsSs"), (10, 20, "S"), (10, 21, "S"), (10, 30, "242"), (10, 31, "242"),
    (10, 40, "ssa"), (10, 41, "s"), (10, 50, "2s22"), (10, 51, ""), (10, 60, "s"), (10, 61, ""), (10, 70, "Ss"),
    (10, 71, ""), (20, 10, "s"), (20, 11, "S"), (20, 20, "a"), (20, 21, "a"), (20, 40, "2s22"), (20, 41, ""),
    (30, 10, "se"), (30, 11, "2"), (40, 10, "2sseF"), (40, 11, ""), (40, 20, "2sb"), (40, 21, ""), (40, 30, "2sssaF"),
    (40, 31, ""), (40, 40, "2sssaF"), (40, 51, ""), (50, 10, "2seF"), (50, 11, "s44"), (50, 20, "2sssaF"),
    (50, 21, ""), (50, 30, "2sa"), (50, 31, "4"), (50, 40, "2sc"), (50, 41, "4"), (50, 50, "2sssF"), (50, 51, ""),
    (60, 10, "42a"), (60, 11, ""), (60, 20, "2ssdF"), (60, 21, "s"), (60, 30, "sa"), (60, 31, "s"), (60, 40, "2ssb"),
    (60, 50, "2sss"), (60, 60, "s8ass"), (60, 70, "2sa"), (60, 71, "8ass4"), (60, 72, "s"), (60, 80, "8a"),
    (60, 90, "8a"), (60, 100, "a"), (60, 110, "a"), (60, 111, ""), (60, 120, "8b"), (85, 10, "a"), (85, 11, ""),
    (90, 10, ""), (90, 11, ""), (90, 20, ""), (90, 21, ""), (90, 30, ""), (90, 31, ""),
];

fn payload(random: &mut Rng, &(class, method, shape): &(u16, u16, &str)) -> Vec<u8> {
    let mut out = [class.to_be_bytes(), method.to_be_bytes()].concat();
    for field in shape.bytes() {
        match field {
            b's' => put_short(&mut out, &vec![random.u8(..128); [0, 1, 9, 255][random.usize(..4)]]),
            b'S' => put_long(&mut out, |out| out.extend(bytes(random, 300))),
            b'F' => put_long(&mut out, |out| out.extend(table(random, 2).to_raw(&mut Vec::new()).bytes())),
            b'a'..=b'e' => out.push(random.u8(..2 << (field - b'a'))),
            width => out.extend((b'0'..width).map(|_| random.u8(..))),
        }
    }
    out
}

#[test]
fn every_method_comes_back_and_one_of_another_length_is_refused() {
    let mut random = Rng::with_seed(1);
    for shape in SHAPES.iter().flat_map(|shape| [shape; 100]) {
        let (payload, mut encoded) = (payload(&mut random, shape), Vec::new());
        let method = Method::decode(&payload).unwrap();
        method.encode(&mut encoded);
        assert_eq!((method.id(), &encoded), (MethodId(shape.0, shape.1), &payload));
        encoded.push(0);
        for wrong in [&encoded, &payload[..random.usize(..payload.len())]] {
            assert!(matches!(Method::decode(wrong), Err(MethodError::Malformed(..))), "{method:?}");
        }
        let other = damaged(&mut random, &payload);
        if let Ok(method) = Method::decode(&other) {
            encoded.clear();
            method.encode(&mut encoded);
            assert_eq!(Method::decode(&encoded), Ok(method));
        }
    }
}

#[test]
fn no_other_method_is_known() {
    for (class, method) in (0..128).flat_map(|class| (0..256).map(move |method| (class, method))) {
        let unknown = Method::decode(&[0, class as u8, 0, method as u8]).err();
        let listed = SHAPES.iter().any(|shape| (shape.0, shape.1) == (class, method));
        assert_eq!(unknown != Some(MethodError::Unknown(MethodId(class, method))), listed, "{class} {method}");
    }
}

#[test]
fn a_frame_is_read_once_it_is_whole_and_only_up_to_the_limit() {
    let mut random = Rng::with_seed(2);
    for kind in [FrameKind::Method, FrameKind::Header, FrameKind::Body, FrameKind::Heartbeat].repeat(500) {
        let (payload, mut encoded) = (&bytes(&mut random, 40), Vec::new());
        let (frame, size) = (Frame { kind, channel: random.u16(..), payload }, payload.len());
        frame.encode(&mut encoded);
        (0..encoded.len()).for_each(|end| assert_eq!(Frame::decode(&encoded[..end], size), Ok(None)));
        encoded.extend(bytes(&mut random, 9));
        assert_eq!(Frame::decode(&encoded, size), Ok(Some(frame)));
        if let Some(max) = size.checked_sub(1) {
            assert_eq!(Frame::decode(&encoded[..7], max), Err(FrameError::TooLarge { size, max }));
        }
        let other = damaged(&mut random, &encoded);
        if let Ok(Some(frame)) = Frame::decode(&other, 100) {
            assert_eq!(other[frame.size() - 1], FRAME_END);
            assert_eq!(ContentHeader::decode(frame.payload).is_some(), frame.payload.len() >= 12);
        }
    }
}
