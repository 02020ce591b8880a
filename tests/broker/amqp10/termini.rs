//! Addresses, the anonymous relay, dynamic links and direct reply-to.

use leveret::message::amqp10::{Properties, Sections, Value as Typed};

use super::raw::*;
use super::*;

fn to(address: &str) -> Vec<u8> {
    message_with(Properties { to: address.into(), subject: "key".into(), ..Properties::default() }, "m")
}

fn dynamic_source(handle: u32, capability: &'static [&'static str]) -> Attach<'static> {
    let source = Source { dynamic: true, capabilities: Symbols::Listed(capability), ..Source::default() };
    Attach { source: Some(source), ..receiver(handle, "") }
}

#[test]
fn each_form_of_target_reaches_its_queue() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([
        queue("a/b"),
        queue("key"),
        exchange("x y", "direct"),
        bind("a/b", "x y", "key"),
        bind("key", "x y", ""),
    ]);
    client.run([bind("a/b", "amq.topic", "t.*")]);
    let mut raw = Raw::connect(&broker);
    for (handle, (address, reached)) in (0..).zip([
        ("/queues/a%2Fb", "a/b"),
        ("/exchanges/x%20y/key", "a/b"),
        ("/exchanges/x%20y", "key"),
        ("/amq/queue/a%2Fb", "a/b"),
        ("/exchange/x y/key", "a/b"),
        ("/exchange/x y", "a/b"),
        ("/topic/t.1", "a/b"),
        ("/queue", "key"),
        ("/queue/new", "new"),
        ("bare", "bare"),
        ("key", "key"),
    ]) {
        raw.attach(sender(handle, address));
        raw.publish(handle, &to("/queues/elsewhere"));
        raw.expect(&format!("accepted {handle}"));
        assert_eq!(client.drain(reached), "m", "{address}");
    }

    raw.next_delivery_id = 0;
    raw.attach(sender(20, None));
    for (payload, outcome) in [
        (to("/queues/key"), "accepted 0"),
        (to("/exchanges/x%20y/none"), "released 1"),
        (to("/exchanges/none"), "rejected 2 not-found"),
        (to("/queue/key"), "rejected 3 precondition-failed"),
        (message("m"), "rejected 4 precondition-failed"),
    ] {
        raw.publish(20, &payload);
        raw.expect(outcome);
    }
    let transfer = Transfer { settled: true, delivery_tag: Some(b"lost"), ..raw.delivery(20) };
    raw.transfer(transfer, &to("/exchanges/none"));
    raw.expect("detach 20 not-found for lost");
    client.run([delete_exchange("x y")]);
    raw.publish(1, &message("m"));
    raw.expect("released 6, detach 1 not-found");
}

#[test]
fn a_refused_link_is_told_why_and_its_session_goes_on() {
    let broker = Broker::start();
    let mut owner = broker.client();
    owner.run([queue("own").with(Exclusive), queue("taken"), consume("taken", "c").with(Exclusive), queue("q")]);
    owner.run([exchange("inner", "fanout").with(Internal)]);
    let coordinator = LinkTarget::Other(Typed::decode(b"\x00\x53\x30\x45").unwrap().0);
    let mut raw = Raw::connect(&broker);
    for (attach, condition) in [
        (receiver(0, "/queues/none"), "not-found"),
        (sender(0, "/queues/none"), "not-found"),
        (sender(0, "/exchanges/none"), "not-found"),
        (receiver(0, "/exchange/none/key"), "not-found"),
        (sender(0, "/queues/amq.rabbitmq.reply-to.none"), "not-found"),
        (receiver(0, "/queues/own"), "resource-locked"),
        (receiver(0, "/queues/taken"), "resource-locked"),
        (sender(0, "/exchanges/inner"), "unauthorized-access"),
        (receiver(0, "/exchanges/amq.topic"), "invalid-field"),
        (sender(0, "/no/such/form"), "invalid-field"),
        (sender(0, "/management"), "invalid-field"),
        (sender(0, "two\nlines"), "invalid-field"),
        (Attach { name: &"n".repeat(2049), ..sender(0, None) }, "invalid-field"),
        (Attach { source: None, ..receiver(0, "") }, "invalid-field"),
        (Attach { target: Some(coordinator), ..sender(0, None) }, "not-implemented"),
        (Attach { rcv_settle_mode: Some(Attach::SECOND), ..receiver(0, "/queues/q") }, "not-implemented"),
        (Attach { incomplete_unsettled: true, ..receiver(0, "/queues/q") }, "not-implemented"),
        (dynamic_source(0, &[]), "not-implemented"),
        (dynamic_source(0, &["rabbitmq:volatile-queue"]), "not-implemented"),
    ] {
        assert_eq!(raw.refusal(attach), format!("detach 0 {condition}"), "{attach:?}");
        raw.detach(0);
    }
    // A handle is free as soon as the client has sent its detach.
    raw.attach(receiver(0, "/queues/q"));
    let mut frames = Vec::new();
    Detach::default().encode_frame(0, &[], &mut frames);
    receiver(0, "/queues/q").encode_frame(0, &[], &mut frames);
    raw.socket.write(&frames);
    raw.expect("detach 0, attach 0");
}

