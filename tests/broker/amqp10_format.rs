//! AMQP 1.0's values and messages against an independent codec, from seeds, and what happens to damaged ones.

use fastrand::Rng;
use leveret::broker::Envelope;
use leveret::message::amqp10::{
    DecodeError, Facts, MAX_EMPTY_ELEMENTS, MAX_HEAD, MAX_NESTING, MAX_VALUES, Sections, Value, Writer, section,
};
use leveret::message::{Body, Converted, Entries, Entry, LARGE_BODY, Message, Properties};
use serde_amqp::Value as Theirs;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

fn text(random: &mut Rng) -> String {
    (0..[0, 3, 3, 3, 254, 255, 256][random.usize(..7)]).map(|_| random.alphanumeric()).collect()
}

fn scalar(random: &mut Rng, kind: u8) -> Theirs {
    let number = random.i64(..) >> [0, 48, 55, 56, 63][random.usize(..5)];
    match kind {
        0 => Theirs::Bool(random.bool()),
        1 => Theirs::Ubyte(number as u8),
        2 => Theirs::Ushort(number as u16),
        3 => Theirs::Uint(number as u32),
        4 => Theirs::Ulong(number as u64),
        5 => Theirs::Byte(number as i8),
        6 => Theirs::Short(number as i16),
        7 => Theirs::Int(number as i32),
        8 => Theirs::Long(number),
        9 => Theirs::Float(random.f32().into()),
        10 => Theirs::Double(random.f64().into()),
        11 => Theirs::Char(random.char(..)),
        12 => Theirs::Timestamp(number.into()),
        13 => Theirs::Uuid(random.u128(..).to_be_bytes().into()),
        14 => Theirs::Binary(text(random).into_bytes().into()),
        15 => Theirs::String(text(random)),
        16 => Theirs::Symbol(text(random).into()),
        17 => Theirs::Decimal32(random.u32(..).to_be_bytes().into()),
        18 => Theirs::Decimal64(number.to_be_bytes().into()),
        19 => Theirs::Decimal128(random.u128(..).to_be_bytes().into()),
        _ => Theirs::Null,
    }
}

fn described(code: u64, value: Theirs) -> Theirs {
    Theirs::Described(Box::new(Described { descriptor: Descriptor::Code(code), value }))
}

fn value(random: &mut Rng, depth: u8) -> Theirs {
    match random.u8(..if depth == 0 { 21 } else { 33 }) {
        kind @ ..21 => scalar(random, kind),
        21..24 => Theirs::List((0..random.u8(..5)).map(|_| value(random, depth - 1)).collect()),
        24..27 => map(random, depth - 1, Theirs::String),
        27..30 => {
            let kind = random.u8(..17);
            Theirs::Array((0..random.u8(..5)).map(|_| scalar(random, kind)).collect())
        }
        _ => described(random.u64(..300), value(random, depth - 1)),
    }
}

fn map(random: &mut Rng, depth: u8, key: impl Fn(String) -> Theirs) -> Theirs {
    Theirs::Map((0..random.u8(..5)).map(|_| (key(text(random)), value(random, depth))).collect())
}

/// Reads all of a value with our codec.
fn read(value: Value<'_>) -> Theirs {
    match value {
        Value::Null => Theirs::Null,
        Value::Bool(flag) => Theirs::Bool(flag),
        Value::UByte(number) => Theirs::Ubyte(number),
        Value::UShort(number) => Theirs::Ushort(number),
        Value::UInt(number) => Theirs::Uint(number),
        Value::ULong(number) => Theirs::Ulong(number),
        Value::Byte(number) => Theirs::Byte(number),
        Value::Short(number) => Theirs::Short(number),
        Value::Int(number) => Theirs::Int(number),
        Value::Long(number) => Theirs::Long(number),
        Value::Float(number) => Theirs::Float(number.into()),
        Value::Double(number) => Theirs::Double(number.into()),
        Value::Decimal(bytes) if bytes.len() == 4 => Theirs::Decimal32(bytes.try_into().unwrap()),
        Value::Decimal(bytes) if bytes.len() == 8 => Theirs::Decimal64(bytes.try_into().unwrap()),
        Value::Decimal(bytes) => Theirs::Decimal128(bytes.try_into().unwrap()),
        Value::Char(number) => Theirs::Char(number.try_into().unwrap()),
        Value::Timestamp(millis) => Theirs::Timestamp(millis.into()),
        Value::Uuid(bytes) => Theirs::Uuid((*bytes).into()),
        Value::Binary(bytes) => Theirs::Binary(bytes.to_vec().into()),
        Value::String(_) => Theirs::String(value.as_str().unwrap().into()),
        Value::Symbol(_) => Theirs::Symbol(value.as_str().unwrap().into()),
        Value::List(list) => Theirs::List(list.iter().map(read).collect()),
        Value::Map(map) => Theirs::Map(map.iter().map(|(key, value)| (read(key), read(value))).collect()),
        Value::Array(array) => Theirs::Array(array.iter().map(read).collect()),
        Value::Described(inner) => described(inner.descriptor().as_u64().unwrap(), read(inner.value())),
    }
}

