//! What each user may see of shovels, do to them, and have them do.

use super::*;

#[test]
fn a_shovel_is_for_the_users_of_its_vhost_and_its_passwords_for_whoever_set_it() {
    let broker = Broker::start();
    let admin = broker.http();
    ["own", "other"].into_iter().for_each(|vhost| _ = admin.ok(&format!("PUT vhosts/{vhost}"), json!({})));
    let [ann, bob, watcher] =
        [("ann", "policymaker"), ("bob", "policymaker"), ("eve", "monitoring")].map(|(name, tag)| {
            admin.ok(&format!("PUT users/{name}"), json!({"password": "pw", "tags": tag}));
            admin.ok(&format!("PUT permissions/own/{name}"), json!({"configure": ".*", "write": ".*", "read": ".*"}));
            admin.login(name, "pw")
        });
    let shovel = |password: &str| {
        let destinations = [format!("amqp://mover{password}@{}/own?heartbeat=5", broker.address), "amqp://".into()];
        let source = format!("amqp://mover{password}@/own");
        json!({"src-uri": source, "src-queue": "q", "dest-uri": destinations, "reconnect-delay": 0})
    };
    let (whole, hidden) = (shovel(":hunter2:@hunter2"), shovel(""));
    ann.ok("PUT parameters/shovel/own/s", json!({"value": whole}));
    assert_eq!(broker.api("PUT parameters/shovel/other/s", json!({"value": whole})).0, 201);

    for (name, user, value, count) in
        [("admin", &admin, &whole, 2), ("ann", &ann, &whole, 1), ("bob", &bob, &hidden, 1)]
    {
        for (path, count) in [("parameters", count), ("parameters/shovel", count), ("parameters/shovel/own", 1)] {
            let values = Vec::from_iter(user.get(path).as_array().unwrap().iter().map(|one| one["value"].clone()));
            assert_eq!(values, vec![value.clone(); count], "{path} as {name}");
        }
        for path in ["parameters/shovel/own/s", "shovels/vhost/own/s"] {
            assert_eq!(&user.get(path)["value"], value, "{path} as {name}");
        }
    }
    let states = || Vec::from_iter(admin.get("shovels").as_array().unwrap().iter().map(|one| one["state"].clone()));
    eventually(vec![json!("terminated"); 2], states);
    let seen = watcher.get("shovels");
    assert_eq!((seen.as_array().unwrap().len(), &seen[0]["vhost"]), (1, &json!("own")));
    assert!(!format!("{}{}", admin.get("shovels"), broker.log()).contains("hunter2"));

    for (user, request, value, status) in [
        (&bob, "PUT parameters/shovel/own/s", &hidden, 400),
        (&bob, "PUT parameters/shovel/other/s", &whole, 401),
        (&bob, "DELETE parameters/shovel/other/s", &whole, 401),
        (&bob, "DELETE shovels/vhost/other/s", &whole, 401),
        (&watcher, "GET shovels/other", &whole, 401),
        (&watcher, "GET shovels/vhost/own/s", &whole, 401),
        (&watcher, "DELETE shovels/vhost/own/s/restart", &whole, 401),
        (&bob, "DELETE shovels/vhost/own/s/restart", &whole, 204),
    ] {
        assert_eq!(user.status(request, json!({"value": value})), status, "{request}");
    }
    // A restart has not made it Bob's, and nothing else has changed it.
    assert_eq!([&ann, &bob].map(|user| user.get("parameters/shovel/own/s")["value"].clone()), [whole, hidden]);
    assert_eq!(states().len(), 2);
}

/// The policymaker `pm` has rights only in the vhost `tenant`. The queue `from` in `/` has a message.
fn add_tenant(broker: &Broker) -> Http {
    broker.script("add_vhost tenant\nadd_user pm pw\nset_user_tags pm policymaker");
    broker.script("set_permissions -p tenant pm .* .* .*");
    broker.client().run([queue("from"), put("from", "secret")]);
    broker.http().login("pm", "pw")
}

