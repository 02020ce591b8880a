use super::*;
use crate::amqp10::raw::{expect_one, send_one, unconvertible};

#[test]
fn only_what_is_bound_here_crosses_and_it_says_where_it_is_from() {
    let (up, down) = (Site::start("up"), Site::start("down"));
    let mut client = subscriber(&down, "order.*");
    set_upstream(&down, "u", up.uri(), json!({"expires": 60_000, "message-ttl": 50_000, "queue-type": "quorum"}));
    federate(&down, "^x$");
    await_running(&down, 1);
    let made = up.http().get("queues")[0].clone();
    let arguments = json!({"x-expires": 60_000, "x-message-ttl": 50_000, "x-internal-purpose": "federation", "x-queue-type": "quorum"});
    assert_eq!((&made["name"], &made["arguments"]), (&json!("federation: x -> down"), &arguments));

    let signed =
        publish("x", "order.new", "a").headers(json!({"k": 1})).properties(|own| own.with_user_id("guest".into()));
    store(&up, [publish("x", "other", "unwanted"), signed]);
    client.await_ready("q", 1);
    let got = client.fetch("q");
    let uri = format!("amqp://{}", up.address);
    let hop = json!({"uri": uri, "exchange": "x", "redelivered": false, "cluster-name": "up", "vhost": "/"});
    assert_eq!(
        (got.headers(), got.key.as_str(), got.properties.user_id()),
        (json!({"k": 1, "x-received-from": [hop]}), "order.new", &None)
    );
    eventually(json!(1), || links(&down)[0]["forwarded"].clone());

    client.run([queue("second"), bind("second", "x", "order.*"), bind("second", "x", "bill.#")]);
    eventually("bill.# order.*".into(), || bound_keys(&up, "x"));
    client.run([delete("second")]);
    eventually("order.*".into(), || bound_keys(&up, "x"));

    down.script("clear_policy federated");
    eventually(String::new(), || up.script("list_queues -s"));
    assert!(!up.script("list_exchanges -s name").contains("federation") && links(&down).is_empty());
}

#[test]
fn a_ring_gives_each_site_each_message_once_and_so_does_a_pair() {
    for (size, max_hops) in [(2, 5), (3, 2), (3, 9)] {
        let sites = Vec::from_iter((0..size).map(|number| Site::start(&format!("site{number}"))));
        let mut clients = Vec::from_iter((0..size).map(|number| subscriber(&sites[number], &format!("*.{number}"))));
        for (number, site) in sites.iter().enumerate() {
            set_upstream(site, "u", sites[(number + 1) % size].uri(), json!({"max-hops": max_hops}));
            federate(site, "^x$");
            clients[number].run([bind("q", "x", "all"), consume("q", "c").with(NoAck)]);
        }
        // Each has the two keys of every other site.
        sites.iter().for_each(|site| eventually(2 * (size - 1), || bound_keys(site, "x").split_whitespace().count()));
        store(&sites[0], [publish("x", "all", "everyone"), publish("x", "only.1", "one")]);
        clients.iter_mut().for_each(|client| assert_eq!(client.receive(1)[0].text(), "everyone"));
        clients[1].expect("one");
        // These follow on the same links whatever might have gone round.
        for (number, site) in sites.iter().enumerate() {
            store(site, [publish("x", "all", format!("end{number}"))]);
            clients.iter_mut().for_each(|client| client.expect(&format!("end{number}")));
        }
    }
}

#[test]
fn an_amqp10_message_crosses_unchanged_but_for_its_user_and_does_not_return() {
    let sites = ["a", "b"].map(Site::start);
    let mut clients = sites.each_ref().map(|site| subscriber(site, "k"));
    for (site, other) in sites.iter().zip(sites.iter().rev()) {
        set_upstream(site, "u", other.uri(), json!({"max-hops": 5}));
        federate(site, "^x$");
    }
    sites.iter().for_each(|site| await_running(site, 1));
    for user in [None, Some("guest"), None] {
        send_one(&sites[0], "/exchanges/x/k", &unconvertible(user));
    }
    clients[1].await_ready("q", 3);
    (0..2).for_each(|_| _ = expect_one(&sites[1], "/queues/q", &unconvertible(None)));
    assert_eq!(clients[1].fetch("q").headers()["x-received-from"][0]["cluster-name"], "a");
    // This follows on the same link whatever might have gone back.
    store(&sites[1], [publish("x", "k", "end")]);
    clients[0].run([consume("q", "c").with(NoAck)]);
    assert_eq!(summary(&clients[0].receive(4)), "body body body end");
}

#[test]
fn a_message_goes_no_further_than_max_hops() {
    let sites = ["a", "b", "c"].map(Site::start);
    let mut clients = [1, 2].map(|number| subscriber(&sites[number], "k"));
    for number in [1, 2] {
        set_upstream(&sites[number], "u", sites[number - 1].uri(), json!({}));
        federate(&sites[number], "^x$");
        await_running(&sites[number], 1);
    }
    assert_eq!(bound_keys(&sites[0], "x"), "k");
    store(&sites[0], [publish("x", "k", "far")]);
    clients[0].await_ready("q", 1);
    store(&sites[1], [publish("x", "k", "near")]);
    clients[1].await_ready("q", 1);
    assert_eq!(clients[1].drain("q"), "near");
}

