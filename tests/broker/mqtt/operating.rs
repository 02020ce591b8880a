//! Permissions, limits, alarms, tracing and listings.

use super::*;

#[test]
fn topic_permissions_can_name_the_client_id() {
    let broker = start("");
    broker.script(
        r"add_user device pw
          set_permissions device .* .* .*
          set_topic_permissions device amq.topic ^up\.{client_id}$ ^down\.{client_id}\.",
    );
    let device = |id| v5(id).login("device", "pw");
    let mut client = device("d1").to(&broker);
    assert_eq!(
        ["down/d1/#", "down/d2/#", "#", "$share/g/#"].map(|one| client.try_subscribe(one, 1, &[])),
        [1, 0x87, 0x87, 0x87]
    );
    assert_eq!(device(".*").to(&broker).try_subscribe("down/d1/#", 1, &[]), 0x87);
    assert_eq!(device("#").to(&broker).try_subscribe("down/#", 1, &[]), 0x87);
    assert_eq!(device("*").to(&broker).try_subscribe("down/+/x", 1, &[]), 0x87);
    assert_eq!(device("d3").will("w", 0).try_to(&broker).err(), Some(0x87));
    assert_eq!(client.publish(message("up/d1", "m", 1)), 0x10);
    for flags in [0, RETAIN] {
        let mut client = device("d2").to(&broker);
        client.send(&message("up/d1", "forged", 1).flagged(flags));
        assert_eq!(client.end(), Some(0x87));
    }
    v3("s").to(&broker).subscribed("#", 0).expect("");

    broker.script("set_topic_permissions device amq.topic ^other .*");
    client.send(&message("up/d1", "m", 1));
    assert_eq!(client.end(), Some(0x87));
}

#[test]
fn a_session_is_safe_from_a_user_without_access_to_its_queues_or_topics() {
    let broker = start("");
    broker.script(
        r"add_user stranger pw
          set_permissions stranger ^own ^own ^own
          add_user neighbour pw
          set_permissions neighbour .* .* .*
          set_topic_permissions neighbour amq.topic .* ^open",
    );
    let mut idle = v5("idle").to(&broker);
    let mut owners = [("own", "t"), ("shared", "$share/g/t"), ("open", "open")]
        .map(|(id, filter)| v5(id).resuming(60).to(&broker).subscribed(filter, 1));
    for (user, hello) in [
        ("stranger", v5("own")),
        ("stranger", v5("own").resuming(60)),
        ("stranger", v5("idle")),
        ("neighbour", v5("own").resuming(60)),
        ("neighbour", v5("shared").resuming(60)),
    ] {
        assert_eq!(hello.login(user, "pw").try_to(&broker).err(), Some(0x87), "{user}");
    }
    owners.iter_mut().chain([&mut idle]).for_each(Mqtt::ping);
    assert!(v5("open").resuming(60).login("neighbour", "pw").to(&broker).session_present());
    let publisher = v5("publisher").resuming(60).login("stranger", "pw");
    assert_eq!([(); 2].map(|()| publisher.to(&broker).session_present()), [false, true]);
}

#[test]
fn a_subscription_and_a_return_to_it_each_take_permissions_on_the_queue() {
    let broker = start("");
    broker.script("add_user ann pw");
    let hello = v5("c").resuming(60).login("ann", "pw");
    let grant = |rights: &str| broker.script(&format!("set_permissions ann {rights}"));
    for (rights, code) in [("^amq .* .*", 0x87), (".* ^amq .*", 0x87), (".* .* ^amq", 0x87), (".* .* .*", 1)] {
        grant(rights);
        let mut client = v5("clean").login("ann", "pw").to(&broker);
        assert_eq!(["t", "$share/g/t"].map(|filter| client.try_subscribe(filter, 1, &[])), [code; 2], "{rights}");
        client.disconnect();
    }
    for filter in ["t", "$share/g/t"] {
        hello.to(&broker).subscribed(filter, 1).disconnect();
        for rights in ["^amq .* .*", ".* .* ^amq"] {
            grant(rights);
            assert_eq!(hello.try_to(&broker).err(), Some(0x87), "{filter} {rights}");
        }
        grant(".* .* .*");
        assert!(hello.to(&broker).session_present());
        v5("c").to(&broker).disconnect();
    }
}

