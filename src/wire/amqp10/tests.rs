use super::*;

fn decoded(bytes: &[u8]) -> Result<(Performative<'_>, &[u8]), Malformed> {
    Performative::decode(Frame::decode(bytes, 512)?.unwrap().body)
}

#[test]
fn the_fixed_start_of_a_transfer_is_a_transfer() {
    let start = TransferStart { channel: 0x0102, handle: 7, delivery_id: 0xfffe_fdfc, settled: true };
    let frame = [&start.encode(4, false)[..], b"body"].concat();
    assert_eq!(Frame::decode(&frame, 512).unwrap().map(|frame| (frame.channel, frame.size)), Some((0x0102, 37)));
    let Ok((Performative::Transfer(transfer), b"body")) = decoded(&frame) else { panic!("{:?}", decoded(&frame)) };
    let Transfer { handle, delivery_id, delivery_tag, message_format, settled, more, .. } = transfer;
    assert_eq!((handle, delivery_id, message_format, settled, more), (7, Some(0xfffe_fdfc), Some(0), true, false));
    assert_eq!(delivery_tag, Some(&b"\xff\xfe\xfd\xfc"[..]));
}

#[test]
fn a_descriptor_may_be_a_symbol_and_later_fields_are_passed_over() {
    let body = b"\x00\xa3\x10amqp:detach:list\xc0\x06\x04\x52\x09\x41\x40\x41";
    let Ok((Performative::Detach(detach), [])) = Performative::decode(body) else { panic!() };
    assert_eq!((detach.handle, detach.closed, detach.error.is_none()), (9, true, true));
}

#[test]
fn a_bad_frame_has_the_specified_condition() {
    for (case, frame, expected) in [
        ("too large", &b"\0\0\x02\x01\x02\0\0\0"[..], condition::FRAMING_ERROR),
        ("shorter than its header", b"\0\0\0\x07\x02\0\0\0", condition::FRAMING_ERROR),
        ("a body inside the header", b"\0\0\0\x08\x01\0\0\0", condition::FRAMING_ERROR),
        ("a body after the end", b"\0\0\0\x08\x03\0\0\0", condition::FRAMING_ERROR),
        ("an unknown type", b"\0\0\0\x08\x02\x02\0\0", condition::FRAMING_ERROR),
        ("no described list", b"\0\0\0\x09\x02\0\0\0\x40", condition::DECODE_ERROR),
        ("an unknown descriptor", b"\0\0\0\x0c\x02\0\0\0\x00\x53\x99\x45", condition::DECODE_ERROR),
        ("no handle", b"\0\0\0\x0c\x02\0\0\0\x00\x53\x16\x45", condition::DECODE_ERROR),
        ("a string for a handle", b"\0\0\0\x10\x02\0\0\0\x00\x53\x16\xc0\x03\x01\xa1\0", condition::DECODE_ERROR),
    ] {
        assert_eq!(decoded(frame).map(drop).map_err(Malformed::condition), Err(expected), "{case}");
    }
}