#[test]
fn a_set_or_a_pattern_chooses_upstreams_which_may_be_other_vhosts_and_names() {
    let broker = Broker::start();
    broker.script("add_vhost east\nadd_vhost west\nset_permissions -p east guest .* .* .*\nset_permissions -p west guest .* .* .*");
    let mut client = broker.client();
    client.run([exchange("x", "headers"), queue("q"), bind("q", "x", "").args(json!({"region": "eu"}))]);
    set_upstream(
        &broker,
        "east",
        "amqp:///east".into(),
        json!({"trust-user-id": true, "resource-cleanup-mode": "never"}),
    );
    set_upstream(&broker, "west", "amqp:///west".into(), json!({}));
    broker.ctl(&["set_parameter", "federation-upstream-set", "some", r#"[{"upstream": "east", "exchange": "sales"}]"#]);
    broker.ctl(&["set_policy", "p", "^x$", r#"{"federation-upstream-set": "some"}"#]);
    await_running(&broker, 1);
    let signed = |region| {
        publish("sales", "", region)
            .headers(json!({"region": region}))
            .properties(|own| own.with_user_id("guest".into()))
    };
    broker.client_in("east").run([signed("us"), signed("eu")]);
    client.await_ready("q", 1);
    let got = client.fetch("q");
    assert_eq!((got.text(), got.properties.user_id()), ("eu", &Some("guest".into())));

    broker.ctl(&["set_policy", "p", "^x$", r#"{"federation-upstream-pattern": "^w"}"#]);
    eventually(vec![json!("west")], || links(&broker).iter().map(|link| link["upstream"].clone()).collect());
    await_running(&broker, 1);
    broker.script("clear_parameter federation-upstream west");
    eventually(String::new(), || broker.script("list_queues -s -p west name"));
    assert_eq!(broker.script("list_queues -s -p east name"), "federation: sales -> leveret:/:x\n");
}

#[test]
fn the_internal_exchange_holds_back_what_has_travelled_or_would_return() {
    let broker = Broker::start();
    let internal = |arguments| exchange("i", "x-federation-upstream").args(arguments);
    let mut client = broker.client();
    client.run([
        internal(json!({"x-max-hops": 2, "x-downstream-name": "d", "x-downstream-vhost": "/"})),
        queue("q"),
        bind("q", "i", ""),
    ]);
    let via = |body, hops: Value| publish("i", "k", body).headers(json!({"x-received-from": hops}));
    let [other, own] = ["o", "d"].map(|name| json!({"cluster-name": name, "vhost": "/"}));
    client.run([
        publish("i", "k", "new"),
        via("own", json!([own])),
        via("one", json!([other])),
        via("two", json!([other, other])),
    ]);
    assert_eq!(client.drain("q"), "new one");
    broker.assert_refuses([
        (vec![internal(json!({"x-max-hops": 3}))], "channel 406"),
        (vec![exchange("j", "x-federation-upstream")], "channel 406"),
    ]);
}

#[test]
fn a_setting_that_the_queue_upstream_cannot_take_is_named() {
    let (up, down) = (Site::start("up"), Site::start("down"));
    let _client = subscriber(&down, "k");
    set_upstream(&down, "u", up.uri(), json!({"message-ttl": 50_000}));
    federate(&down, "^x$");
    await_running(&down, 1);
    let warning = || down.log().lines().find(|line| line.contains("keeps its old settings")).map(String::from);
    assert_eq!(warning(), None);

    set_upstream(&down, "u", up.uri(), json!({"message-ttl": 90_000}));
    eventually(true, || warning().is_some_and(|line| line.contains("x-message-ttl")));
    await_running(&down, 1);
    up.client().run([delete("federation: x -> down")]);
    eventually(json!(90_000), || up.http().get("queues")[0]["arguments"]["x-message-ttl"].clone());
}

/// The names of the queues that links have made there.
fn link_queues(broker: &Broker) -> String {
    broker.script("list_queues -s name")
}

#[test]
fn another_uri_or_cluster_name_empties_the_former_queue_upstream_and_deletes_it() {
    let (first, second, down) = (Site::start("up"), Site::start("up"), Site::start("down"));
    let mut client = subscriber(&down, "k");
    set_upstream(&down, "u", first.uri(), json!({}));
    federate(&down, "^x$");
    await_running(&down, 1);
    // The link is away meanwhile, so these wait upstream.
    let store_unmoved = |site: &Site, bodies: [&str; 2]| {
        set_upstream(&down, "u", format!("amqp://guest:guest@{}/missing", site.port.address()), json!({}));
        eventually("0\n".into(), || site.script("list_queues -s consumers"));
        store(site, bodies.map(|body| publish("x", "k", body.to_owned())));
    };

    store_unmoved(&first, ["a", "b"]);
    set_upstream(&down, "u", second.uri(), json!({}));
    eventually(String::new(), || link_queues(&first));
    assert_eq!((client.drain("q"), bound_keys(&first, "x")), ("a b".into(), String::new()));

    store_unmoved(&second, ["c", "d"]);
    down.script("set_cluster_name renamed");
    set_upstream(&down, "u", second.uri(), json!({}));
    eventually("federation: x -> renamed\n".into(), || link_queues(&second));
    assert_eq!((client.drain("q"), bound_keys(&second, "x")), ("c d".into(), "k".into()));
}

#[test]
fn another_uri_for_the_same_broker_keeps_the_queue_there() {
    let (up, down) = (Site::start("up"), Site::start("down"));
    let mut client = subscriber(&down, "k");
    set_upstream(&down, "u", up.uri(), json!({}));
    federate(&down, "^x$");
    await_running(&down, 1);
    // The same address, written as one number.
    let std::net::SocketAddr::V4(address) = up.port.address() else { panic!("not IPv4") };
    set_upstream(&down, "u", format!("amqp://guest:guest@{}:{}", address.ip().to_bits(), address.port()), json!({}));
    eventually(true, || down.log().contains("a link's new URI leads to the queue that it had"));
    store(&up, [publish("x", "k", "a")]);
    client.await_ready("q", 1);
}

#[test]
fn a_former_queue_is_cleaned_up_once_its_upstream_is_back_even_after_a_crash_here() {
    let (mut up, mut down) = (Site::start("up"), Site::start("down"));
    up.script("add_user link hunter2\nset_permissions link .* .* .*");
    let uri = format!("amqp://link:hunter2@{}/%2F", up.port.address());
    subscriber(&down, "k").run([exchange("again", "topic"), bind("q", "again", "k"), exchange("removed", "topic")]);
    set_upstream(&down, "u", uri.clone(), json!({}));
    federate(&down, "^(x|again|removed)$");
    down.script("add_vhost deleted\nset_permissions -p deleted guest .* .* .*");
    down.client_in("deleted").run([exchange("y", "topic")]);
    let upstream = json!({"uri": uri, "reconnect-delay": 0}).to_string();
    down.ctl(&["set_parameter", "-p", "deleted", "federation-upstream", "u", &upstream]);
    down.ctl(&["set_policy", "-p", "deleted", "p", "^y$", r#"{"federation-upstream": "u"}"#]);
    await_running(&down, 4);
    down.broker.kill();
    store(&up, [publish("x", "k", "a"), publish("again", "k", "b")]);
    up.broker.terminate();
    down.resume();

    let leftovers = |down: &Site| down.try_ctl(&["doctor"]).stdout.matches("has left the queue").count();
    federate(&down, "^x$");
    down.script("delete_vhost deleted");
    eventually(3, || leftovers(&down));
    federate(&down, "^(x|again)$");
    eventually(2, || leftovers(&down));
    assert!(down.log().contains("cannot delete a link's former queue") && !down.log().contains("hunter2"));
    down.script("set_cluster_name renamed");
    down.broker.kill();
    up.resume();
    down.resume();
    eventually("federation: again -> renamed\nfederation: x -> renamed\n".into(), || link_queues(&up));
    let arrived = BTreeSet::from_iter(down.client().fetch_all("q").iter().map(|got| got.text().to_owned()));
    assert_eq!(Vec::from_iter(arrived), ["a", "b"]);
    eventually(0, || leftovers(&down));
}

#[test]
fn a_copy_that_drops_its_link_leaves_the_queue_that_the_original_uses() {
    let (up, mut original, copy) = (Site::start("up"), Site::start("down"), Site::start("down"));
    for (site, heartbeat) in [(&original, 60), (&copy, 1)] {
        subscriber(site, "k");
        set_upstream(site, "u", format!("{}/%2F?heartbeat={heartbeat}", up.uri()), json!({}));
        federate(site, "^x$");
        await_running(site, 1);
    }
    copy.script("clear_policy federated");
    eventually(true, || copy.log().contains("a link's former queue stays upstream"));
    original.broker.kill();
    store(&up, [publish("x", "k", "a")]);
    original.resume();
    original.client().await_ready("q", 1);
}

#[test]
fn a_transient_exchanges_messages_wait_upstream_until_it_is_declared_again() {
    let (mut up, mut down) = (Site::start("up"), Site::start("down"));
    let transient = |name| exchange(name, "topic").without(Durable);
    up.client().run([exchange("x", "topic")]);
    down.client().run([transient("x"), transient("y"), queue("q"), bind("q", "x", "k")]);
    set_upstream(&down, "u", up.uri(), json!({}));
    federate(&down, "^(x|y)$");
    await_running(&down, 2);
    down.broker.kill();
    store(&up, [publish("x", "k", "a")]);
    down.resume();
    eventually(2, || down.try_ctl(&["doctor"]).stdout.matches("has left the queue").count());
    federate(&down, "^x$");
    eventually("federation: x -> down\n".into(), || link_queues(&up));

    // So that the binding is there before the link runs.
    up.broker.terminate();
    let mut client = down.client();
    client.run([transient("x"), bind("q", "x", "k")]);
    up.resume();
    client.await_ready("q", 1);
}
