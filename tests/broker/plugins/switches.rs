//! `leveretctl plugins list`, `enable` and `disable`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::*;

const ADAPTERS: &str = "[mqtt]\nlisten = '127.0.0.1:0'\nws_listen = '127.0.0.1:0'\n\
                        [stomp]\nlisten = '127.0.0.1:0'\nws_listen = '127.0.0.1:0'";

fn enabled(broker: &Broker) -> String {
    let all = broker.try_ctl(&["plugins", "list", "--formatter", "json"]).json();
    let on = all.as_array().unwrap().iter().filter(|plugin| plugin["state"] == "enabled");
    Vec::from_iter(on.map(|plugin| plugin["name"].as_str().unwrap())).join(" ")
}

#[test]
fn a_switch_beats_flags_and_settings_and_outlasts_a_crash_and_a_reset() {
    let mut broker = Broker::with_config(ADAPTERS);
    assert_eq!(enabled(&broker), "management prometheus mqtt web_mqtt stomp web_stomp");
    let printed = broker.script("plugins disable rabbitmq_mqtt prometheus rabbitmq_web_stomp");
    assert_eq!(printed, "prometheus is disabled\nmqtt is disabled\nweb_mqtt is disabled\nweb_stomp is disabled\n");
    broker.crash();
    assert_eq!((enabled(&broker), broker.listener("mqtt")), ("management stomp".into(), None));
    assert!(broker.log().contains("prometheus is off, since `leveretctl plugins disable` wins over flags"));

    let printed = broker.script("plugins enable rabbitmq_prometheus mqtt");
    assert!(printed.contains(&format!("mqtt is enabled, on {}\n", broker.listener("mqtt").unwrap())), "{printed}");
    assert_eq!(broker.anonymous("metrics").send("GET /metrics", "").status, 200);
    broker.script("stop_app\nreset\nstart_app");
    assert_eq!(enabled(&broker), "management prometheus mqtt stomp");
    let listed = broker.api("GET nodes", json!({})).1[0]["enabled_plugins"].to_string();
    assert!(listed.contains("\"rabbitmq_mqtt\"") && !listed.contains("web_mqtt"), "{listed}");
}

/// Each row is a part, its protocol in `status`, and a greeting that it answers without hanging up.
fn assert_disabling_closes(config: &str, rows: &[(&str, &str, &[u8])]) {
    let broker = Broker::with_config(config);
    let mut bystander = broker.client();
    for (part, protocol, greeting) in rows.iter().copied() {
        let mut socket = TcpStream::connect(broker.listener(protocol).unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(greeting).unwrap();
        socket.read_exact(&mut [0]).unwrap();
        broker.ctl(&["plugins", "disable", part]);
        socket.read_to_end(&mut Vec::new()).unwrap();
        assert_eq!(broker.listener(protocol), None, "{part}");
    }
    bystander.run([queue("q")]);
}

#[test]
fn disabling_closes_http_listeners_and_their_connections() {
    let request = b"HEAD /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n";
    assert_disabling_closes("", &[("prometheus", "http/prometheus", request), ("management", "http", request)]);
}

#[test]
fn disabling_closes_the_mqtt_listener_and_its_connections() {
    let mqtt = b"\x10\x1b\0\x04MQTT\x04\xc2\0\0\0\x01c\0\x05guest\0\x05guest";
    assert_disabling_closes(ADAPTERS, &[("mqtt", "mqtt", mqtt)]);
}

#[test]
fn disabling_closes_the_stomp_listener_and_its_connections() {
    let stomp = b"CONNECT\naccept-version:1.2\nlogin:guest\npasscode:guest\n\n\0";
    assert_disabling_closes(ADAPTERS, &[("stomp", "stomp", stomp)]);
}

#[test]
fn management_can_be_disabled_through_itself() {
    let broker = Broker::start();
    assert_eq!(broker.http().status("POST /api/plugins/disable", json!({"names": ["rabbitmq_management"]})), 200);
    assert_eq!(enabled(&broker), "prometheus");
}

#[test]
fn a_switch_that_cannot_be_made_changes_nothing() {
    let port = Port::claim();
    let mut broker = Broker::with_config(&format!("mqtt.listen = '{}'", port.address()));
    assert_eq!(broker.script("plugins enable rabbitmq_shovel"), "shovel is always on\n");
    for name in ["amqp1_0", "auth_backend_http", "stream_management"] {
        assert_eq!(broker.script(&format!("plugins enable {name}")), format!("{name} is always on\n"));
    }
    broker.script("plugins disable mqtt prometheus");
    let _squatter = TcpListener::bind(port.address()).unwrap();
    broker.assert_ctl_fails(&[
        ("plugins enable prometheus mqtt", 69, "cannot listen for MQTT"),
        ("plugins enable prometheus rabbitmq_sharding", 65, "no plugin 'rabbitmq_sharding'"),
        ("plugins disable management rabbitmq_random_exchange", 69, "is built in, and cannot be disabled"),
    ]);
    assert_eq!(enabled(&broker), "management");
    broker.restart();
    assert_eq!(enabled(&broker), "management");
}
