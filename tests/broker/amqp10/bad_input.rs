//! A client's mistake ends no more than it must, and costs no memory.

use super::raw::*;
use super::*;

fn frame(body: &[u8]) -> Vec<u8> {
    [&(8 + body.len() as u32).to_be_bytes()[..], &[2, 0, 0, 0], body].concat()
}

/// Lists within lists.
fn nested(depth: u32) -> Vec<u8> {
    let start = |level: u32| [&[0xd0][..], &(9 * (depth - level) - 4).to_be_bytes(), &1_u32.to_be_bytes()].concat();
    (0..depth).flat_map(start).chain([0x45]).collect()
}

fn encoded(channel: u16, performative: Performative<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    performative.encode_frame(channel, &[], &mut frame);
    frame
}

#[test]
fn a_bad_frame_ends_its_session_or_connection_with_the_specified_error() {
    use Performative as P;
    let broker = Broker::with_config("amqp.session_max_per_connection = 2\namqp.link_max_per_session = 3");
    broker.client().run([queue("q"), put("q", "held")]);
    let flow = |flow| encoded(0, P::Flow(flow));
    let backwards = Disposition { is_receiver: true, first: 5, last: Some(4), settled: true, state: None };
    for (case, bytes, expected) in [
        ("too large", b"\0\x02\0\x01\x02\0\0\0".to_vec(), "close framing-error, EOF"),
        ("too small", b"\0\0\0\x03\x02\0\0\0".to_vec(), "close framing-error, EOF"),
        ("SASL", encoded(0, P::SaslInit(SaslInit::default())), "close framing-error"),
        ("no performative", frame(b"\x00\x53\x01\x45"), "close decode-error"),
        ("a vast count", frame(b"\x00\x53\x13\xd0\0\0\0\x04\xff\xff\xff\xff"), "close decode-error"),
        ("a vast array", frame(b"\x00\x53\x13\xc0\x0b\x01\xf0\0\0\0\x05\xff\xff\xff\xff\x40"), "close decode-error"),
        ("too deep", frame(&[&b"\x00\x53\x13"[..], &nested(10_000)].concat()), "close decode-error"),
        ("a channel too high", encoded(2, P::Begin(Begin::default())), "close framing-error"),
        ("a handle too high", encoded(0, P::Attach(receiver(3, "q"))), "close framing-error"),
        ("a second open", encoded(0, P::Open(Open::default())), "close illegal-state"),
        ("a second begin", encoded(0, P::Begin(Begin::default())), "close illegal-state"),
        ("no session", encoded(1, P::Attach(receiver(1, "q"))), "close illegal-state"),
        ("a handle in use", encoded(0, P::Attach(receiver(0, "q"))), "end handle-in-use"),
        ("a flow for no link", flow(Flow { handle: Some(1), ..Flow::default() }), "end unattached-handle"),
        (
            "a transfer for no link",
            encoded(0, P::Transfer(Transfer { handle: 1, ..Transfer::default() })),
            "end unattached-handle",
        ),
        ("more seen than sent", flow(Flow { next_incoming_id: Some(2), ..Flow::default() }), "end window-violation"),
        ("a range backwards", encoded(0, P::Disposition(backwards)), "end invalid-field"),
        ("a transfer to a receiver", encoded(0, P::Transfer(Transfer::default())), "detach 0 transfer-limit-exceeded"),
    ] {
        let mut raw = Raw::connect(&broker);
        raw.attach(receiver(0, "q"));
        raw.credit(0, (0, 1), "");
        assert!(raw.next().starts_with("0:held"), "{case}");
        raw.socket.write(&bytes);
        assert_eq!(Vec::from_iter(expected.split(", ").map(|_| raw.next())).join(", "), expected, "{case}");
        assert_eq!(broker.client().ready("q"), 1, "{case}");
    }
}

#[test]
fn a_bad_message_ends_only_its_link() {
    let broker = Broker::with_config("amqp.max_message_size = 100000\namqp.max_connection_memory = 150000");
    broker.client().run([queue("q")]);
    let mut raw = Raw::connect(&broker);
    let first = Transfer { delivery_id: Some(0), delivery_tag: Some(b""), ..Transfer::default() };
    let (more, good, part) = (Transfer { more: true, ..first }, message("m"), vec![0; 60_000]);
    let deep = [&b"\x00\x53\x72\xd1"[..], &(9 * 10_000 + 8_u32).to_be_bytes(), b"\0\0\0\x02\xa3\x01x", &nested(10_000)]
        .concat();
    for (case, mode, frames, condition) in [
        ("no body", None, vec![(first, &b""[..])], "decode-error"),
        ("cut short", None, vec![(first, &good[..good.len() - 1])], "decode-error"),
        ("too deep", None, vec![(first, &deep)], "decode-error"),
        ("too large", None, vec![(more, &part), (more, &part)], "message-size-exceeded"),
        ("no id", None, vec![(Transfer::default(), &good)], "invalid-field"),
        ("another id", None, vec![(more, &good), (Transfer { delivery_id: Some(1), ..first }, &good)], "invalid-field"),
        ("another format", None, vec![(Transfer { message_format: Some(7), ..first }, &good)], "not-implemented"),
        ("not settled", Some(Attach::SETTLED), vec![(first, &good)], "invalid-field"),
        ("settled", Some(Attach::UNSETTLED), vec![(Transfer { settled: true, ..first }, &good)], "invalid-field"),
    ] {
        raw.attach(Attach { snd_settle_mode: mode, ..sender(0, "/queues/q") });
        frames.into_iter().for_each(|(transfer, payload)| raw.transfer(transfer, payload));
        assert_eq!(raw.next(), format!("detach 0 {condition}"), "{case}");
        // What was on its way is passed over.
        raw.transfer(first, &good);
        raw.detach(0);
    }

    // Unfinished messages share the connection's limit.
    for handle in 0..3 {
        raw.attach(sender(handle, "/queues/q"));
        raw.transfer(Transfer { handle, ..more }, &part);
    }
    raw.expect("detach 2 resource-limit-exceeded");
    raw.attach(sender(3, "/queues/q"));
    assert_eq!(raw.store(3, "good"), ["accepted"]);
    assert_eq!(broker.client().drain("q"), "good");
}
