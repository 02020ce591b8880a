use super::{assert_answers, column};
use crate::support::*;

#[test]
fn the_node_describes_itself() {
    let broker = Broker::with_config("node_name = 'a@b'");
    let http = broker.http();
    let overview = http.get("overview");
    assert_eq!(column(&overview["listeners"], "protocol"), "amqp http http/prometheus");
    assert_eq!([&overview["node"], &overview["cluster_name"], &overview["product_name"]], ["a@b", "a@b", "leveret"]);
    assert_eq!(column(&http.get("nodes"), "name"), "a@b");
    let node = http.get("nodes/a%40b");
    for figure in ["mem_used", "mem_limit", "disk_free", "disk_free_limit", "fd_used", "fd_total", "proc_total"] {
        assert!(node[figure].as_u64() > Some(0), "{figure}: {node}");
    }
    assert!(http.get("nodes/a@b/memory")["memory"]["total"]["rss"].as_u64() > Some(0));
    assert_eq!(http.send("GET nodes/other", "").status, 404);
}

#[test]
fn a_health_check_fails_with_its_reason() {
    let broker = Broker::with_config("amqp.connection_max = 1");
    let check = |name: &str, status, part| {
        assert_answers(&broker.http(), &[(&format!("GET health/checks/{name}"), json!({}), status, part)]);
    };
    let port = format!("port-listener/{}", broker.address.port());
    for name in ["alarms", "virtual-hosts", "ready-to-serve-clients", "protocol-listener/AMQP091,http", &port] {
        check(name, 200, r#""status":"ok""#);
    }
    check("port-listener/1", 503, r#""missing":1"#);
    check("protocol-listener/amqps", 503, r#""missing":["amqp/ssl"]"#);
    let _client = broker.client();
    check("below-node-connection-limit", 503, "connection limit");
    check("ready-to-serve-clients", 503, "connection limit");
    broker.ctl(&["set_vm_memory_high_watermark", "0"]);
    check("local-alarms", 503, r#""resource":"memory""#);
    assert_eq!(
        ["%2F", "absent"].map(|vhost| broker.http().send(&format!("GET aliveness-test/{vhost}"), "").status),
        [200, 404]
    );
}

#[test]
fn the_environment_shows_no_password_in_a_uri() {
    let variables = ["RABBITMQ_URI=amqp://u:hunter2@h", "RABBITMQ_OWNER=a@b"];
    let broker = Broker::wrapped("", &[&["env"][..], &variables[..]].concat());
    let shown = broker.http().get("node/environment");
    assert!(!shown.to_string().contains("hunter2"), "{shown}");
    assert_eq!([&shown["variables"]["RABBITMQ_URI"], &shown["variables"]["RABBITMQ_OWNER"]], ["(hidden)", "a@b"]);
}
