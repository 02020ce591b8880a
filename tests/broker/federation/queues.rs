use super::*;

fn consumers(broker: &Broker) -> usize {
    broker.script("list_consumers -s").lines().count()
}

#[test]
fn messages_move_only_while_a_consumer_here_has_room() {
    let (up, down) = (Site::start("up"), Site::start("down"));
    let (mut there, mut here) = (up.client(), down.client());
    there.run([
        queue("jobs").args(json!({"x-queue-type": "quorum", "x-delivery-limit": 0})),
        bind("jobs", "amq.direct", "k"),
    ]);
    store(&up, (0..50).map(|number| publish("amq.direct", "k", number.to_string()).headers(json!({"CC": ["other"]}))));
    here.run([queue("q"), queue("other")]);
    set_upstream(&down, "u", up.uri(), json!({"queue": "jobs", "prefetch-count": 5}));
    federate(&down, "^q$");
    await_running(&down, 1);
    assert_eq!((there.ready("jobs"), consumers(&up)), (50, 0));

    here.run([qos(1), consume("q", "c")]);
    let first = here.receive(1).remove(0);
    let hop = json!({"uri": format!("amqp://{}", up.address), "queue": "jobs", "redelivered": false, "visit-count": 1});
    let headers = json!({"x-original-exchange": "amq.direct", "x-original-routing-key": "k", "x-original-cc": ["other"], "x-received-from": [hop]});
    assert_eq!((first.text(), first.headers()), ("0", headers));
    eventually(0, || consumers(&up));
    assert!(there.ready("jobs") >= 40);

    here.send(&ack(first.tag));
    for number in 1..50 {
        let next = here.receive(1).remove(0);
        assert_eq!(next.text(), number.to_string());
        here.send(&ack(next.tag));
    }
    eventually("federation-link-u\n".into(), || up.script("list_consumers -s consumer_tag"));
    assert_eq!(here.ready("other"), 0);
}

#[test]
fn a_consumer_upstream_comes_first_and_a_pair_passes_nothing_to_and_fro() {
    let sites = ["a", "b"].map(Site::start);
    let [mut a, mut b] = [sites[0].client(), sites[1].client()];
    // The link declares it at the other site.
    a.run([queue("q")]);
    for number in [0, 1] {
        set_upstream(&sites[number], "u", sites[1 - number].uri(), json!({}));
        federate(&sites[number], "^q$");
        await_running(&sites[number], 1);
    }
    b.run([consume("q", "c").with(NoAck)]);
    eventually(1, || consumers(&sites[0]));
    assert_eq!(consumers(&sites[1]), 1);

    a.run([qos(2), consume("q", "c")]);
    a.fill("q", "1 2 3");
    a.expect("1 2");
    b.expect("3");
}

#[test]
fn a_link_pauses_before_its_acks_ask_for_more() {
    let (up, down) = (Site::start("up"), Site::start("down"));
    let (mut there, mut here) = (up.client(), down.client());
    there.run([queue("q")]);
    store(&up, (0..10).map(|number| put("q", number.to_string())));
    here.run([queue("q"), qos(1), consume("q", "c")]);
    set_upstream(&down, "u", up.uri(), json!({"prefetch-count": 1}));
    federate(&down, "^q$");
    here.receive(1);
    eventually("0\t0\n".into(), || up.script("list_queues -s consumers messages_unacknowledged"));
    assert_eq!(there.ready("q"), 9);
}

#[test]
fn a_busy_consumer_here_keeps_the_queue_upstream_from_expiring() {
    let (up, down) = (Site::start("up"), Site::start("down"));
    let mut here = down.client();
    here.run([queue("q").args(json!({"x-expires": 3000})), qos(1), consume("q", "c")]);
    set_upstream(&down, "u", up.uri(), json!({"prefetch-count": 5}));
    federate(&down, "^q$");
    eventually(1, || consumers(&up));
    store(&up, (0..100).map(|number| put("q", number.to_string())));
    let mut held = here.receive(1).remove(0);
    eventually(0, || consumers(&up));
    up.client().run([queue("unused").args(json!({"x-expires": 4000}))]);
    eventually("q\n".into(), || up.script("list_queues -s name"));

    for number in 1..100 {
        here.send(&ack(held.tag));
        held = here.receive(1).remove(0);
        assert_eq!(held.text(), number.to_string());
    }
}