/// Writes a value item by item, where `put` would copy a list's or a map's bytes.
fn write(value: Value<'_>, out: &mut Writer<'_>) {
    match value {
        Value::List(list) => _ = out.list(|out| list.iter().for_each(|item| write(item, out))),
        Value::Map(map) => _ = out.map(|out| map.iter().flat_map(<[_; 2]>::from).for_each(|item| write(item, out))),
        Value::Described(inner) => write(inner.value(), out.described_by(inner.descriptor())),
        _ => _ = out.put(value),
    }
}

fn written(content: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut out = Vec::new();
    content(&mut Writer::new(&mut out));
    out
}

fn damaged(random: &mut Rng, sound: &[u8]) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    (0..random.u8(1..4)).for_each(|_| bytes[random.usize(..sound.len().min(60))] = random.u8(..));
    bytes
}

#[test]
fn a_value_means_the_same_to_both_codecs_and_a_part_of_one_is_refused() {
    let mut random = Rng::with_seed(1);
    for _ in 0..5000 {
        let original = value(&mut random, 3);
        let encoded = serde_amqp::to_vec(&original).unwrap();
        let (ours, rest) =
            Value::decode(&encoded).unwrap_or_else(|error| panic!("{error}: {original:?} as {encoded:x?}"));
        assert_eq!((&read(ours), rest), (&original, &[][..]));
        for again in [written(|out| _ = out.put(ours)), written(|out| write(ours, out))] {
            assert!(again.len() <= encoded.len());
            assert_eq!(serde_amqp::from_slice::<Theirs>(&again).unwrap(), original);
        }
        assert_eq!(Value::decode(&encoded[..random.usize(..encoded.len())]), Err(DecodeError::Truncated));
        if let Ok((other, _)) = Value::decode(&damaged(&mut random, &encoded)) {
            assert!(Value::decode(&written(|out| write(other, out))).unwrap().1.is_empty());
        }
    }
}

#[test]
fn a_composite_drops_the_nulls_at_its_end_and_arrays_are_written() {
    let fields = |out: &mut Writer<'_>| _ = out.null().put(1_u32).described(2).null().put(None::<bool>).null();
    assert_eq!(written(|out| _ = out.composite(9, fields)), b"\0\x53\x09\xc0\x08\x03\x40\x52\x01\0\x53\x02\x40");
    assert_eq!(written(|out| _ = out.composite(9, |out| _ = out.null())), b"\0\x53\x09\x45");
    let symbols = serde_amqp::from_slice::<Theirs>(&written(|out| _ = out.symbols(["a", "bc"]))).unwrap();
    assert_eq!(symbols, Theirs::Array(["a", "bc"].map(|text| Theirs::Symbol(text.into())).into_iter().collect()));
}

fn nested(depth: usize) -> Vec<u8> {
    (0..depth).fold(vec![0x40], |inner, _| written(|out| _ = out.list(|out| _ = out.encoded(&inner))))
}

/// An array with this constructor and these elements' bytes.
fn array(count: usize, content: &[u8]) -> Vec<u8> {
    [&[0xf0][..], &(content.len() as u32 + 4).to_be_bytes(), &(count as u32).to_be_bytes(), content].concat()
}

