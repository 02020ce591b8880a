//! Shovels, within one broker and between two.

mod amqp10;
mod failures;
mod rights;
mod statics;
mod streams;

use std::collections::BTreeSet;
use std::fs;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::support::*;

/// Its ends are on this broker, and it goes from the queue `from` to the queue `to`, unless `value` says otherwise.
fn shovel(value: Value) -> Value {
    let mut all = json!({"src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to", "reconnect-delay": 1});
    all.as_object_mut().unwrap().extend(value.as_object().unwrap().clone());
    all
}

#[track_caller]
fn set(broker: &Broker, name: &str, value: Value) {
    broker.ctl(&["set_parameter", "shovel", name, &shovel(value).to_string()]);
}

fn status(broker: &Broker) -> Value {
    broker.api("GET shovels", Value::Null).1[0].clone()
}

#[track_caller]
fn await_status(broker: &Broker, field: &str, part: &str) {
    eventually(Ok(()), || {
        Some(status(broker)).filter(|now| !now[field].to_string().contains(part)).map_or(Ok(()), Err)
    });
}

#[test]
fn a_shovel_moves_messages_and_is_shown_restarted_exported_and_deleted() {
    let (mut broker, other) = (Broker::start(), Broker::start());
    let to = format!("amqp://guest:guest@{}", other.address);
    let properties = json!({"app_id": "moved"});
    set(&broker, "s", json!({"dest-uri": to, "add-forward-headers": true, "dest-publish-properties": properties}));
    broker.restart();
    await_status(&broker, "state", "running");
    let (mut here, mut there, large) = (broker.client(), other.client(), "x".repeat(300_000));
    here.run([put("from", "a").headers(json!({"k": 1})).priority(3), put("from", large.clone()), put("from", "")]);
    await_status(&broker, "forwarded", "3");
    let got = there.fetch_all("to");
    assert!(summary(&got) == format!("a {large} "));
    let (headers, shown) = (got[0].headers(), format!("amqp://{}", other.address));
    assert_eq!((&headers["k"], &headers["x-shovelled"][0]["dest-uri"]), (&json!(1), &json!(shown)));
    assert_eq!((*got[0].properties.priority(), got[0].properties.app_id().clone()), (Some(3), Some("moved".into())));
    let row = format!("s\t/\tleveret\trunning\trunning\t3\t0\tamqp://\t{shown}\t\t0\t0\n");
    assert_eq!(broker.script("shovel_status -s"), row);

    broker.script("restart_shovel s");
    await_status(&broker, "forwarded", "0");
    let exported = broker.api("GET definitions", Value::Null).1;
    broker.script("delete_shovel s");
    eventually(String::new(), || broker.script("list_consumers -s"));
    assert_eq!((status(&broker), here.ready("from")), (Value::Null, 0));
    broker.assert_ctl_fails(&[("restart_shovel s", 69, "no shovel 's'"), ("delete_shovel s", 69, "no shovel 's'")]);
    assert_eq!(broker.api("POST definitions", exported).0, 204);
    await_status(&broker, "state", "running");
}

#[test]
fn exchanges_serve_as_ends_in_every_ack_mode() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("out"), bind("out", "amq.direct", "eu.fr"), bind("out", "amq.direct", "set")]);
    for (mode, given, key) in
        [("on-confirm", None, "eu.fr"), ("on-publish", Some("set"), "set"), ("no-ack", None, "eu.fr")]
    {
        let value = json!({
            "src-queue": null, "src-exchange": "amq.topic", "src-exchange-key": "eu.*", "ack-mode": mode,
            "dest-queue": null, "dest-exchange": "amq.direct", "dest-exchange-key": given,
        });
        set(&broker, "s", value);
        await_status(&broker, "state", "running");
        client.run([publish("amq.topic", "us.ny", "no"), publish("amq.topic", "eu.fr", mode)]);
        client.await_ready("out", 1);
        let got = client.fetch("out");
        assert_eq!((got.text(), got.key.as_str()), (mode, key));
        broker.script("clear_parameter shovel s");
        eventually("out\n".to_owned(), || broker.script("list_queues -s name"));
    }
}

#[test]
fn a_shovel_deletes_itself_after_its_count() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("from"), queue("to")]);
    client.fill("from", "a b c d e");
    for (after, moved, left) in
        [(json!(2), "a b", 3), (json!("queue-length"), "c d e", 0), (json!("queue-length"), "", 0)]
    {
        set(&broker, "s", json!({"src-delete-after": after}));
        eventually(String::new(), || broker.script("list_parameters -s"));
        assert_eq!((client.drain("to").as_str(), client.ready("from")), (moved, left));
    }
}

