//! What paces a receiver: its link's credit, and its session's window.

use super::raw::*;
use super::*;

/// Queues of each type are declared on `home`, and used through `node`.
pub fn credit_drain_and_echo(home: &Broker, node: &Broker) {
    for kind in ["classic", "quorum", "stream"] {
        for (mode, mark) in [(Attach::UNSETTLED, ""), (Attach::SETTLED, " settled")] {
            let address = format!("/queues/{kind}{mode}");
            home.client().run([typed(&address[8..], kind, json!({}))]);
            let (mut publisher, mut raw) = (Raw::connect(node), Raw::connect(node));
            raw.attach(Attach { snd_settle_mode: Some(mode), ..receiver(0, &address) });
            raw.credit(0, (0, 7), "drain");
            raw.expect("flow 0 count=7 credit=0 drain");

            publisher.attach(sender(0, address.as_str()));
            publisher.store(0, "a b c d e");
            raw.credit(0, (7, 0), "echo");
            raw.expect("flow 0 count=7 credit=0");
            raw.credit(0, (7, 2), "");
            raw.expect(&format!("0:a{mark}, 1:b{mark}"));
            // An outcome gives no credit, and nor does a flow from before the client had seen those two.
            raw.settle(0, 1, State::Accepted);
            raw.credit(0, (7, 2), "echo");
            raw.expect("flow 0 count=9 credit=0");
            raw.credit(0, (9, 1), "drain");
            raw.expect(&format!("2:c{mark}, flow 0 count=10 credit=0 drain"));
            raw.credit(0, (10, u32::MAX), "drain");
            raw.expect(&format!("3:d{mark}, 4:e{mark}, flow 0 count=9 credit=0 drain"));

            // Credit that is taken back is gone.
            raw.credit(0, (9, 5), "echo");
            raw.expect("flow 0 count=9 credit=5");
            raw.credit(0, (9, 0), "echo");
            raw.expect("flow 0 count=9 credit=0");
            publisher.store(0, "f");
            raw.credit(0, (9, 0), "echo");
            raw.expect("flow 0 count=9 credit=0");
            assert_eq!(node.client().ready(&address[8..]), if kind == "stream" { 6 } else { 1 }, "{address}");
        }
    }
}

#[test]
fn credit_alone_paces_a_receiver_and_a_drain_uses_it_up() {
    let broker = Broker::start();
    credit_drain_and_echo(&broker, &broker);
}

/// The queue `q` is empty.
pub fn drain_a_backlog(node: &Broker) {
    let mut client = node.client();
    client.run([confirm_select()]);
    client.run((0..300).map(|_| put("q", "x".repeat(20_000))));
    assert_eq!(client.confirms(300), [true; 300]);
    let mut raw = Raw::connect(node);
    raw.attach(receiver(0, "/queues/q"));
    raw.credit(0, (0, 1000), "drain");
    assert_eq!((0..300).map(|_| raw.next()).find(|reply| !reply.contains(":xxx")), None);
    raw.expect("flow 0 count=1000 credit=0 drain");
}

#[test]
fn a_drain_waits_for_pages_on_disk_and_for_the_socket() {
    let broker = Broker::with_config("storage.page_memory = '1MiB'");
    broker.client().run([queue("q")]);
    drain_a_backlog(&broker);
}

#[test]
fn a_sessions_window_counts_frames_and_holds_up_no_other_session() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), queue("other"), put("other", "free"), put("q", "x".repeat(1200)), put("q", "b")]);
    client.run((0..100).map(|_| put("q", "y".repeat(20_000))));
    let mut raw = Raw::opened(&broker, b"\0guest\0guest", Open { max_frame_size: Some(512), ..Open::default() });
    raw.window = 2;
    raw = raw.begun();
    raw.attach(receiver(0, "/queues/q"));
    raw.credit(0, (0, 200), "");
    raw.expect("part 512, part 512");

    (raw.channel, raw.next_incoming_id, raw.window) = (1, 0, 1);
    raw = raw.begun();
    raw.attach(receiver(0, "/queues/other"));
    raw.credit(0, (0, 1), "");
    let first = std::mem::take(&mut raw.payload);
    raw.expect("0:free");

    // What was waiting for the window goes back once its credit is taken away.
    (raw.channel, raw.next_incoming_id, raw.window) = (0, 2, 0);
    raw.credit(0, (0, 2), "");
    raw.flow(Flow { echo: true, ..Flow::default() });
    raw.expect("window open");
    (raw.window, raw.payload, raw.is_unfinished) = (100, first, true);
    raw.credit(0, (0, 2), "echo");
    raw.expect(&format!("0:{}, 1:b, flow 0 count=2 credit=0", "x".repeat(20)));
    client.await_ready("q", 100);
}

/// The queue is declared on `home`, and its two consumers are on `node`.
pub fn single_active_consumer(home: &Broker, node: &Broker) {
    home.client().run([typed("single", "quorum", json!({"x-single-active-consumer": true}))]);
    let (mut first, mut second) = (Raw::connect(node), Raw::connect(node));
    first.attach(receiver(0, "/queues/single"));
    first.credit(0, (0, 5), "");
    first.expect("flow 0 count=0 credit=5 active=true");
    second.attach(receiver(0, "/queues/single"));
    second.credit(0, (0, 5), "");
    second.expect("flow 0 count=0 credit=5 active=false");
    home.client().fill("single", "a");
    first.expect("0:a");
    second.credit(0, (0, 5), "drain");
    second.expect("flow 0 count=5 credit=0 drain");

    // A higher priority takes over once the active one has settled what it has.
    let priority = Fields::new(|map| _ = map.symbol("rabbitmq:priority").put(3));
    second.attach(Attach { properties: priority.map(), ..receiver(1, "/queues/single") });
    second.credit(1, (0, 0), "");
    second.expect("flow 1 count=0 credit=0 active=false");
    first.settle(0, 0, State::Released);
    first.expect("flow 0 count=1 credit=4 active=false");
    second.expect("flow 1 count=0 credit=0 active=true");
    second.credit(1, (0, 1), "");
    second.expect("0:a*");
}

#[test]
fn a_link_is_told_whether_it_is_the_single_active_consumer() {
    let broker = Broker::start();
    single_active_consumer(&broker, &broker);
}