#[test]
fn values_end_at_their_limits() {
    use DecodeError::*;
    let (nulls, bytes) = (|count| array(count, &[0x40]), |count| array(count, &vec![0x50; count + 1]));
    let halves =
        written(|out| _ = out.list(|out| (0..2).for_each(|_| _ = out.encoded(&nulls(MAX_EMPTY_ELEMENTS / 2 + 1)))));
    for (case, encoded, expected) in [
        ("deepest", nested(MAX_NESTING), Ok(())),
        ("too deep", nested(MAX_NESTING + 1), Err(TooDeep)),
        ("descriptors without end", b"\0\x44".repeat(100_000), Err(TooDeep)),
        ("described descriptors", vec![0; 100_000], Err(Descriptor)),
        ("most nulls", nulls(MAX_EMPTY_ELEMENTS), Ok(())),
        ("a huge count of nulls", nulls(u32::MAX as usize), Err(TooManyEmptyElements)),
        ("too many nulls together", halves, Err(TooManyEmptyElements)),
        ("most values", bytes(MAX_VALUES - 1), Ok(())),
        ("too many values", bytes(MAX_VALUES), Err(TooManyValues)),
        ("a huge count of items", b"\xd0\0\0\0\x05\xff\xff\xff\xff\x40".into(), Err(Truncated)),
        ("more than its count", b"\xc0\x03\x01\x40\x40".into(), Err(Size)),
        ("a key alone", b"\xc1\x02\x01\x40".into(), Err(OddMap)),
        ("no such type", vec![0x57, 0], Err(UnknownCode(0x57))),
    ] {
        assert_eq!(Value::decode(&encoded).map(drop), expected, "{case}");
    }
}

#[test]
fn sections_come_in_their_order_and_with_a_body() {
    use DecodeError::*;
    let [header, properties, data, sequence, value, footer] =
        [&b"\0Sp\x45"[..], b"\0Ss\x45", b"\0Su\xa0\0", b"\0Sv\x45", b"\0Sw\x40", b"\0Sx\xc1\x01\0"];
    let large = written(|out| _ = out.composite(section::PROPERTIES, |out| _ = out.binary(&vec![0; MAX_HEAD])));
    for (case, parts, expected) in [
        ("all kinds", &[header, properties, data, data, footer][..], Ok(())),
        ("sequences", &[sequence, sequence], Ok(())),
        ("a descriptor by name", &[b"\0\xa3\x10amqp:data:binary\xa0\x01a"], Ok(())),
        ("nothing", &[], Err(NoBody)),
        ("no body", &[header, footer], Err(NoBody)),
        ("swapped", &[properties, header, data], Err(SectionOrder)),
        ("twice", &[properties, properties, data], Err(SectionOrder)),
        ("after the body", &[data, properties], Err(SectionOrder)),
        ("two values", &[value, value], Err(SectionOrder)),
        ("two kinds of body", &[data, sequence], Err(SectionOrder)),
        ("after the footer", &[data, footer, footer], Err(SectionOrder)),
        ("a bare value", &[b"\xa1\x01a"], Err(NoSection)),
        ("text as data", &[b"\0Su\xa1\0"], Err(WrongType("body"))),
        ("a number as durable", &[b"\0Sp\xc0\x02\x01\x43", data], Err(WrongType("durable"))),
        ("a described user-id", &[b"\0Ss\xc0\x07\x02\x40\0\x44\xa0\x01a", data], Err(WrongType("user-id"))),
        ("too large", &[&large, data], Err(HeadTooLarge)),
    ] {
        assert_eq!(Sections::decode(&parts.concat()).map(drop), expected, "{case}");
    }
}