#[test]
fn a_shovels_count_outlasts_a_restart_but_not_its_deletion() {
    let mut broker = Broker::start();
    broker.client().run([queue("from"), queue("to")]);
    let move_one = |broker: &Broker, word| {
        broker.client().fill("from", word);
        eventually(json!(1), || status(broker)["forwarded"].clone());
    };
    set(&broker, "s", json!({"src-delete-after": 3}));
    move_one(&broker, "a");
    broker.script("restart_shovel s");
    eventually(json!(0), || status(&broker)["forwarded"].clone());
    await_status(&broker, "state", "running");
    move_one(&broker, "b");
    broker.restart();
    let mut client = broker.client();
    client.fill("from", "c d e f g");
    for (moved, left) in [(3, 4), (6, 1)] {
        eventually(String::new(), || broker.script("list_parameters -s"));
        assert_eq!((client.ready("to"), client.ready("from")), (moved, left));
        if left > 1 {
            set(&broker, "s", json!({"src-delete-after": 3}));
        }
    }
}

#[test]
fn a_full_or_deleted_destination_loses_nothing() {
    let broker = Broker::start();
    let mut client = broker.client();
    set(&broker, "s", json!({"dest-queue-args": {"x-max-length": 2, "x-overflow": "reject-publish"}}));
    await_status(&broker, "state", "running");
    client.fill("from", "a b c");
    await_status(&broker, "blocked_status", "blocked");
    await_status(&broker, "forwarded", "2");
    assert_eq!([client.fetch("to").text(), client.fetch("to").text()], ["a", "b"]);
    await_status(&broker, "forwarded", "3");
    client.run([delete("to")]);
    client.fill("from", "d");
    await_status(&broker, "forwarded", "4");
    assert_eq!(client.drain("to"), "d");
    assert!(broker.log().contains("the destination: the queue is gone"));
}

#[test]
fn nothing_is_lost_when_either_end_is_killed() {
    const COUNT: usize = 3000;
    for pulls in [false, true] {
        let port = Port::claim();
        let mut brokers = [Broker::start(), Broker::start()];
        let relay = Relay::new(&port, brokers[1].address);
        let (source, destination) = if pulls { (1, 0) } else { (0, 1) };
        let mut client = brokers[source].client();
        client.run([queue("from"), confirm_select()]);
        client.run((0..COUNT).map(|number| put("from", number.to_string())));
        assert!(client.confirms(COUNT).iter().all(|&confirmed| confirmed));
        let end = if pulls { "src-uri" } else { "dest-uri" };
        set(&brokers[0], "s", json!({end: format!("amqp://{}", port.address()), "src-prefetch-count": 5}));
        for victim in [1, 0] {
            let before = status(&brokers[0])["forwarded"].as_u64();
            eventually(true, || {
                status(&brokers[0])["forwarded"].as_u64() > before.map(|count| count + 20).or(Some(20))
            });
            brokers[victim].crash();
            *relay.0.lock().unwrap() = brokers[1].address;
        }
        set(&brokers[0], "s", json!({end: format!("amqp://{}", port.address())}));
        eventually("from\t0\n".to_owned(), || brokers[source].script("list_queues -s"));
        let arrived = brokers[destination].client().fetch_all("to");
        assert_eq!(BTreeSet::from_iter(arrived.iter().map(Delivery::text)).len(), COUNT);
    }
}

/// Gives a broker one address across its restarts.
struct Relay(Arc<Mutex<SocketAddr>>);

impl Relay {
    fn new(port: &Port, target: SocketAddr) -> Self {
        let (listener, relay) = (TcpListener::bind(port.address()).unwrap(), Self(Arc::new(target.into())));
        let target = relay.0.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(*target.lock().unwrap()) else { continue };
                for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    _ = to.set_nodelay(true);
                    std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                }
            }
        });
        relay
    }
}

#[test]
fn a_bad_definition_is_refused_by_name_and_no_password_is_shown() {
    let broker = Broker::start();
    let own = broker.address;
    for (value, cause) in [
        (json!({"src-address": "a"}), "the key 'src-address' is not supported"),
        (json!({"dest-protocol": "mqtt"}), "dest-protocol must be amqp091"),
        (json!({"dest-protocol": "amqp10"}), "AMQP 1.0 needs a host"),
        (json!({"src-uri": null}), "src-uri is missing"),
        (json!({"src-queue": null}), "either src-queue or src-exchange"),
        (json!({"dest-exchange": "e"}), "dest-queue goes with neither"),
        (json!({"ack-mode": "no-ack", "src-delete-after": 1}), "would lose messages"),
        (json!({"src-prefetch-count": format!("amqp://u:hunter2@{own}")}), "src-prefetch-count must be a number"),
        (json!({"dest-publish-properties": {"colour": 1}}), "the key 'colour' is not supported"),
        (json!({"dest-uri": format!("http://u:hunter2@{own}")}), "neither amqp:// nor amqps://"),
        (json!({"dest-uri": format!("amqp://{own}/hunter2@{own}")}), "write / as %2F"),
        (json!({"dest-uri": "amqp://127.0.0.1:hunter2"}), "its port is not a number"),
        (json!({"dest-uri": format!("amqp://u:hunter2@{own}?colour=1")}), "its option 'colour' is not supported"),
        (json!({"dest-uri": format!("amqp://u:hunter2@{own}?frame_max=1")}), "its frame_max is less than"),
        (json!({"dest-uri": format!("amqp://u:hunter2@{own}?auth_mechanism=external")}), "with a certfile, external"),
    ] {
        let ended = broker.try_ctl(&["set_parameter", "shovel", "s", &shovel(value).to_string()]);
        ended.assert_fails(69, cause);
        assert!(!format!("{ended:?}").contains("hunter2"), "{ended:?}");
    }
    set(&broker, "s", json!({"dest-uri": format!("amqp://guest:hunter2@{}", broker.address)}));
    await_status(&broker, "reason", "ACCESS_REFUSED");
    assert!(!format!("{}{}", status(&broker), broker.log()).contains("hunter2"));
}

