//! AMQP 1.0's frames: what decodes encodes back to the same, and whatever a client sends once it has logged in, a real
//! broker answers in well-formed frames and lets go.
#![no_main]

use std::sync::{Arc, LazyLock};

use leveret::protocol::{amqp, amqp_port, amqp10};
use leveret::wire::amqp10::*;
use leveret_fuzz::{NODE, pipe};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

const ADDRESSES: [&str; 7] = ["a", "b", "/queues/a", "/topic/k", "/exchanges/amq.topic/k", "/queue", "/management"];
const MESSAGE: &[u8] = b"\x00\x53\x73\xc0\x0e\x03\x40\x40\xa1\x09/queues/a\x00\x53\x75\xa0\x01m";

static SETTINGS: LazyLock<Arc<amqp10::Settings>> = LazyLock::new(|| {
    let usual = leveret::node::amqp_settings(&Default::default());
    let common = Arc::new(amqp::Settings { max_message_size: 2000, max_connection_memory: 3000, ..usual });
    Arc::new(amqp10::Settings { common, vhost: "/".into(), max_sessions: 2, max_links: 4 })
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    _ = Frame::decode(input, 512);
    check_round_trip(input);
    NODE.run(converse(Unstructured::new(input)));
    for queue in NODE.connections.broker.vhost("/").unwrap().queues() {
        assert_eq!(queue.counts().unacked, 0, "a delivery outlived its connection");
    }
    NODE.delete_queues();
});

fn encoded(performative: Performative<'_>, channel: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    performative.encode_frame(channel, payload, &mut frame);
    frame
}

fn check_round_trip(body: &[u8]) {
    let Ok((performative, payload)) = Performative::decode(body) else { return };
    let once = encoded(performative, 0, payload);
    let (again, payload) = Performative::decode(&once[Frame::HEADER_SIZE..]).unwrap();
    assert_eq!(encoded(again, 0, payload), once);
}

async fn converse(mut input: Unstructured<'_>) {
    let (near, client) = pipe();
    let served =
        tokio::spawn(amqp_port::serve(client, NODE.connections.clone(), SETTINGS.clone(), CancellationToken::new()));
    let (mut reader, mut writer) = tokio::io::split(near);
    let checked = tokio::spawn(async move {
        let mut output = Vec::new();
        reader.read_to_end(&mut output).await.unwrap();
        let mut rest = &output[SASL_HEADER.len()..];
        while let Some(frame) = Frame::decode(rest, u32::MAX).unwrap() {
            assert!(frame.body.is_empty() || Performative::decode(frame.body).is_ok(), "{frame:?}");
            rest = rest[frame.size..].strip_prefix(&AMQP_HEADER).unwrap_or(&rest[frame.size..]);
        }
    });
    let init = SaslInit { mechanism: Symbol("ANONYMOUS"), ..SaslInit::default() };
    let open = Open { max_frame_size: Some(512), ..Open::default() };
    let begin = Begin { incoming_window: 3, ..Begin::default() };
    let [init, open, begin] = [Performative::SaslInit(init), Performative::Open(open), Performative::Begin(begin)]
        .map(|one| encoded(one, 0, &[]));
    writer.write_all(&[&SASL_HEADER[..], &init, &AMQP_HEADER, &open, &begin].concat()).await.unwrap();
    while let (false, Ok(is_last_of_read)) = (input.is_empty(), input.arbitrary::<bool>()) {
        // The broker may have hung up.
        _ = writer.write_all(&step(&mut input).unwrap_or_default()).await;
        if is_last_of_read {
            tokio::task::yield_now().await;
        }
    }
    _ = writer.shutdown().await;
    served.await.unwrap();
    checked.await.unwrap();
}

/// Mostly small, so that it names something.
fn number(input: &mut Unstructured<'_>) -> Result<u32> {
    Ok(match input.arbitrary::<u8>()? {
        255 => input.arbitrary()?,
        250.. => u32::MAX,
        small => u32::from(small % 8),
    })
}

/// One frame: usually a plausible one, and sometimes with a byte changed or of any bytes at all.
fn step(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let (channel, handle) = (u16::from(input.ratio(1, 8)?), input.int_in_range(0..=3)?);
    let ([a, b, c], first, second) = (input.arbitrary::<[bool; 3]>()?, number(input)?, number(input)?);
    let (mut payload, large) = (&[][..], [&b"\x00\x53\x75\xb0\0\0\x04\0"[..], &[0; 1024]].concat());
    let performative = match input.int_in_range(0..=15)? {
        0..=2 => {
            let address = input.choose(&ADDRESSES).ok().copied().filter(|_| first != 7);
            let capabilities = Symbols::Listed(if c { &["temporary-queue"] } else { &["rabbitmq:volatile-queue"] });
            Performative::Attach(Attach {
                handle,
                is_receiver: a,
                snd_settle_mode: b.then_some(Attach::SETTLED),
                source: Some(Source { address, dynamic: first == 6, capabilities, ..Source::default() }),
                target: Some(LinkTarget::Node(Target {
                    address,
                    dynamic: first == 6,
                    capabilities,
                    ..Target::default()
                })),
                max_message_size: (second == 7).then_some(100),
                ..Attach::default()
            })
        }
        3..=6 => {
            payload = *input.choose(&[MESSAGE, &large, &MESSAGE[..9], &MESSAGE[9..]])?;
            let (delivery_id, aborted) = (Some(first), second == 7);
            Performative::Transfer(Transfer {
                handle,
                delivery_id,
                settled: a,
                more: b && c,
                aborted,
                ..Transfer::default()
            })
        }
        7..=9 => Performative::Flow(Flow {
            incoming_window: number(input)?,
            handle: c.then_some(handle),
            delivery_count: Some(first),
            link_credit: Some(second),
            drain: a,
            echo: b,
            ..Flow::default()
        }),
        10..=11 => {
            let modified =
                State::Modified(Modified { delivery_failed: b, undeliverable_here: c, ..Modified::default() });
            let state = Some(*input.choose(&[State::Accepted, State::Released, modified])?);
            Performative::Disposition(Disposition { is_receiver: true, first, last: Some(second), settled: a, state })
        }
        12 => Performative::Detach(Detach { handle, closed: a, error: None }),
        13 if a => Performative::End(End::default()),
        13 => Performative::Begin(Begin { incoming_window: first, next_outgoing_id: second, ..Begin::default() }),
        14 => Performative::Close(Close::default()),
        _ => {
            let body: &[u8] = input.arbitrary()?;
            return Ok([&(8 + body.len() as u32).to_be_bytes()[..], &[2, 0, 0, 0], body].concat());
        }
    };
    let mut frame = encoded(performative, channel, payload);
    if input.ratio(1, 16)? {
        let index = input.choose_index(frame.len())?;
        frame[index] = input.arbitrary()?;
        check_round_trip(&frame[Frame::HEADER_SIZE..]);
    }
    Ok(frame)
}
