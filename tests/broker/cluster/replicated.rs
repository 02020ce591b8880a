//! What queues can do, when they are replicated and their leader changes.

use lapin::protocol::{AMQPClass, basic};
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use super::*;

#[test]
fn a_new_leader_keeps_order_expiry_and_delivery_counts() {
    let mut cluster = Cluster::start(3);
    cluster[0].script(r#"set_policy ha ^ranked$ {"ha-mode":"all"}"#);
    cluster[1].client().run([quorum("dead")]);
    let dying = |name, arguments| replicated(name, "quorum", dead_letters_to("dead", arguments));
    cluster[0].client().run([
        replicated("ranked", "classic", json!({"x-max-priority": 5})),
        replicated("short", "quorum", json!({"x-max-length": 2})),
        dying("limited", json!({"x-delivery-limit": 2})),
        dying("expiring", json!({"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"})),
    ]);
    let ranked = [("low", 1), ("high", 5), ("middle", 3)].map(|(body, rank)| put("ranked", body).priority(rank));
    assert_eq!(verdicts(&cluster[2], ranked), [true; 3]);
    store(&cluster[2], "short", "a b c");
    store(&cluster[2], "limited", "poison");
    let mut client = cluster[2].client();
    let mut give_back = || {
        let delivery = client.fetch("limited");
        client.run([reject(delivery.tag).with(Requeue)]);
        delivery.headers()["x-delivery-count"].as_u64().unwrap_or(0)
    };
    assert_eq!([give_back(), give_back()], [0, 1]);
    assert_eq!(cluster[2].client().ready("limited"), 1);
    // Its confirm also shows that what went before it in the log is committed.
    assert_eq!(verdicts(&cluster[2], [put("expiring", "late").expiration("1500")]), [true]);

    cluster[0].kill();
    assert_eq!(give_back(), 2);
    assert_eq!(contents(&cluster[1], "ranked"), "high middle low");
    assert_eq!(contents(&cluster[1], "short"), "b c");
    let mut reasons = std::collections::BTreeMap::new();
    eventually(json!({"late": "expired", "poison": "delivery_limit"}), || {
        let dead = client.fetch_all("dead");
        reasons.extend(dead.iter().map(|one| (one.text().to_owned(), one.headers()["x-first-death-reason"].clone())));
        json!(reasons)
    });
}

#[test]
fn consumers_keep_their_places_when_the_leader_dies() {
    let mut cluster = Cluster::start(3);
    let single = replicated("single", "quorum", json!({"x-single-active-consumer": true}));
    cluster[0].client().run([quorum("q"), single, replicated("s", "stream", json!({}))]);
    store(&cluster[1], "s", "a b");
    let consumer = |node: usize, queue, arguments| {
        let mut client = cluster[node].client();
        client.run([qos(10), consume(queue, "c").args(arguments)]);
        client
    };
    let [mut holder, mut active, mut waiting] =
        [(1, "q"), (0, "single"), (2, "single")].map(|(node, queue)| consumer(node, queue, json!({})));
    let [mut first, mut next] = ["first", "next"].map(|from| consumer(2, "s", json!({"x-stream-offset": from})));
    store(&cluster[1], "q", "acked unacked");
    holder.expect("acked unacked");
    holder.run([ack(1)]);
    holder.ready("q");
    store(&cluster[1], "single", "one");
    active.expect("one");
    waiting.expect("");
    first.expect("a b");

    cluster[0].kill();
    holder.expect("unacked*");
    waiting.expect("one*");
    store(&cluster[1], "s", "c");
    first.expect("c");
    assert_eq!(next.receive(1)[0].headers()["x-stream-offset"], 2);
    // A verdict on the delivery from before is harmless, and settles nothing.
    holder.run([ack(2)]);
    holder.reopen();
    assert_eq!(holder.fetch("q").text(), "unacked");
}

#[test]
fn a_leader_whose_disk_fails_gives_way_and_loses_nothing_that_its_followers_have() {
    const LIMIT: usize = 512 << 10;
    let mut cluster = Cluster::start(3);
    let usual = getrlimit(Resource::Fsize);
    let limit = |node: &Broker, limit| _ = prlimit(Some(node.pid()), Resource::Fsize, limit).unwrap();
    let (tight, large) = (Rlimit { current: Some(LIMIT as u64), ..usual }, "x".repeat(LIMIT));
    // A publish that was under way may be repeated.
    let sizes = |node: &Broker, queue| {
        let mut sizes = Vec::from_iter(contents(node, queue).split(' ').map(str::len));
        sizes.dedup();
        sizes
    };
    cluster[0].client().run([quorum("q")]);
    cluster[1].client().run([quorum("r")]);

    limit(&cluster[1], tight);
    store(&cluster[2], "r", &large);
    eventually(true, || {
        let leader = cluster[2].api("GET queues/%2F/r", Value::Null).1["leader"].take();
        leader == "n0" || leader == "n2"
    });
    store(&cluster[2], "r", "a");
    limit(&cluster[1], usual);
    assert_eq!(sizes(&cluster[1], "r"), [LIMIT, 1]);

    // This one crashes before it has given way, and is the first to come back.
    store(&cluster[1], "q", "a");
    limit(&cluster[0], tight);
    store(&cluster[2], "q", &large);
    cluster.nodes.iter_mut().for_each(Broker::kill);
    (0..3).for_each(|node| cluster.resume(node));
    store(&cluster[2], "q", "bc");
    assert_eq!(sizes(&cluster[2], "q"), [1, LIMIT, 2]);
}

#[test]
fn a_policy_mirrors_a_queue_with_its_messages_and_its_removal_keeps_them() {
    let mut cluster = Cluster::start(3);
    let moves = |cluster: &Cluster| -> usize {
        cluster.nodes.iter().map(|node| node.log().matches("a queue has moved").count()).sum()
    };
    let mut home = cluster[0].client();
    home.run([queue("q"), put("q", "held"), put("q", "a"), put("q", "b").transient(), put("q", "c")]);
    let mut consumer = cluster[1].client();
    consumer.run([qos(1), consume("q", "c")]);
    consumer.expect("held");
    cluster[1].script(r#"set_policy ha ^q$ {"ha-mode":"all"}"#);
    consumer.expect("held*");
    eventually(1, || moves(&cluster));
    store(&cluster[0], "q", "d");
    consumer.reopen();
    cluster[0].kill();
    store(&cluster[2], "q", "e");

    cluster.resume(0);
    cluster[1].script(r#"set_policy ha ^q$ {"ha-mode":"nodes","ha-params":["n2"]}"#);
    eventually(1, || moves(&cluster));
    cluster[1].script("clear_policy ha");
    eventually(2, || moves(&cluster));
    assert_eq!(contents(&cluster[0], "q"), "held a b c d e");
}

#[test]
fn a_backlog_reaches_a_returning_and_a_new_replica_in_bounded_memory() {
    const SIZE: usize = 64 << 10;
    const COUNT: usize = 500;
    let body = |number: usize| format!("{number:08}").repeat(SIZE / 8);
    let mut cluster = Cluster::empty().grown(3, "[storage]\npage_memory = '2MiB'");
    cluster[0].client().run([quorum("q")]);
    let publish = |node: &Broker, numbers: std::ops::Range<usize>| {
        for start in numbers.step_by(10) {
            assert_eq!(verdicts(node, (start..start + 10).map(|number| put("q", body(number)))), [true; 10]);
        }
    };
    publish(&cluster[1], 0..20);
    let before = cluster[0].status("VmHWM:");
    cluster[2].kill();
    assert_eq!(cluster[1].client().count(purge("q")), 20);
    publish(&cluster[1], 0..COUNT - 100);
    let growth = |node: &Broker| (node.status("VmHWM:").saturating_sub(before) << 10) as usize;
    let mut growths = vec![growth(&cluster[0])];

    // The node that leads next has not kept its log for the one that was away.
    cluster[0].kill();
    cluster.resume(2);
    cluster[1].client().ready("q");
    cluster[1].ctl(&["forget_cluster_node", "n0"]);
    let new = cluster.add("[storage]\npage_memory = '2MiB'");
    std::thread::scope(|scope| {
        scope.spawn(|| publish(&cluster[2], COUNT - 100..COUNT));
        cluster.join(new, 1);
    });
    growths.extend([1, 2, new].map(|node| growth(&cluster[node])));
    println!("the nodes' memory grew by {growths:?}");
    assert!(growths.iter().all(|&growth| growth < COUNT * SIZE * 3 / 4), "{growths:?}");

    let mut client = cluster[new].client();
    cluster[1].ctl(&["drain"]);
    for (drained, numbers) in [(new, 0..COUNT / 2), (2, COUNT / 2..COUNT)] {
        cluster[drained].ctl(&["drain"]);
        for number in numbers {
            let delivery = client.fetch("q");
            assert!(delivery.text() == body(number), "{} came in place of {number}", &delivery.text()[..8]);
            client.send(&ack(delivery.tag));
        }
        client.ready("q");
        cluster[drained].ctl(&["revive"]);
    }
    assert_eq!(client.ready("q"), 0);
}

#[test]
fn a_leader_that_was_deposed_unawares_does_not_call_its_queue_empty() {
    let cluster = Cluster::proxied(3);
    let mut asker = cluster[0].client();
    asker.run([quorum("q")]);
    assert_eq!(asker.drain("q"), "");
    cluster.network().separate(&[0], &[1, 2]);
    store(&cluster[2], "q", "a");
    asker.send(&get("q"));
    await_log(&cluster[0], "lost a group's majority");
    cluster.network().heal();
    assert!(matches!(asker.reply().unwrap(), AMQPClass::Basic(basic::AMQPMethod::GetOk(_))));
}

#[test]
fn a_leader_that_is_cut_off_answers_what_it_can_and_expires_no_queue_that_is_in_use() {
    let cluster = Cluster::proxied(3);
    cluster[0].client().run([replicated("q", "quorum", json!({"x-expires": 4000}))]);
    let mut consumer = cluster[1].client();
    consumer.run([consume("q", "c"), queue("far"), exchange("x", "direct"), bind("far", "x", "")]);
    cluster[0].client().run([queue("near")]);
    cluster.network().separate(&[0], &[1, 2]);
    store(&cluster[2], "q", "a");
    consumer.expect("a");
    await_log(&cluster[0], "lost a group's majority");

    // Meanwhile it answers from its own copy, unless it needs counts that another node has.
    cluster[1].client().run([queue("unheard"), queue("unwanted"), exchange("y", "direct"), bind("far", "x", "new")]);
    cluster[0].client().run([exchange("x", "direct"), bind("far", "x", ""), queue("near")]);
    cluster[0].assert_refuses([
        (vec![exchange("x", "topic")], "channel 406"),
        (vec![queue("far")], "channel 404 NOT_FOUND - home node 'n1'"),
        (vec![queue("unheard").with(Passive)], "channel 404"),
    ]);
    // A deletion waits for the majority, which may have what this node has not heard of.
    let (near, far) = (cluster[0].http(), cluster[1].http());
    far.ok("PUT policies/%2F/p", json!({"pattern": "^none$", "definition": {"max-length": 1}}));
    far.ok("PUT vhost-limits/%2F/max-queues", json!({"value": 100}));
    far.ok("PUT topic-permissions/%2F/guest", json!({"exchange": "amq.topic", "write": ".*", "read": ".*"}));
    let removals = ["policies/%2F/p", "parameters/vhost-limits/%2F/limits", "topic-permissions/%2F/guest"]
        .map(|path| near.open(&near.request(&format!("DELETE {path}"), "")));
    let deleters =
        [delete("unwanted"), delete("absent"), delete_exchange("y"), unbind("far", "x", "new")].map(|request| {
            let mut deleter = cluster[0].client();
            deleter.send(&request);
            deleter.open_channel(2);
            deleter.channel = 1;
            deleter
        });
    cluster.network().heal();
    for mut deleter in deleters {
        deleter.reply().unwrap();
    }
    assert_eq!(removals.map(|removal| Reply::read(removal).status), [204; 3]);
    for path in ["queues/%2F/unwanted", "exchanges/%2F/y", "bindings/%2F/e/x/q/far/new"] {
        eventually(404, || far.send(&format!("GET {path}"), "").status);
    }
    // Once this is through, so is whatever the node had to say before.
    cluster[0].client().run([queue("later")]);
    store(&cluster[0], "q", "b");
    assert_eq!(["q", "unheard"].map(|name| cluster[2].client().exists(queue(name))), [true; 2]);
}

#[test]
fn rebalancing_spreads_the_leaders_over_nodes_that_have_joined_or_returned() {
    let mut cluster = Cluster::start(3);
    let names = ["a", "b", "c", "d"];
    cluster[0].client().run(names.map(quorum));
    names.iter().for_each(|name| store(&cluster[1], name, "before"));
    let mut consumer = cluster[2].client();
    consumer.run([consume("a", "c")]);
    consumer.expect("before");
    consumer.run([ack(1)]);
    let new = cluster.add("");
    cluster.join(new, 0);
    let leaders = || {
        let mut all = Vec::from_iter(cluster[1].script("list_queues -s leader").lines().map(String::from));
        all.sort();
        all.join(" ")
    };
    eventually("n0 n0 n0 n0".into(), leaders);

    assert_eq!(cluster[new].http().send("POST rebalance/queues", "").status, 204);
    eventually("n0 n1 n2 n3".into(), leaders);
    let groups = || cluster[1].http().get("queues?columns=group");
    let before = groups();
    cluster[new].script("drain\nrevive");
    cluster[2].script("rebalance");
    eventually("n0 n1 n2 n3".into(), leaders);
    assert_eq!(groups(), before, "a group that has gone back leaves no queue to be moved");

    names.iter().for_each(|name| store(&cluster[new], name, "after"));
    consumer.read_until(|client| client.deliveries.iter().any(|delivery| delivery.text() == "after"));
    assert_eq!(["b", "c", "d"].map(|name| contents(&cluster[0], name)), ["before after"; 3]);
}
