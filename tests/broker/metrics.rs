//! The Prometheus endpoints.

use std::collections::BTreeMap;

use crate::support::*;

/// Each series, without `rabbitmq_`.
fn scrape(broker: &Broker, path: &str) -> BTreeMap<String, f64> {
    let reply = broker.anonymous("metrics").send(&format!("GET /metrics{path}"), "");
    assert_eq!(reply.header("content-type"), Some("text/plain; version=0.0.4; charset=utf-8"), "{reply:?}");
    let mut series = BTreeMap::new();
    for line in reply.text.lines().filter(|line| !line.starts_with('#')) {
        let (name, value) = line.strip_prefix("rabbitmq_").unwrap().rsplit_once(' ').unwrap();
        assert_eq!(series.insert(name.to_owned(), value.parse().unwrap()), None, "{name} comes twice");
    }
    series
}

/// `expected` has a series and its value on each line. `{amqp` stands for that protocol's label.
#[track_caller]
pub fn assert_has(broker: &Broker, path: &str, expected: &str) {
    let expected = expected.replace("{amqp", r#"{protocol="amqp091""#);
    let rows = Vec::from_iter(expected.lines().map(|line| line.trim().rsplit_once(' ').unwrap()));
    eventually(Vec::new(), || {
        let series = scrape(broker, path);
        let seen = rows.iter().map(|&(name, value)| (name, value, series.get(name).copied()));
        seen.filter(|(_, value, seen)| *seen != value.parse().ok()).collect()
    });
}

#[test]
fn counters_are_exact_and_outlive_connections_and_queues() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("a"), queue("a"), queue("b"), bind("a", "amq.fanout", ""), bind("b", "amq.fanout", "")]);
    client.run([put("nowhere", ""), put("nowhere", ""), put("nowhere", "").with(Mandatory), confirm_select()]);
    client.run((0..6).map(|_| publish("amq.fanout", "", [0; 100])).chain([put("a", [0; 101])]));
    client.confirms(7);
    client.run([get("a"), reject(1).with(Requeue), get("a").with(NoAck), get("a").with(NoAck)]);
    client.run([consume("a", "manual")]);
    client.receive(5);
    client.run([ack(7).with(Multiple), consume("b", "auto").with(NoAck)]);
    client.receive(6);
    client.run([get("b")]);
    let counters = r#"global_messages_received_total{amqp} 10
        global_messages_received_confirm_total{amqp} 7
        global_messages_confirmed_total{amqp} 7
        global_messages_routed_total{amqp} 13
        global_messages_unroutable_dropped_total{amqp} 2
        global_messages_unroutable_returned_total{amqp} 1
        global_messages_delivered_total{amqp} 14
        global_messages_delivered_consume_manual_ack_total{amqp} 5
        global_messages_delivered_consume_auto_ack_total{amqp} 6
        global_messages_delivered_get_manual_ack_total{amqp} 1
        global_messages_delivered_get_auto_ack_total{amqp} 2
        global_messages_get_empty_total{amqp} 1
        global_messages_redelivered_total{amqp} 1
        global_messages_acknowledged_total{amqp} 4
        channel_messages_unroutable_dropped_total 2
        channel_messages_unroutable_returned_total 1
        queue_messages_published_total 13
        queue_messages_acked_total 4
        message_size_bytes_bucket{amqp,le="100"} 9
        message_size_bytes_bucket{amqp,le="1000"} 10
        message_size_bytes_bucket{amqp,le="+Inf"} 10
        message_size_bytes_sum{amqp} 701
        connections_opened_total 1
        channels_opened_total 1
        queues_declared_total 3
        queues_created_total 2"#;
    assert_has(&broker, "", counters);
    let open = "connections 1\nchannels 1\nqueues 2\nconsumers 2\nglobal_consumers{amqp} 2\nglobal_publishers{amqp} 1";
    assert_has(&broker, "", &format!("{open}\nqueue_messages_unacked 1\nqueue_messages_ready 0"));
    let received = scrape(&broker, "")["connection_incoming_bytes_total"];

    drop(client);
    broker.script("delete_queue a\ndelete_queue b");
    let closed = "connections 0\nqueues 0\nglobal_consumers{amqp} 0\nglobal_publishers{amqp} 0";
    assert_has(&broker, "", &format!("{closed}\nconnections_closed_total 1\nchannels_closed_total 1"));
    assert_has(&broker, "", &format!("{counters}\nqueues_deleted_total 2\nconnection_incoming_bytes_total {received}"));
    assert!(received > 701.0);
}

