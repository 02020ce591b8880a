//! AMQP 1.0's decoder and the conversions: whatever is accepted in one format is well formed in the other, and a bare
//! message comes through unchanged.

#![no_main]

use leveret::broker::Envelope;
use leveret::message::amqp10::{DecodeError, Facts, Sections, Value, Writer};
use leveret::message::{Body, Converted, DeathRecord, Message, Properties};

fn value(input: &[u8]) {
    let Ok((value, _)) = Value::decode(input) else { return };
    let (mut once, mut twice) = (Vec::new(), Vec::new());
    Writer::new(&mut once).put(value);
    let (again, rest) = Value::decode(&once).unwrap();
    Writer::new(&mut twice).put(again);
    assert_eq!((once.as_slice(), rest), (twice.as_slice(), &[][..]));
}

fn transfer(message: &Message<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    let body = message.write_amqp10(&Facts::default(), &mut out);
    out.extend_from_slice(body.bytes());
    // What a delivery adds may take a message past the limits for publishing one.
    let decoded = Sections::decode(&out).map(drop);
    assert!(matches!(decoded, Ok(()) | Err(DecodeError::TooManyValues | DecodeError::HeadTooLarge)), "{decoded:?}");
    out
}

fn amqp10(input: &[u8]) {
    let Ok(sections) = Sections::decode(input) else { return };
    let Ok(envelope) = Envelope::amqp10((b"exchange", b"key"), &sections) else { return };
    let (message, annotations) = (envelope.message, sections.head.annotations);
    assert!(envelope.routing_keys().eq(Envelope::stored(message).routing_keys()));
    assert!(transfer(&message).ends_with(sections.stored_body));
    let history = DeathRecord::all(&sections.head);
    let dead = sections.head.annotated(None, |map| DeathRecord::write_all(&history, map));
    for properties in
        [message.properties, &dead, &message.with_number("x-delay", -1), &message.with_annotations(annotations)]
    {
        let (message, mut converted) = (Message { properties, ..message }, Converted::default());
        assert_eq!(message.head(&mut Vec::new()).application_properties, sections.head.application_properties);
        assert!(Properties::decode(&message.routing_properties()).is_some());
        let other = message.to_amqp091(Some(("x-stream-offset", 1)), &mut converted);
        assert!(Properties::decode(other.properties).is_some());
        transfer(&other);
    }
}

fn amqp091(input: &[u8]) {
    let Some((&body_size, rest)) = input.split_first() else { return };
    let Some((body, properties)) = rest.split_at_checked(body_size.into()) else { return };
    if Properties::decode(properties).is_some() {
        amqp10(&transfer(&Message { properties, body: Body::Borrowed(body), ..Message::default() }));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    value(input);
    amqp10(input);
    amqp091(input);
});
