use super::{assert_answers, column};
use crate::support::*;

#[test]
fn a_list_is_filtered_sorted_paged_and_narrowed() {
    let broker = Broker::start();
    let mut client = broker.client();
    for (name, depth) in [("b.Orders", 10), ("a.orders", 2), ("c.mail", 0), ("d-orders", 2)] {
        client.run([queue(name)].into_iter().chain((0..depth).map(|_| put(name, "x"))));
    }
    let http = broker.http();
    for (query, names) in [
        ("", "a.orders b.Orders c.mail d-orders"),
        ("name=mail&page_size=1", "a.orders b.Orders c.mail d-orders"),
        ("sort_reverse=true", "d-orders c.mail b.Orders a.orders"),
        ("sort=messages", "c.mail a.orders d-orders b.Orders"),
        ("sort=message_stats.publish&sort_reverse=true&columns=name", "b.Orders d-orders a.orders c.mail"),
        ("sort=absent,messages", "c.mail a.orders d-orders b.Orders"),
        ("page=1&name=&use_regex=&pagination=false", "a.orders b.Orders c.mail d-orders"),
        ("page=1&name=.ORD", "a.orders b.Orders"),
        ("page=1&name=%5E(%3F!a).*orders$&use_regex=true", "b.Orders d-orders"),
        ("page=2&page_size=3&sort=messages", "b.Orders"),
    ] {
        let reply = http.get(&format!("queues/%2F?{query}"));
        assert_eq!(column(reply.get("items").unwrap_or(&reply), "name"), names, "{query}");
    }
    assert_eq!(
        http.get("queues?page=2&page_size=2&name=orders&columns=name,message_stats.publish,arguments.absent"),
        json!({
            "items": [{"name": "d-orders", "arguments": {}, "message_stats": {"publish": 2}}],
            "page": 2, "page_count": 2, "page_size": 2, "item_count": 1, "filtered_count": 3, "total_count": 4,
        })
    );
    let has = |query| ["messages", "message_stats"].map(|field| http.get(query)[0].get(field).is_some());
    assert_eq!(has("queues?disable_stats=true"), [false, false]);
    assert_eq!(has("queues?disable_stats=true&enable_queue_totals=true"), [true, false]);
    assert_answers(
        &http,
        &[
            ("GET queues?page=1&name=absent", json!({}), 200, r#""page_count":0"#),
            ("GET queues?page=2", json!({}), 400, "page_out_of_range"),
            ("GET queues?page=0", json!({}), 400, "page must be a number"),
            ("GET queues?page=1&page_size=501", json!({}), 400, "from 1 to 500"),
            ("GET queues?page=1&name=(&use_regex=true", json!({}), 400, "regular expression"),
        ],
    );
}

#[test]
fn counts_are_current_wherever_they_are_shown() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), queue("idle"), exchange("x", "direct"), bind("q", "x", "k"), publish("x", "lost", "abc")]);
    client.run((0..5).map(|_| publish("x", "k", "abc")));
    client.run([qos(2), consume("q", "c")]);
    client.receive(2);
    client.run([ack(1)]);
    client.receive(1);
    client.run([qos(2)]);
    let http = broker.http();
    let channel = column(&http.get("channels"), "name").replace(' ', "%20").replace('>', "%3E");
    for (path, pointer, expected) in [
        ("queues/%2F/q", "/messages", json!(4)),
        ("queues/%2F/q", "/messages_unacknowledged", json!(2)),
        ("queues/%2F/q", "/message_bytes_persistent", json!(12)),
        ("queues/%2F/q", "/message_stats/deliver_get", json!(3)),
        ("queues/%2F/q", "/incoming/0/exchange/name", json!("x")),
        ("queues/%2F/q", "/consumer_details/0/activity_status", json!("up")),
        ("queues/%2F/idle", "/message_stats/publish_details/rate", json!(0.0)),
        ("queues/%2F/idle", "/oldest_message_age", json!(null)),
        ("exchanges/%2F/x", "/message_stats/publish_in", json!(6)),
        ("exchanges/%2F/x", "/outgoing/0/stats/publish", json!(5)),
        ("vhosts/%2F", "/messages_ready", json!(2)),
        ("overview", "/queue_totals/messages", json!(4)),
        ("overview", "/message_stats/drop_unroutable", json!(1)),
        ("overview", "/object_totals/consumers", json!(1)),
        ("overview", "/churn_rates/queue_created", json!(2)),
        ("connections", "/0/message_stats/publish", json!(6)),
        (&format!("channels/{channel}"), "/message_stats/ack", json!(1)),
        (&format!("channels/{channel}"), "/consumer_details/0/queue/name", json!("q")),
    ] {
        assert_eq!(http.get(path).pointer(pointer), Some(&expected), "{path} {pointer}");
    }
    client.run([put("idle", "x")]);
    let queue = http.get("queues/%2F/idle");
    assert!(
        queue["message_stats"]["publish_details"]["rate"].as_f64() > Some(0.0) && queue["oldest_message_age"].is_u64()
    );
}

#[test]
fn a_search_looks_in_the_fields_that_it_names_on_any_node() {
    let cluster = Cluster::start(2);
    let (http, mut client) = (cluster[0].http(), cluster[1].client());
    client.run([queue("own").with(Exclusive), put("own", "m"), queue("shared")]);
    for (query, count) in
        [("guest", 0), ("GUEST&search_in=name,user", 1), ("%5Eguest$&use_regex=true&search_in=name,user", 1)]
    {
        assert_eq!(
            http.get(&format!("connections?page=1&columns=pid&name={query}"))["filtered_count"],
            count,
            "{query}"
        );
    }
    let name = http.get("connections")[0]["name"].as_str().unwrap().replace(' ', "%20").replace('>', "%3E");
    assert_eq!(http.get(&format!("connections/{name}"))["exclusive_queues"], json!([{"name": "own", "messages": 1}]));
}

#[test]
fn a_vhost_says_whether_its_queues_are_hidden_from_the_caller() {
    let broker = Broker::start();
    broker
        .script("add_vhost own\n add_user ann p\n set_user_tags ann monitoring\n set_permissions -p own ann ^$ ^$ ^$");
    let listed = broker.http().login("ann", "p").get("vhosts?columns=name,accessible");
    assert_eq!(listed, json!([{"name": "/", "accessible": false}, {"name": "own", "accessible": true}]));
}
