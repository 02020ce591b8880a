//! Declaring, owning, purging and deleting queues.

use crate::support::*;

#[test]
fn an_empty_name_is_generated_and_then_means_that_queue() {
    let broker = Broker::start();
    let mut client = broker.client();
    let [first, last] = [(); 2].map(|()| client.declare(queue("")).queue.to_string());
    assert!(last.starts_with("amq.gen-") && first != last, "{first} {last}");
    client.run([bind("", "amq.direct", ""), publish("amq.direct", &last, "m")]);
    assert_eq!(client.drain(""), "m");
    client.run([delete("")]);
    assert!(client.exists(queue(first)) && !client.exists(queue(last)));
}

#[test]
fn any_text_is_a_name_but_line_breaks_are_stripped() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    assert_eq!(client.declare(queue("a\r\nb")).queue.as_str(), "ab");
    let names = ["../../up", "with space", "Ünï/cödé 🐇", "nul\0", &"n".repeat(255)];
    client.run(names.iter().flat_map(|name| [queue(name), put(name, "m")]));
    broker.restart();
    let mut client = broker.client();
    assert_eq!(names.map(|name| client.drain(name)), ["m"; 5]);
}

#[test]
fn counts_are_of_ready_messages_and_purge_spares_the_unacknowledged() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q")]);
    client.fill("q", "a b c d");
    assert_eq!(client.count(get("q")), 3);
    client.run([qos(1), consume("q", "c")]);
    let declared = client.declare(queue("q"));
    assert_eq!((declared.message_count, declared.consumer_count), (2, 1));
    assert_eq!(client.count(purge("q")), 2);
    client.reopen();
    client.await_ready("q", 2);
    assert_eq!(summary(&[client.fetch("q")]), "a*");
    assert_eq!(client.count(delete("q")), 1);
    client.run([queue("q"), reject(1).with(Requeue)]);
    assert_eq!(client.ready("q"), 0);
}

#[test]
fn removing_what_is_not_there_succeeds() {
    let broker = Broker::start();
    let mut client = broker.client();
    assert_eq!(client.count(delete("none")), 0);
    client.run([
        delete_exchange("none"),
        unbind("none", "none", ""),
        unbind_exchange("none", "none", ""),
        cancel("none"),
    ]);
}

#[test]
fn no_wait_methods_act_in_order_and_are_not_answered() {
    let broker = Broker::start();
    let mut client = broker.client();
    let quiet = |request: Request| request.with(NoWait);
    for request in [
        quiet(exchange("x", "fanout")),
        quiet(bind_exchange("x", "amq.fanout", "")),
        quiet(queue("q")),
        quiet(bind("q", "x", "")),
        put("q", "purged"),
        quiet(purge("q")),
        publish("amq.fanout", "", "kept"),
        quiet(unbind_exchange("x", "amq.fanout", "")),
        publish("amq.fanout", "", "unroutable"),
        quiet(delete_exchange("x")),
        quiet(queue("other")),
        quiet(consume("other", "c")),
        quiet(cancel("c")),
        quiet(delete("other")),
        quiet(confirm_select()),
    ] {
        client.send(&request);
    }
    assert_eq!(client.ready("q"), 1);
    assert_eq!(client.drain("q"), "kept");
    assert!(!client.exists(queue("other")) && !client.exists(exchange("x", "")));
}

#[test]
fn misuse_is_refused_in_rabbitmqs_words() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("full"), put("full", "m"), queue("used"), consume("used", "c")]);
    let missing = "channel 404 NOT_FOUND - no queue 'none' in vhost '/'";
    let rows = [
        (queue("none").with(Passive), missing),
        (bind("none", "amq.direct", ""), missing),
        (purge("none"), missing),
        (get("none"), missing),
        (consume("none", "c"), missing),
        (get(""), "channel 404 NOT_FOUND - no previously declared queue"),
        (get(&"é".repeat(127)), "channel 404 NOT_FOUND - no queue 'éé"),
        (queue("amq.mine"), "channel 403 ACCESS_REFUSED - queue name 'amq.mine' contains reserved prefix 'amq.*'"),
        (delete("full").with(IfEmpty), "channel 406 PRECONDITION_FAILED - queue 'full' in vhost '/' not empty"),
        (delete("used").with(IfUnused), "channel 406 PRECONDITION_FAILED - queue 'used' in vhost '/' in use"),
    ];
    broker.assert_refuses(rows.map(|(request, refusal)| (vec![request], refusal)));
    assert_eq!(client.count(delete("full").with(IfUnused)), 1);
    assert_eq!(client.count(delete("used").with(IfEmpty)), 0);
}

#[test]
fn an_exclusive_queue_belongs_to_its_connection() {
    let broker = Broker::start();
    let mut owner = broker.client();
    owner.run([queue("q").with(Exclusive), queue("shared")]);
    let locked = "channel 405 RESOURCE_LOCKED - cannot obtain exclusive access to locked queue";
    let requests = [
        queue("q"),
        queue("q").with(Exclusive),
        queue("q").with(Passive),
        bind("q", "amq.direct", ""),
        consume("q", "c"),
        get("q"),
        purge("q"),
        delete("q"),
        queue("shared").with(Exclusive),
    ];
    broker.assert_refuses(requests.map(|request| (vec![request], locked)));

    let mut other = broker.client();
    other.fill("q", "welcome");
    owner.reopen();
    assert_eq!(owner.fetch("q").text(), "welcome");
    owner.channel = 0;
    owner.run([connection_close()]);
    assert!(!other.exists(queue("q")));
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer() {
    let broker = Broker::start();
    let mut observer = broker.client();
    for leave in [Some(cancel("b")), Some(channel_close()), None] {
        let mut client = broker.client();
        client.run([queue("q").with(AutoDelete), get("q")]);
        client.reopen();
        client.run([consume("q", "a"), consume("q", "b"), cancel("a")]);
        assert!(observer.exists(queue("q")));
        match leave {
            Some(request) => client.run([request]),
            None => drop(client),
        }
        eventually(false, || observer.exists(queue("q")));
    }
}

#[test]
fn clients_that_declare_at_once_share_one_queue() {
    let broker = Broker::start();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let names = (0..25).map(|number| number.to_string());
                broker.client().run(names.flat_map(|name| [queue(&name), put(&name, "m")]));
            });
        }
    });
    let mut client = broker.client();
    (0..25).for_each(|number| client.await_ready(&number.to_string(), 4));
}
