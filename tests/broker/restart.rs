//! What is there after SIGTERM or SIGKILL, and what is not.

use std::time::{Duration, Instant};

use crate::support::*;

const STOPS: [fn(&mut Broker); 2] = [Broker::restart, Broker::crash];

/// Returns once all that the client did before is on disk.
fn sync(client: &mut Client) {
    client.run([queue("synced"), delete("synced")]);
}

#[test]
fn durable_definitions_survive_and_the_rest_do_not() {
    for stop in STOPS {
        let mut broker = Broker::start();
        let durable = [
            exchange("outer", "topic").args(json!({"alternate-exchange": "amq.fanout"})),
            exchange("inner", "headers").with(Internal),
            queue("q").args(json!({"x-max-length": 2})),
        ];
        let gone = [
            exchange("transient", "direct").without(Durable),
            queue("transient").without(Durable),
            queue("exclusive").with(Exclusive),
            exchange("deleted", "direct"),
            queue("deleted"),
        ];
        let mut client = broker.client();
        client.run(durable.iter().chain(&gone).cloned());
        client.run([
            bind_exchange("inner", "outer", "a.*"),
            bind("q", "inner", "").args(json!({"k": 1})),
            bind("q", "transient", ""),
            bind("transient", "outer", "#"),
            bind("q", "outer", "#"),
            unbind("q", "outer", "#"),
            delete_exchange("deleted"),
            delete("deleted"),
        ]);
        // The second start reads what the first one wrote back.
        stop(&mut broker);
        stop(&mut broker);

        let mut client = broker.client();
        assert!(gone.into_iter().all(|declaration| !client.exists(declaration)));
        assert!(durable.iter().all(|declaration| client.exists(declaration.clone())));
        client.run(durable);
        for (key, k, body) in [("a.b", 1, "1"), ("a.b", 1, "2"), ("a.b", 1, "3"), ("a.b", 2, "no"), ("b", 1, "no")] {
            client.run([publish("outer", key, body).headers(json!({"k": k}))]);
        }
        assert_eq!(client.drain("q"), "2 3");
    }
}

#[test]
fn unsettled_persistent_messages_survive_with_their_flags() {
    for (stop, expected) in STOPS.into_iter().zip(["held* requeued* fresh new", "held* requeued* fresh* new"]) {
        let mut broker = Broker::start();
        let mut client = broker.client();
        client.run([queue("q"), put("q", "purged"), purge("q")]);
        client.fill("q", "taken acked held rejected requeued fresh");
        client.run([put("q", "transient").transient(), get("q").with(NoAck)]);
        client.run([get("q"), get("q"), get("q"), get("q"), ack(2), reject(4), reject(5).with(Requeue)]);
        sync(&mut client);
        stop(&mut broker);
        broker.client().fill("q", "new");
        broker.restart();
        let mut client = broker.client();
        assert_eq!(client.ready("q"), 4);
        assert_eq!(client.drain("q"), expected);
        sync(&mut client);
        stop(&mut broker);
        assert_eq!(broker.client().drain("q"), "");
    }
}

#[test]
fn a_queue_declared_again_does_not_inherit_messages() {
    for stop in STOPS {
        let mut broker = Broker::start();
        let mut client = broker.client();
        client.run([queue("q"), put("q", "old"), delete("q"), queue("q"), put("q", "new")]);
        sync(&mut client);
        stop(&mut broker);
        assert_eq!(broker.client().drain("q").trim_end_matches('*'), "new");
    }
}

#[test]
fn a_long_backlog_keeps_its_order_priorities_and_bytes() {
    const COUNT: usize = 12_000;
    let body = |number: usize| format!("{number:08}").repeat(if number.is_multiple_of(1000) { 30_000 } else { 128 });
    let is_persistent = |number: &usize| !number.is_multiple_of(7);
    for stop in STOPS {
        let mut broker = Broker::start();
        let mut client = broker.client();
        client.run([queue("q").args(json!({"x-max-priority": 2}))]);
        client.run((0..COUNT).map(|number| {
            let message = put("q", body(number)).priority((number % 3) as u8);
            if is_persistent(&number) { message } else { message.transient() }
        }));
        sync(&mut client);
        let mut expected = Vec::from_iter((0..COUNT).filter(is_persistent));
        expected.sort_by_key(|number| 2 - number % 3);
        for (part, numbers) in expected.chunks(COUNT / 2).enumerate() {
            stop(&mut broker);
            let mut client = broker.client();
            assert_eq!(client.ready("q") as usize, expected.len() - part * COUNT / 2);
            client.run([consume("q", "c")]);
            for (delivery, number) in client.receive(numbers.len()).iter().zip(numbers) {
                assert!(delivery.text() == body(*number), "message {number}");
            }
            client.run([ack(numbers.len() as u64).with(Multiple)]);
            sync(&mut client);
        }
    }
}

#[test]
fn deadlines_run_on_while_the_broker_is_down() {
    let timekeeper = Broker::start();
    let mut clock = timekeeper.client();
    for halt in [Broker::terminate, Broker::kill] {
        let mut broker = Broker::start();
        let mut client = broker.client();
        client.run([queue("dead"), queue("q").args(dead_letters_to("dead", json!({})))]);
        let start = Instant::now();
        client.run([
            put("q", "overdue").expiration("500"),
            put("q", "later").expiration("1500"),
            put("q", "kept").expiration("600000"),
        ]);
        client.run([queue("unused").args(json!({"x-expires": 500}))]);
        halt(&mut broker);
        clock.outlast(510);
        broker.resume();

        let mut client = broker.client();
        assert_ne!(client.fetch("q").text(), "overdue");
        client.reopen();
        client.await_ready("dead", 2);
        assert!(start.elapsed() >= Duration::from_millis(1499));
        assert_eq!(client.drain("dead").replace('*', ""), "overdue later");
        assert_eq!(client.fetch("q").text(), "kept");
        eventually(false, || {
            client.run([put("unused", "m").with(Mandatory)]);
            client.returns.is_empty()
        });
    }
}

#[test]
fn a_clean_stop_tells_the_clients() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    let _in_handshake = Client::connect(broker.address);
    let listening = std::thread::spawn(move || client.reply().unwrap_err());
    broker.terminate();
    let farewell = listening.join().unwrap();
    assert!(farewell.starts_with("connection 320 CONNECTION_FORCED"), "{farewell}");
}

#[test]
fn a_second_process_on_the_same_data_is_refused() {
    let mut broker = Broker::start();
    broker.client().run([queue("q"), put("q", "before")]);
    let (status, said) = broker.second_process();
    assert!(!status.success() && said.contains("in use"), "{status}: {said}");
    broker.client().fill("q", "after");
    broker.restart();
    assert_eq!(broker.client().drain("q"), "before after");
}