fn set_as(user: &Http, source: &str) {
    user.ok(
        "PUT parameters/shovel/tenant/s",
        json!({"value": shovel(json!({"src-uri": source, "dest-uri": "amqp:///tenant"}))}),
    );
}

#[test]
fn only_an_administrators_shovel_counts_as_local() {
    let mut broker = Broker::start();
    let (pm, port) = (add_tenant(&broker), broker.address.port());
    for source in [
        format!("amqp://127.0.0.1:{port}"),
        format!("amqp://guest:guest@localhost:{port}"),
        format!("amqp://127.1:{port}"),
        "amqp://guest:guest@/%2F".into(),
    ] {
        broker.api("DELETE parameters/shovel/tenant/s", Value::Null);
        eventually(Value::Null, || status(&broker));
        set_as(&pm, &source);
        await_status(&broker, "reason", "can only connect from loopback");
    }
    broker.restart();
    await_status(&broker, "reason", "can only connect from loopback");
    assert_eq!(broker.client().ready("from"), 1);
    broker.script("set_user_tags pm administrator");
    await_status(&broker, "forwarded", "1");
}

#[test]
fn a_shovel_is_not_local_to_another_node_on_the_machine_either() {
    let (broker, other) = (Broker::start(), Broker::with_config("loopback_users = ['ops']"));
    other.script("add_user ops pw\nset_permissions ops .* .* .*\nadd_user far pw\nset_permissions far .* .* .*");
    other.client().run([queue("from"), put("from", "a")]);
    let pm = add_tenant(&broker);
    set_as(&pm, &format!("amqp://ops:pw@{}", other.address));
    await_status(&broker, "reason", "ACCESS_REFUSED");
    eventually(true, || other.log().contains("can only connect from loopback"));
    set_as(&pm, &format!("amqp://far:pw@{}", other.address));
    await_status(&broker, "forwarded", "1");
}

#[test]
fn no_node_of_a_cluster_counts_a_policymakers_shovel_as_local() {
    let mut cluster = Cluster::start(3);
    let addresses = Vec::from_iter(cluster.nodes.iter().map(|node| format!("amqp://{}", node.address)));
    let value = shovel(json!({"src-uri": addresses, "dest-uri": "amqp:///tenant", "dest-queue": null}));
    add_tenant(&cluster[0]).ok("PUT parameters/shovel/tenant/s", json!({"value": value}));
    await_status(&cluster[0], "reason", "can only connect from loopback");
    let first = (0..3).find(|&node| status(&cluster[0])["node"] == *Cluster::name(node)).unwrap();
    cluster[first].kill();
    // The address of the node that has gone is refused for another reason.
    let is_refused = |node: &Broker| node.log().contains("only an administrator's shovel or link counts as local");
    eventually(true, || (0..3).any(|node| node != first && is_refused(&cluster[node])));
}

#[test]
fn a_shovel_that_is_imported_without_a_user_has_the_importers_rights() {
    let broker = Broker::start();
    broker.script("add_user boss pw\nset_user_tags boss administrator\nset_permissions boss .* .* ^other");
    let file = json!({"parameters": [{"vhost": "/", "component": "shovel", "name": "s", "value": shovel(json!({}))}]});
    broker.http().login("boss", "pw").ok("POST definitions", file.clone());
    await_status(&broker, "reason", "refused for user 'boss'");
    assert_eq!(broker.api("GET definitions", Value::Null).1["parameters"][0]["user"], "boss");
    assert_eq!(broker.api("POST definitions", file).0, 204);
    await_status(&broker, "state", "running");
}

/// The release has stored `a` for the policymaker and `b` for an administrator. Both log in as `guest`.
#[test]
fn a_stored_shovel_counts_as_local_only_if_an_administrator_set_it() {
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/fixtures/data-0.1.0-migrated.tar.gz");
    let broker = Broker::wrapped("", &["sh", "-c", r#"tar xzf "$0" && exec "$@""#, archive]);
    await_status(&broker, "reason", "can only connect from loopback");
    eventually(json!("running"), || broker.api("GET shovels", Value::Null).1[1]["state"].clone());
}