#[test]
fn a_new_node_has_what_dashboards_and_alerts_read() {
    let broker = Broker::with_config("node_name = 'n'\n[alarms]\ndisk_free_limit = '1PiB'");
    assert_has(
        &broker,
        "",
        r#"identity_info{rabbitmq_node="n",rabbitmq_cluster="n",rabbitmq_endpoint="aggregated"} 1
        global_messages_received_total{amqp} 0
        alarms_free_disk_space_watermark 1
        alarms_memory_used_watermark 0
        disk_space_available_limit_bytes 1125899906842624"#,
    );
    let series = scrape(&broker, "");
    let positive = "process_open_fds process_max_fds process_resident_memory_bytes resident_memory_limit_bytes \
        disk_space_available_bytes erlang_uptime_seconds";
    positive.split_whitespace().for_each(|name| assert!(series[name] > 0.0, "{name}"));
    assert!(series.keys().any(|name| name.starts_with(r#"build_info{rabbitmq_version="4."#)));
}

#[test]
fn the_oldest_message_and_the_journals_syncs_are_timed() {
    let broker = Broker::start();
    let (mut client, start) = (broker.client(), std::time::Instant::now());
    client.run([queue("q"), queue("empty"), confirm_select()]);
    let syncs = scrape(&broker, "")["journal_sync_duration_seconds_count"];
    client.run([put("q", "old")]);
    client.confirms(1);
    let series = scrape(&broker, "");
    assert!(series["journal_sync_duration_seconds_count"] > syncs && series["journal_sync_duration_seconds_sum"] > 0.0);

    client.outlast(300);
    client.run([put("q", "new"), get("q")]);
    let of = |queue| format!(r#"queue_oldest_message_age_seconds{{vhost="/",queue="{queue}"}}"#);
    for (path, name) in [("", "queue_oldest_message_age_seconds".into()), ("/per-object", of("q"))] {
        let age = scrape(&broker, path)[&name];
        assert!(0.3 <= age && age <= start.elapsed().as_secs_f64(), "{name} {age}");
    }
    assert_eq!(scrape(&broker, "/per-object")[&of("empty")], 0.0);
}

#[test]
fn each_object_has_its_own_series_and_its_name_stays_text() {
    let broker = Broker::start();
    broker.script("add_vhost a\\\"}\nset_permissions -p a\\\"} guest .* .* .*");
    broker.http().ok("PUT vhosts/two%0Alines", json!({}));
    let mut client = broker.client_in("a\\\"}");
    client.run([queue("注文"), bind("注文", "amq.direct", "k"), publish("amq.direct", "k", "abc"), put("注文", "de")]);
    client.run([get("注文"), publish("amq.direct", "other", "").with(Mandatory)]);
    let expected = r#"queue_messages_ready{V,queue="注文"} 1
        queue_messages_unacked_bytes{V,queue="注文"} 3
        queue_get_ack_total{V,queue="注文"} 1
        queue_info{V,queue="注文",queue_type="rabbit_classic_queue",membership="leader"} 1
        queue_exchange_messages_published_total{V,exchange="amq.direct",queue="注文"} 1
        exchange_messages_published_total{V,exchange="amq.direct"} 2
        exchange_messages_unroutable_total{V,exchange="amq.direct"} 1
        exchange_messages_published_total{vhost="two\nlines",exchange=""} 0"#;
    assert_has(&broker, "/per-object", &expected.replace('V', r#"vhost="a\\\"}""#));
    let series = scrape(&broker, "/per-object");
    let published = series.iter().filter(|(name, _)| name.starts_with("channel_messages_published_total{channel="));
    assert_eq!(Vec::from_iter(published.map(|(_, count)| *count)), [3.0]);
}

#[test]
fn a_detailed_scrape_has_only_the_families_and_vhosts_that_it_names() {
    let broker = Broker::start();
    broker.script("add_vhost v\nset_permissions -p v guest .* .* .*");
    ["/", "v"].into_iter().for_each(|vhost| broker.client_in(vhost).run([queue("q")]));
    let names = |query: &str| {
        let series = scrape(&broker, &format!("/detailed?{query}")).into_keys();
        Vec::from_iter(series.filter(|name| !name.contains("_info{")))
    };
    assert_eq!(names("family=channel_process_metrics"), [""; 0]);
    assert_eq!(names("family=queue_consumer_count&vhost=v"), [r#"detailed_queue_consumers{vhost="v",queue="q"}"#]);
    assert_eq!(names("family=queue_consumer_count&vhost=v&vhost=%2F&vhost=none").len(), 2);
    assert_eq!(names("family=queue_consumer_count&family=queue_metrics"), names("family=queue_metrics"));
    assert_eq!(names("family=vhost_status&vhost=v"), [r#"cluster_vhost_status{vhost="v"}"#]);
    for (query, cause) in [("family=queues", "no family 'queues'"), ("vhots=v", "no parameter 'vhots'")] {
        let reply = broker.anonymous("metrics").send(&format!("GET /metrics/detailed?{query}"), "");
        assert!(reply.status == 400 && reply.text.contains(cause), "{reply:?}");
    }
}

#[test]
fn the_memory_breakdown_counts_a_shared_body_once() {
    const SIZE: usize = 2 << 20;
    let broker = Broker::with_config("storage.page_memory = '1GiB'");
    let mut client = broker.client();
    client.run(["a", "b", "c"].into_iter().flat_map(|name| [queue(name), bind(name, "amq.fanout", "")]));
    client.run([confirm_select(), publish("amq.fanout", "", vec![1; SIZE]).transient()]);
    client.confirms(1);
    let series = scrape(&broker, "/memory-breakdown");
    assert_eq!(series["memory_classic_queue_erlang_process_bytes"] as usize / SIZE, 1, "{series:?}");
    assert!(series["memory_other_system_bytes"] > 0.0);
}