#[test]
fn connections_are_listed_counted_limited_traced_and_closed() {
    let mut broker = start("amqp.connection_max = 2");
    let mut amqp = broker.client();
    amqp.run([queue("trace"), bind("trace", "amq.rabbitmq.trace", "#")]);
    broker.script("trace_on");
    let mut client = v5("c").to(&broker).subscribed("t", 1);
    assert_eq!(v5("one too many").try_to(&broker).err(), Some(0x97));
    client.publish(message("t", "m", 1));
    client.expect("t=m/1");
    let traced = Vec::from_iter(amqp.fetch_all("trace").into_iter().map(|event| event.key));
    assert_eq!(traced, ["publish.amq.topic", "deliver.mqtt-subscription-cqos1"]);
    drop(amqp);
    await_connections(&broker, 1);
    let listed = &broker.api("GET connections", Value::Null).1[0];
    assert_eq!([&listed["protocol"], &listed["client_properties"]["client_id"]], ["MQTT 5.0", "c"]);
    let counted = &broker.api("GET channels", Value::Null).1[0]["message_stats"];
    assert_eq!(["publish", "confirm", "deliver", "ack"].map(|name| &counted[name]), [1; 4]);

    broker.script("delete_queue mqtt-subscription-cqos1");
    assert_eq!(client.end(), Some(0x98));
    let mut client = v5("c").to(&broker);
    broker.script("close_all_connections bye");
    assert_eq!(client.end(), Some(0x98));
    let mut client = v5("c").to(&broker);
    broker.terminate();
    assert_eq!(client.end(), Some(0x8B));
}

#[test]
fn an_alarm_refuses_only_the_persistent_sessions_that_are_new() {
    let broker = start("");
    v5("known").resuming(60).to(&broker).disconnect();
    broker.script("set_disk_free_limit 1PiB");
    eventually(503, || broker.api("GET health/checks/alarms", Value::Null).0);
    for (case, hello, refusal) in [
        ("new", v5("new").resuming(60), Some(0x97)),
        ("new in MQTT 3", v3("new").resuming(0), Some(3)),
        ("clean", v5("new"), None),
        ("known", v5("known").resuming(60), None),
    ] {
        assert_eq!(hello.try_to(&broker).err(), refusal, "{case}");
    }
}

#[test]
fn an_alarm_holds_publishers_and_nobody_else() {
    let broker = start("alarms.disk_free_limit = '1PiB'");
    let (mut subscriber, mut publisher) = (v3("s").to(&broker).subscribed("t", 1), v3("p").to(&broker));
    publisher.send(&message("t", "m", 1));
    eventually(true, || broker.script("list_connections state").contains("blocked"));
    subscriber.expect("");
    broker.script("set_disk_free_limit 1MB");
    publisher.answered(PUBACK, 1);
    subscriber.expect("t=m/1");
}

#[test]
fn a_blocked_publisher_that_has_died_is_noticed_and_one_that_said_goodbye_is_still_heard() {
    let broker = start("alarms.disk_free_limit = '1PiB'");
    let mut subscriber = v3("s").to(&broker).subscribed("#", 0);
    let mut polite = v3("polite").will("polite", 0).to(&broker);
    polite.send(&message("t", "last", 0));
    eventually(true, || broker.script("list_connections state").contains("blocked"));
    polite.write(&[0xE0, 0]);
    drop(polite);
    // This one is probed later, so once it is noticed the first has been probed too.
    let mut dead = v3("dead").keeping_alive(0).will("dead", 0).to(&broker);
    dead.send(&message("t", "lost", 1));
    drop(dead);
    assert_eq!(subscriber.receive().payload, b"dead");
    await_connections(&broker, 2);
    broker.script("set_disk_free_limit 1MB");
    await_connections(&broker, 1);
    subscriber.expect("t=last/0");
}

/// Which is 150 MiB for 10,000.
#[test]
fn an_idle_subscriber_takes_under_15_kb() {
    let broker = start("");
    let (address, before) = (address(&broker), broker.status("RssAnon:"));
    let subscribe = |nth| v3(&format!("c{nth}")).try_at(address).unwrap().subscribed(&format!("t/{nth}"), 1);
    let crowd = Vec::from_iter((0..500).map(subscribe));
    let each = (broker.status("RssAnon:") - before) * 1024 / crowd.len() as u64;
    assert!(each < 15_000, "{each} bytes");
}