#[test]
fn a_browser_takes_no_message_from_a_queue() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run(["classic", "quorum", "stream"].map(|kind| typed(kind, kind, json!({}))));
    let browser = |address| {
        let source = Source { address: Some(address), distribution_mode: Some(Symbol("copy")), ..Source::default() };
        Attach { source: Some(source), ..receiver(0, "") }
    };
    let mut raw = Raw::connect(&broker);
    for address in ["/queues/classic", "/queues/quorum", "classic"] {
        assert_eq!(raw.refusal(browser(address)), "detach 0 not-implemented", "{address}");
        raw.detach(0);
    }
    raw.attach(browser("/queues/stream"));
    // Qpid JMS asks so for each topic, where the link has a queue of its own.
    raw.attach(Attach { handle: 1, ..browser("/topic/news") });
}

#[test]
fn a_queue_that_is_made_for_a_link_goes_with_it() {
    let broker = Broker::start();
    let (mut raw, queues) = (Raw::connect(&broker), || broker.script("list_queues -s name").lines().count());
    raw.attach(dynamic_source(0, &["temporary-queue"]));
    let address = raw.answer().source.unwrap().address.unwrap().to_owned();
    assert!(address.starts_with("/queues/amq.dyn-raw-in-"), "{address}");
    raw.attach(sender(1, address.as_str()));
    raw.store(1, "a");
    raw.credit(0, (0, 1), "");
    raw.expect("0:a");
    assert_eq!(Raw::connect(&broker).refusal(receiver(0, &address)), "detach 0 resource-locked");
    raw.detach(0);
    raw.expect("detach 0, detach 1 resource-deleted");

    let target = Target { dynamic: true, capabilities: Symbols::Listed(&["temporary-queue"]), ..Target::default() };
    raw.attach(Attach { name: "two\nlines", target: Some(LinkTarget::Node(target)), ..sender(2, None) });
    assert!(broker.script("list_queues -s name").starts_with("amq.dyn.gen-"));
    assert_eq!(raw.store(2, "b"), ["accepted"]);
    let (address, expiry_policy) = (Some("/topic/news.*"), Some(Symbol("never")));
    let lasting = Source { address, durable: Some(2), expiry_policy, ..Source::default() };
    raw.attach(Attach { source: Some(lasting), ..receiver(3, "") });
    let granted = raw.answer().source.unwrap();
    assert_eq!((granted.durable, granted.expiry_policy), (None, Some(Symbol("link-detach"))));
    broker.client().run([publish("amq.topic", "news.today", "c")]);
    raw.credit(3, (0, 1), "");
    raw.expect("1:c");
    assert_eq!(queues(), 2);
    raw.send(Performative::End(End::default()));
    raw.expect("end");
    assert_eq!(queues(), 0);
}

/// The requester is on `near`, and the responder on `far`.
pub fn direct_reply_to(near: &Broker, far: &Broker) {
    let (mut requester, mut responder, mut old) = (Raw::connect(near), Raw::connect(far), far.client());
    old.run([queue("rpc")]);
    // A session may have several.
    let addresses = [0, 1].map(|handle| {
        requester.attach(settled(dynamic_source(handle, &["rabbitmq:volatile-queue"])));
        requester.credit(handle, (0, 9), "");
        requester.answer().source.unwrap().address.unwrap().to_owned()
    });
    requester.attach(sender(2, "/queues/rpc"));
    requester.publish(
        2,
        &message_with(Properties { reply_to: addresses[0].as_str().into(), ..Properties::default() }, "ask"),
    );
    requester.expect("accepted 0");
    let request = old.fetch_all("rpc").remove(0);
    old.run([put(request.properties.reply_to().as_ref().unwrap().as_str(), "old")]);
    requester.expect("0:old settled");
    responder.attach(sender(0, addresses[1].as_str()));
    assert_eq!(responder.store(0, "new"), ["accepted"]);
    requester.expect("1:new settled");

    let mut old = near.client();
    old.run([consume("amq.rabbitmq.reply-to", "r").with(NoAck)]);
    old.run([put("rpc", "ask").properties(|all| all.with_reply_to("amq.rabbitmq.reply-to".into()))]);
    responder.attach(receiver(1, "/queues/rpc"));
    responder.credit(1, (0, 1), "");
    responder.expect("0:ask");
    let answer = to(Sections::decode(&responder.payload).unwrap().head.properties().reply_to.as_str().unwrap());
    responder.attach(sender(2, None));
    responder.publish(2, &answer);
    responder.expect("accepted 1");
    old.expect("m");
}

#[test]
fn either_protocol_may_answer_a_direct_request() {
    let broker = Broker::start();
    direct_reply_to(&broker, &broker);
}
