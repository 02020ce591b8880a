//! Every confirmed message is accounted for.

use super::*;

const ROUND: usize = 400;

fn numbered(exchange: &str, key: &str, round: usize) -> Vec<Request> {
    (round * ROUND..(round + 1) * ROUND).map(|number| publish(exchange, key, number.to_string())).collect()
}

/// Consumes and acks until `seen` has so many numbers.
fn collect(broker: &Broker, seen: &mut BTreeSet<usize>, count: usize) -> Client {
    let mut client = broker.client();
    client.run([qos(50), consume("q", "c")]);
    while seen.len() < count {
        let delivery = client.receive(1).remove(0);
        seen.insert(delivery.text().parse().unwrap());
        client.send(&ack(delivery.tag));
    }
    client
}

#[test]
fn nothing_is_lost_when_either_end_is_killed() {
    for (pattern, exchange, key) in [("^x$", "x", "k"), ("^q$", "", "q")] {
        let (mut up, mut down, mut seen) = (Site::start("up"), Site::start("down"), BTreeSet::new());
        subscriber(&down, "k");
        set_upstream(&down, "u", up.uri(), json!({"prefetch-count": 20}));
        federate(&down, pattern);
        await_running(&down, 1);
        for round in 0..6 {
            store(&up, numbered(exchange, key, round));
            let _consumer = collect(&down, &mut seen, round * ROUND + 10);
            if round % 2 == 0 { up.crash() } else { down.crash() }
        }
        collect(&down, &mut seen, 6 * ROUND);
        assert!(seen.into_iter().eq(0..6 * ROUND));
    }
}

#[test]
fn messages_wait_upstream_while_this_end_is_stopped_and_outdated_bindings_go() {
    let (up, mut down) = (Site::start("up"), Site::start("down"));
    let mut client = subscriber(&down, "k");
    client.run([queue("private").with(Exclusive), bind("private", "x", "brief")]);
    set_upstream(&down, "u", up.uri(), json!({}));
    federate(&down, "^x$");
    await_running(&down, 1);
    down.broker.kill();
    assert_eq!(bound_keys(&up, "x"), "brief k");
    store(&up, [publish("x", "k", "a")]);
    down.resume();
    await_running(&down, 1);
    assert_eq!(bound_keys(&up, "x"), "k");

    down.broker.terminate();
    store(&up, [publish("x", "k", "b")]);
    down.resume();
    down.client().await_ready("q", 2);

    up.client().run([delete("federation: x -> down")]);
    eventually(true, || down.log().contains("the queue is gone"));
    await_running(&down, 1);
    store(&up, [publish("x", "k", "c")]);
    down.client().await_ready("q", 3);
}

#[test]
fn an_alarm_or_a_full_queue_here_uses_up_no_delivery_limit() {
    let (up, down) = (Site::start("up"), Site::start("down"));
    up.ctl(&["set_policy", "strict", "^federation", r#"{"delivery-limit": 0}"#]);
    let mut client = down.client();
    client.run([
        exchange("x", "topic"),
        queue("q").args(json!({"x-max-length": 2, "x-overflow": "reject-publish"})),
        bind("q", "x", "k"),
    ]);
    set_upstream(&down, "u", up.uri(), json!({"queue-type": "quorum"}));
    federate(&down, "^x$");
    await_running(&down, 1);
    down.script("set_disk_free_limit 1000000GB");
    eventually(true, || down.log().contains("publishers are blocked"));
    store(&up, (0..5).map(|number| publish("x", "k", number.to_string())));
    eventually(json!(true), || links(&down)[0]["blocked"].clone());
    down.script("set_disk_free_limit 1MB");
    client.await_ready("q", 2);
    eventually((json!(3), json!(true)), || (links(&down)[0]["pending"].clone(), links(&down)[0]["blocked"].clone()));
    collect(&down, &mut BTreeSet::new(), 5);
}

#[test]
fn one_node_runs_each_link_and_another_takes_over() {
    let (up, mut cluster) = (Site::start("up"), Cluster::start(3));
    let quorum = queue("q").args(json!({"x-queue-type": "quorum"}));
    cluster[0].client().run([exchange("x", "topic"), quorum, bind("q", "x", "k")]);
    // The second is for after the first has failed.
    let uris =
        json!({"uri": [format!("amqp://guest:guest@{}", Port::claim().address()), up.uri()], "reconnect-delay": 0});
    cluster[0].ctl(&["set_parameter", "federation-upstream", "u", &uris.to_string()]);
    federate(&cluster[0], "^[xq]$");
    let mut seen = BTreeSet::new();
    for (round, (kind, exchange, key)) in [("exchange", "x", "k"), ("queue", "", "q")].into_iter().enumerate() {
        await_running(&cluster[1], 2);
        let link = links(&cluster[1]).into_iter().find(|link| link["type"] == kind).unwrap();
        let runner = (0..3).find(|&node| link["node"] == Cluster::name(node)).unwrap();
        let other = (runner + 1) % 3;
        cluster[other].ctl(&["restart_federation_link", link["id"].as_str().unwrap()]);
        store(&up, numbered(exchange, key, round));
        drop(collect(&cluster[other], &mut seen, round * ROUND + 10));
        cluster[runner].kill();
        collect(&cluster[other], &mut seen, (round + 1) * ROUND);
        cluster.resume(runner);
    }
}
