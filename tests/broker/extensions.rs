//! Alternate exchanges, CC and BCC, direct reply-to and validated user ids.

use crate::support::*;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

fn asking(queue: &str) -> Request {
    put(queue, "question").properties(|properties| properties.with_reply_to(REPLY_TO.into()))
}

#[test]
fn an_alternate_exchange_takes_what_matches_no_binding() {
    let broker = Broker::start();
    let mut client = broker.client();
    let falling_to = |name, alternate| exchange(name, "direct").args(json!({"alternate-exchange": alternate}));
    client.run([
        falling_to("a", "b"),
        falling_to("b", "a"),
        falling_to("orphan", "missing"),
        queue("main"),
        queue("spare"),
    ]);
    client.run([bind("main", "a", "known"), bind("spare", "b", "known"), bind("spare", "b", "other")]);
    client.run(["known", "other", "lost"].map(|key| publish("a", key, key).with(Mandatory)));
    client.run([publish("orphan", "", "orphaned").with(Mandatory)]);
    assert_eq!(client.drain("main"), "known");
    let spare = client.fetch("spare");
    assert_eq!((spare.text(), &*spare.exchange), ("other", "a"));
    assert_eq!(summary(&client.returns), "lost orphaned");
}

#[test]
fn cc_and_bcc_add_keys_and_bcc_is_hidden() {
    let broker = Broker::start();
    let mut client = broker.client();
    let names = ["to", "copy", "blind"];
    client.run(
        names.iter().flat_map(|name| [queue(name), bind(name, "amq.direct", name), bind(name, "amq.topic", name)]),
    );
    for exchange in ["", "amq.direct", "amq.topic"] {
        client.run([publish(exchange, "to", "m").headers(json!({"CC": ["copy", "to", 5], "BCC": ["blind", "copy"]}))]);
        for name in names {
            let [message] = &client.fetch_all(name)[..] else { panic!("not one message in {name}") };
            assert_eq!((&*message.key, message.headers()), ("to", json!({"CC": ["copy", "to", 5]})));
        }
    }
}

#[test]
fn direct_reply_to_reaches_the_asker_while_it_listens() {
    let broker = Broker::start();
    let (mut asker, mut server) = (broker.client(), broker.client());
    asker.run([queue("rpc"), queue(REPLY_TO), consume(REPLY_TO, "replies").with(NoAck), asking("rpc")]);
    let address = server.fetch("rpc").properties.reply_to().clone().unwrap().to_string();
    assert!(address.starts_with("amq.rabbitmq.reply-to."), "{address}");
    assert_eq!(server.declare(queue(&address).with(Passive)).consumer_count, 1);
    server.run([confirm_select(), put(&address, "answer").with(Mandatory)]);
    assert_eq!(server.confirms(1), [true]);
    assert!(server.returns.is_empty());
    let reply = asker.receive(1).remove(0);
    assert_eq!((reply.text(), &*reply.consumer, &reply.key), ("answer", "replies", &address));

    asker.run([cancel("replies")]);
    server.run([put(&address, "late")]);
    assert!(!server.exists(queue(&address)));
    asker.expect("");
}

#[test]
fn misuse_is_refused_in_rabbitmqs_words() {
    let listen = |tag| consume(REPLY_TO, tag).with(NoAck);
    let as_bob = put("q", "m").properties(|properties| properties.with_user_id("bob".into()));
    Broker::start().assert_refuses([
        (vec![consume(REPLY_TO, "c")], "channel 406 PRECONDITION_FAILED - reply consumer cannot acknowledge"),
        (vec![listen("a"), listen("b")], "channel 406 PRECONDITION_FAILED - reply consumer already set"),
        (vec![asking("q")], "channel 406 PRECONDITION_FAILED - fast reply consumer does not exist"),
        (
            vec![as_bob],
            "channel 406 PRECONDITION_FAILED - user_id property set to 'bob' but authenticated user was 'guest'",
        ),
        (vec![put("q", "m").headers(json!({"CC": "q"}))], "channel 406 PRECONDITION_FAILED - invalid message"),
        (vec![put("q", "m").headers(json!({"BCC": 5}))], "channel 406 PRECONDITION_FAILED - invalid message"),
    ]);
}