#[test]
fn a_uri_keeps_what_a_browser_would_change() {
    let broker = Broker::start();
    let (own, port) = (broker.address, broker.address.port());
    for (user, password, vhost, uri) in [
        ("a", "p#w +\t:@%é", "..", format!("AMQP://a:p#w +\t:@%é@{own}/..")),
        ("b", "/?", "x/./y#z", format!(" amqp://%62:%2F%3f@127.0.0.1:+{port}/x/./y#z?heartbeat=+5& ")),
        ("c", "pw", "a b", "amqp://c:pw@/a b".to_owned()),
    ] {
        broker.ctl(&["add_user", user, password]);
        broker.ctl(&["add_vhost", vhost]);
        broker.ctl(&["set_permissions", "-p", vhost, user, ".*", ".*", ".*"]);
        set(&broker, "s", json!({"dest-uri": uri}));
        eventually("to\n".to_owned(), || broker.ctl(&["list_queues", "-s", "-p", vhost, "name"]));
    }
    set(&broker, "s", json!({"dest-uri": format!("amqp://a:@{own}")}));
    await_status(&broker, "reason", "ACCESS_REFUSED");
}

#[test]
fn a_local_end_has_the_rights_of_whoever_set_it_even_after_an_import() {
    let broker = Broker::start();
    broker.script("add_vhost secret\nadd_user ann pw\nset_user_tags ann policymaker\nset_permissions ann .* .* ^from");
    let ann = broker.http().login("ann", "pw");
    for (value, reason) in [
        (json!({"src-queue": "payroll"}), "read access to queue 'payroll' in vhost '/' refused for user 'ann'"),
        (json!({"src-uri": "amqp://guest:wrong@"}), "login of user 'guest' failed"),
        (json!({"src-uri": "amqp:///secret"}), "access to vhost 'secret' refused for user 'ann'"),
    ] {
        ann.ok("PUT parameters/shovel/%2F/s", json!({"value": shovel(value)}));
        await_status(&broker, "reason", reason);
    }
    let other = Broker::start();
    assert_eq!(other.api("POST definitions", broker.api("GET definitions", Value::Null).1).0, 204);
    await_status(&other, "reason", "refused for user 'ann'");
}

#[test]
fn amqps_trusts_only_the_given_authority() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["own", "other"] {
        let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        fs::write(folder.path().join(format!("{name}.pem")), identity.cert.pem()).unwrap();
        fs::write(folder.path().join(format!("{name}.key")), identity.signing_key.serialize_pem()).unwrap();
    }
    let home = folder.path().display();
    let tls = format!("tls.certificate = '{home}/own.pem'\ntls.key = '{home}/own.key'");
    let broker = Broker::with_config(&format!("amqp.tls_listen = '127.0.0.1:0'\n{tls}"));
    let address = broker.listener("amqp/ssl").unwrap();
    let uri = |name| format!("amqps://{address}?cacertfile={home}/{name}.pem&server_name_indication=localhost");
    set(&broker, "s", json!({"dest-uri": uri("other")}));
    await_status(&broker, "reason", "TLS failed");
    set(&broker, "s", json!({"dest-uri": uri("own")}));
    await_status(&broker, "state", "running");
    broker.client().fill("from", "a");
    broker.client().await_ready("to", 1);
}

#[test]
fn one_node_of_a_cluster_runs_a_shovel_and_another_takes_over() {
    let (mut cluster, outside) = (Cluster::start(3), Broker::start());
    let uri = format!("amqp://{}", outside.address);
    set(&cluster[0], "s", json!({"src-uri": uri, "dest-queue-args": {"x-queue-type": "quorum"}}));
    let consumers = || outside.script("list_consumers -s queue_name");
    eventually("from\n".to_owned(), consumers);
    let runs = |node: &usize| cluster[*node].log().contains("a shovel is running");
    eventually(1, || (0..3).filter(runs).count());
    let first = (0..3).find(runs).unwrap();
    for node in &cluster.nodes {
        await_status(node, "node", &Cluster::name(first));
    }
    cluster[(first + 1) % 3].script("restart_shovel s");
    eventually(2, || cluster[first].log().matches("a shovel is running").count());
    cluster[first].kill();
    outside.client().fill("from", "a b");
    eventually("from\t0\n".to_owned(), || outside.script("list_queues -s"));
    assert_eq!(consumers(), "from\n");
    assert_eq!(cluster[(first + 1) % 3].client().drain("to"), "a b");
}
