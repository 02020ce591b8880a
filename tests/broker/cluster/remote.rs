//! A classic queue, reached through a node that is not its home.

use super::*;

#[test]
fn limits_and_counts_hold_across_nodes() {
    let cluster = Cluster::start(2);
    let short = queue("short").args(json!({"x-max-length": 2, "x-overflow": "reject-publish"}));
    cluster[0].client().run([queue("q"), queue("r"), short]);
    assert_eq!(verdicts(&cluster[1], ["a", "b", "c"].map(|body| put("short", body))), [true, true, false]);

    let mut client = cluster[1].client();
    client.fill("q", "a b c d e");
    assert_eq!(client.ready("q"), 5);
    client.run([qos(2), consume("q", "c")]);
    client.expect("a b");
    client.run([ack(1)]);
    client.expect("c");
    client.run([reject(2).with(Requeue)]);
    client.expect("b*");
    client.reopen();
    let fetched = client.fetch("q");
    assert_eq!((fetched.text(), fetched.redelivered), ("b", true));
    assert_refused(cluster[1].client().attempt([delete("q").with(IfEmpty)]), "channel 406");
    assert_eq!(client.count(purge("q")), 3);
    client.run([ack(fetched.tag)]);

    client.reopen();
    client.fill("q", "f g");
    client.fill("r", "h i");
    client.run([qos(3).with(Global), consume("q", "c")]);
    client.expect("f g");
    client.run([consume("r", "d")]);
    client.expect("h");
    client.run([ack(1)]);
    client.expect("i");
    cluster[0].client().run([delete("r")]);
    client.read_until(|client| client.cancelled == ["d"]);

    let statuses = || {
        let all = cluster[0].api("GET consumers", Value::Null).1;
        let status =
            |tag| Some(all.as_array()?.iter().find(|one| one["consumer_tag"] == tag)?["activity_status"].clone());
        json!(["c", "first", "second"].map(status))
    };
    cluster[0].client().run([queue("single").args(json!({"x-single-active-consumer": true}))]);
    client.run([consume("single", "first"), consume("single", "second")]);
    assert_eq!(statuses(), json!(["up", "single_active", "waiting"]));
    client.run([cancel("first")]);
    eventually(json!(["up", null, "single_active"]), statuses);
}

#[test]
fn a_transaction_spans_queues_on_several_nodes() {
    let cluster = Cluster::start(3);
    cluster[0].client().run([queue("far"), put("far", "taken")]);
    cluster[1].client().run([quorum("replicated")]);
    let mut client = cluster[2].client();
    let all = |body| ["near", "far", "replicated"].map(|queue| put(queue, body));
    client.run([queue("near"), tx_select()]);
    let taken = client.fetch("far");
    client.run(all("undone").into_iter().chain([rollback()]));
    client.run(all("done").into_iter().chain([ack(taken.tag), commit()]));
    client.reopen();
    assert_eq!(["near", "far", "replicated"].map(|queue| client.drain(queue)), ["done"; 3]);
}

#[test]
fn a_direct_reply_finds_its_way_to_another_node() {
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    let cluster = Cluster::start(2);
    let [mut server, mut asker] = [0, 1].map(|node| cluster[node].client());
    server.run([queue("rpc")]);
    let question = put("rpc", "question").properties(|properties| properties.with_reply_to(REPLY_TO.into()));
    asker.run([consume(REPLY_TO, "replies").with(NoAck), question]);
    let address = server.fetch("rpc").properties.reply_to().clone().unwrap();
    server.run([put(address.as_str(), "answer")]);
    asker.expect("answer");
    server.run([tx_select(), put(address.as_str(), "undone"), rollback(), put(address.as_str(), "done"), commit()]);
    asker.expect("done");
}

#[test]
fn exclusive_and_auto_delete_queues_go_with_their_users() {
    let mut cluster = Cluster::start(3);
    let [mut watcher, mut user, mut doomed] = [0, 1, 2].map(|node| cluster[node].client());
    let is_free = |name| cluster[0].client().attempt([queue(name).with(Exclusive)]).is_ok();
    watcher.run([queue("auto").with(AutoDelete), queue("auto2").with(AutoDelete), queue("sole")]);
    user.run([queue("own").with(Exclusive), consume("auto", "a"), consume("sole", "s").with(Exclusive)]);
    doomed.run([queue("own2").with(Exclusive), consume("auto2", "a")]);
    assert_refused(cluster[2].client().attempt([consume("own", "c")]), "channel 405");
    assert_refused(cluster[2].client().attempt([consume("sole", "c")]), "channel 403");
    store(&cluster[2], "own", "a");
    assert_eq!(user.drain("own"), "a");

    drop(user);
    eventually((true, false), || (is_free("own"), watcher.exists(queue("auto"))));
    cluster[2].kill();
    eventually(false, || watcher.exists(queue("auto2")));
    eventually(true, || cluster[0].client().attempt([queue("own2").with(Exclusive)]).is_ok());
}

#[test]
fn publishing_is_nacked_while_the_home_node_is_down() {
    let mut cluster = Cluster::start(3);
    cluster[2].client().run([queue("q")]);
    for stop in ["kill", "stop_app"] {
        store(&cluster[0], "q", "kept");
        match stop {
            "kill" => cluster[2].kill(),
            _ => drop(cluster[2].ctl(&[stop])),
        }
        assert_eq!(verdicts(&cluster[0], [put("q", "refused")]), [false]);
        assert_refused(cluster[1].client().attempt([get("q")]), "channel 404 NOT_FOUND - home node 'n2'");
        match stop {
            "kill" => cluster.resume(2),
            _ => cluster[2].start_app(),
        }
        eventually(true, || verdicts(&cluster[0], [put("q", "after")]) == [true]);
        assert_eq!(contents(&cluster[0], "q"), "kept after");
    }
}

#[test]
fn a_global_prefetch_and_a_new_timeout_reach_consumers_on_another_node() {
    let cluster = Cluster::start(2);
    cluster[0].client().run([queue("q"), queue("r")]);
    let mut client = cluster[1].client();
    client.run([qos(1).with(Global), consume("q", "c"), consume("r", "d").with(NoAck)]);
    store(&cluster[0], "q", "a");
    client.expect("a");
    store(&cluster[0], "r", "b");
    client.await_ready("r", 0);
    client.run([queue("round trip")]);
    assert!(client.deliveries.is_empty());
    client.run([ack(1)]);
    client.expect("b");

    store(&cluster[0], "q", "c");
    client.expect("c");
    cluster[0].script("alter_queue q x-consumer-timeout=200");
    assert!(client.reply().unwrap_err().contains("timed out"));
}
