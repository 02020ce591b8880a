//! `amq.rabbitmq.event`.

use super::*;

const EXCHANGE: &str = "amq.rabbitmq.event";

#[test]
fn it_has_rabbitmqs_keys_and_headers_for_as_long_as_it_is_enabled() {
    let mut broker = Broker::start();
    assert_refused(broker.client().attempt([exchange(EXCHANGE, "topic").with(Internal)]), "channel 403");
    broker.script("plugins enable rabbitmq_event_exchange");
    broker.client().run([queue("audit"), bind("audit", EXCHANGE, "#")]);
    broker.crash();
    let mut watcher = broker.client();
    watcher.run([consume("audit", "c").with(NoAck)]);
    watcher.read_until(|client| client.deliveries.iter().any(|one| one.key == "consumer.created"));
    watcher.deliveries.clear();

    // As in RabbitMQ, a request is no event.
    broker.http().get("overview");
    let client = broker.client();
    run_and_close(client, [queue("q"), bind("q", "amq.direct", "k"), consume("q", "tag"), cancel("tag"), delete("q")]);
    let got = watcher.receive(11);
    let keys = "user.authentication.success connection.created channel.created queue.created binding.created \
                consumer.created consumer.deleted queue.deleted binding.deleted channel.closed connection.closed";
    assert_eq!(Vec::from_iter(got.iter().map(|one| one.key.as_str())).join(" "), keys);
    for (index, expected) in [
        (
            3,
            json!({"name": "q", "vhost": "/", "durable": true, "type": "rabbit_classic_queue", "user_who_performed_action": "guest"}),
        ),
        (
            4,
            json!({"source_name": "amq.direct", "destination_name": "q", "destination_kind": "queue", "routing_key": "k"}),
        ),
        (5, json!({"consumer_tag": "tag", "queue": "q", "ack_required": true})),
        (7, json!({"name": "q", "type": "rabbit_classic_queue"})),
    ] {
        let headers = got[index].headers();
        expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&headers[name], value, "{headers}"));
        assert!(headers["timestamp_in_ms"].is_i64() && got[index].properties.timestamp().is_some());
    }

    assert_eq!(broker.http().login("guest", "wrong").status("GET overview", Value::Null), 401);
    broker.ctl(&["set_user_limits", "guest", r#"{"max-channels": 50}"#]);
    watcher.read_until(|client| client.deliveries.iter().any(|one| one.key == "user.limits.set"));
    let headers = |key: &str| watcher.deliveries.iter().find(|one| one.key == key).unwrap().headers();
    assert!(headers("user.authentication.failure")["error"].is_string());
    assert_eq!(headers("user.limits.set")["username"], "guest");

    for request in [delete_exchange(EXCHANGE), publish(EXCHANGE, "k", "m")] {
        assert_refused(broker.client().attempt([request]), "channel 403");
    }
    broker.script("plugins disable event_exchange");
    assert!(!broker.client().exists(exchange(EXCHANGE, "topic")));
}

#[test]
fn a_cluster_publishes_each_event_once() {
    let cluster = Cluster::empty().grown(2, "plugins = ['management', 'event_exchange']");
    let mut watcher = cluster[0].client();
    watcher.run([queue("audit"), bind("audit", EXCHANGE, "queue.*"), consume("audit", "c").with(NoAck)]);
    cluster[1].client().run([queue("q"), delete("q")]);
    watcher.read_until(|client| client.deliveries.iter().any(|one| one.key == "queue.deleted"));
    let seen = watcher.deliveries.iter().filter(|one| one.headers()["name"] == "q").map(|one| one.key.as_str());
    assert_eq!(Vec::from_iter(seen), ["queue.created", "queue.deleted"]);
}