/// The sections that the broker may rewrite, and those that it may not.
fn message(random: &mut Rng) -> [Vec<u8>; 2] {
    let annotations = |random: &mut Rng| map(random, 2, |name| Theirs::Symbol(format!("x-{name}").into()));
    let header = vec![Theirs::Bool(random.bool()), Theirs::Ubyte(random.u8(..)), Theirs::Uint(random.u32(..))];
    let mut outer = vec![
        described(section::HEADER, Theirs::List(header)),
        described(section::DELIVERY_ANNOTATIONS, annotations(random)),
        described(section::MESSAGE_ANNOTATIONS, annotations(random)),
    ];
    let properties = (0..random.u8(..14)).map(|nth| if nth == 1 { Theirs::Null } else { value(random, 0) }).collect();
    let mut bare = vec![
        described(section::PROPERTIES, Theirs::List(properties)),
        described(section::APPLICATION_PROPERTIES, map(random, 1, Theirs::String)),
    ];
    outer.retain(|_| random.bool());
    bare.retain(|_| random.bool());
    let data = |size| described(section::DATA, Theirs::Binary(vec![7; size].into()));
    match random.u8(..3) {
        0 => bare.push(described(section::VALUE, value(random, 2))),
        1 => bare.push(described(section::SEQUENCE, Theirs::List(vec![value(random, 2)]))),
        _ => bare.extend((0..random.u8(1..3)).map(|_| data([0, 255, 256, LARGE_BODY][random.usize(..4)]))),
    }
    bare.extend(random.bool().then(|| described(section::FOOTER, annotations(random))));
    [outer, bare].map(|sections| sections.iter().flat_map(|one| serde_amqp::to_vec(one).unwrap()).collect())
}

fn transfer(message: &Message<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    let body = message.write_amqp10(&Facts::default(), &mut out);
    [&out, body.bytes()].concat()
}

#[test]
fn a_bare_message_comes_back_from_disk_unchanged_and_any_message_converts() {
    let mut random = Rng::with_seed(2);
    for _ in 0..2000 {
        let [outer, bare] = message(&mut random);
        let sent = [&outer[..], &bare].concat();
        for (payload, is_sound) in [(damaged(&mut random, &sent), false), (sent, true)] {
            let sections = Sections::decode(&payload);
            assert!(sections.is_ok() || !is_sound);
            let Ok(sections) = sections else { continue };
            let (published, mut stored) = (Envelope::amqp10((b"e", b"k"), &sections).unwrap().message, Vec::new());
            let large_body = Entry::encode(&published, &mut stored);
            stored.extend_from_slice(&large_body.unwrap_or_default());
            let entries = Entries::from_disk(stored.into()).unwrap();
            let message = entries.iter().next().unwrap().message();
            assert_eq!(message, published);
            assert_eq!(matches!(message.body, Body::Shared(_)), sections.stored_body.len() >= LARGE_BODY);

            let delivered = transfer(&Message { properties: &message.with_number("x-delay", -5), ..message });
            let head = Sections::decode(&delivered).unwrap().head;
            assert!(delivered.ends_with(&bare) || !is_sound);
            assert_eq!(
                (head.header.durable, head.header.ttl),
                (sections.head.header.durable, sections.head.header.ttl)
            );
            assert_eq!(head.annotations.get("x-delay"), Some(Value::Int(-5)));
            assert_eq!(head.annotations.len(), sections.head.annotations.len() + 3);

            let converted = &mut Converted::default();
            let other = message.to_amqp091(None, converted);
            assert!(Properties::decode(other.properties).is_some());
            let returned = transfer(&other);
            let returned = Envelope::amqp10((b"e", b"k"), &Sections::decode(&returned).unwrap()).unwrap().message;
            assert_eq!((returned.payload(), returned.is_encoded()), (message.payload(), message.is_encoded()));
        }
    }
}

#[test]
fn the_deepest_values_of_each_format_fit_the_other() {
    let deep = nested(MAX_NESTING - 2);
    let payload = written(|out| {
        out.described(section::MESSAGE_ANNOTATIONS).map(|out| _ = out.symbol("x-deep").encoded(&deep));
        out.described(section::DATA).binary(b"");
    });
    let message = Envelope::amqp10((b"", b""), &Sections::decode(&payload).unwrap()).unwrap().message;
    let converted = &mut Converted::default();
    let other = message.to_amqp091(None, converted);
    assert!(other.header("x-deep").is_some());
    assert!(Sections::decode(&transfer(&other)).unwrap().head.annotations.get("x-deep").is_some());
}
