//! Conversions to and from AMQP 0-9-1, MQTT, STOMP and HTTP. RabbitMQ 4.2.5 gives the same but where the manual says.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use lapin::BasicProperties;

use super::*;
use crate::mqtt::client::{self as mqtt, string, user_property};

const UUID: &str = "urn:uuid:abababab-abab-abab-abab-abababababab";

fn full(reply_to: &str) -> Vec<u8> {
    let properties = Properties {
        message_id: V::Uuid(&[0xab; 16]),
        user_id: V::Binary(b"guest"),
        subject: "lost".into(),
        reply_to: reply_to.into(),
        correlation_id: V::ULong(5),
        content_type: V::Symbol(b"text/plain"),
        content_encoding: V::Symbol(b"gzip"),
        creation_time: V::Timestamp(1_700_000_000_500),
        group_id: "app".into(),
        ..Properties::default()
    };
    let (kind, list) = (("x-basic-type", "kind".into()), ("x-list", decoded(b"\xc0\x03\x01\x55\x01")));
    message(
        properties,
        &[kind, list, ("s", V::Symbol(b"y")), ("b", V::Binary(b"z")), ("n", V::Null), ("u", V::ULong(7))],
        "hi",
    )
}

fn value_body() -> Vec<u8> {
    durable(|out| _ = out.described(section::VALUE).put("v"))
}

#[test]
fn messages_convert_to_and_from_amqp_0_9_1() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), queue("dying").args(dead_letters_to("q", json!({})))]);
    let expected = BasicProperties::default()
        .with_delivery_mode(2)
        .with_message_id(UUID.into())
        .with_user_id("guest".into())
        .with_reply_to("a b".into())
        .with_correlation_id("5".into())
        .with_content_type("text/plain".into())
        .with_content_encoding("gzip".into())
        .with_timestamp(1_700_000_000)
        .with_app_id("app".into())
        .with_type("kind".into())
        .with_headers(table(&json!({"x-list": [1], "s": "y", "b": "z", "n": null, "u": 7})));
    send(&broker, "/queues/q", &[full("/queues/a%20b"), value_body()]);
    let [first, second] = &client.fetch_all("q")[..] else { panic!() };
    assert_eq!((&first.properties, first.text()), (&expected, "hi"));
    assert_eq!((second.properties.kind(), &second.body[..]), (&Some("amqp-1.0".into()), &b"\0Sw\xa1\x01v"[..]));

    let headers = json!({"x-table": {"k": [1]}, "CC": ["cc"], "s": "y", "nul": "\0", "lost": [1]});
    let sent = put("q", "hi").properties(|_| expected.clone()).headers(headers).priority(3).expiration("600000");
    let encoded = |body: &[u8]| put("q", body).properties(|_| second.properties.clone());
    client.run([sent, encoded(&second.body), encoded(b"no sections"), put("dying", "d").expiration("0")]);
    let received = take(&broker, "q", ACCEPTED);
    assert_eq!(received.header, json!([true, "UByte(3)", "UInt(600000)", true, "UInt(0)"]));
    let annotations = json!({":x-basic-type": "kind", ":x-cc": ["cc"], ":x-table": {":k": [1]}, ":x-exchange": "", ":x-routing-key": "q"});
    let properties = json!([
        format!("Uuid({})", "ab".repeat(16)),
        "Binary(guest)",
        null,
        null,
        "/queues/a%20b",
        "5",
        ":text/plain",
        ":gzip",
        null,
        "Timestamp(1700000000000)",
        "app",
    ]);
    assert_eq!(received.annotations, annotations);
    assert_eq!(received.sections(), json!([properties, {"s": "y", "nul": "Binary(\\x00)"}, "Binary(hi)"]));
    assert_eq!(take(&broker, "q", ACCEPTED).bare, second.body);
    assert_eq!(take(&broker, "q", ACCEPTED).sections(), json!(["Binary(no sections)"]));
    let dead = take(&broker, "q", ACCEPTED);
    assert_eq!(
        (&dead.annotations[":x-opt-deaths"]["array"][0][":reason"], &dead.header[3]),
        (&json!(":expired"), &json!(false))
    );
}

#[test]
fn a_reply_finds_its_way_to_direct_reply_to() {
    let broker = Broker::start();
    let mut client = broker.client();
    let request = put("q", "ping").properties(|own| own.with_reply_to("amq.rabbitmq.reply-to".into()));
    client.run([queue("q"), consume("amq.rabbitmq.reply-to", "replies").with(NoAck), request]);
    let sections = take(&broker, "q", ACCEPTED).sections();
    send(&broker, sections[0][4].as_str().unwrap(), &[with_fields(&[], "pong")]);
    client.expect("pong");
}

#[test]
fn messages_convert_for_mqtt_stomp_and_http() {
    let broker = Broker::with_config("mqtt.listen = '127.0.0.1:0'\nstomp.listen = '127.0.0.1:0'");
    let mut subscribers = [mqtt::v3("old"), mqtt::v5("new")].map(|hello| hello.to(&broker).subscribed("t/1", 1));
    broker.client().run(["stomp", "http"].into_iter().flat_map(|name| [queue(name), bind(name, "amq.topic", "t.1")]));
    send(&broker, "/exchanges/amq.topic/t.1", &[full("/exchanges/amq.topic/r.1"), value_body()]);
    let [old, new] = &mut subscribers;
    old.expect("t/1=hi/1 t/1=\0Sw\u{fffd}\x01v/1");
    let properties = [
        string(3, "text/plain"),
        string(9, "5"),
        string(8, "r/1"),
        user_property("x-basic-type", "kind"),
        user_property("s", "y"),
        user_property("n", ""),
        user_property("u", "7"),
    ];
    assert_eq!(
        [new.receive().properties, new.receive().properties],
        [properties.concat(), string(3, "message/vnd.rabbitmq.amqp")]
    );

    let got = broker
        .http()
        .ok("POST queues/%2F/http/get", json!({"count": 2, "ackmode": "ack_requeue_false", "encoding": "auto"}));
    assert_eq!([&got[0]["payload"], &got[0]["properties"]["message_id"], &got[1]["payload"]], ["hi", UUID, "AFN3oQF2"]);

    let mut socket = TcpStream::connect(broker.listener("stomp").unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(b"CONNECT\naccept-version:1.2\n\n\0SUBSCRIBE\nid:1\ndestination:/amq/queue/stomp\n\n\0").unwrap();
    let frame = String::from_utf8(BufReader::new(socket).split(0).nth(1).unwrap().unwrap()).unwrap();
    assert!(
        ["\nu:7\n", "\ntype:kind\n", "\npersistent:true\n", "\n\nhi"].iter().all(|part| frame.contains(part)),
        "{frame}"
    );

    broker.client().run([queue("q"), bind("q", "amq.topic", "m.1")]);
    let fields = [("k", "1"), ("k", "2"), ("x-k", "3"), ("CC", "4")].map(|(name, value)| user_property(name, value));
    let request = [string(3, "text/plain"), string(8, "r/1"), string(9, "c"), fields.concat()].concat();
    new.publish(mqtt::message("m/1", "pay", 2).with(&request));
    new.publish(mqtt::message("m/1", "", 0).with(&string(9, b"\xff")));
    let received = take(&broker, "q", ACCEPTED);
    let properties = json!([null, null, null, null, "/exchanges/amq.topic/r.1", "Binary(c)", ":text/plain"]);
    assert_eq!(received.sections(), json!([properties, {"k": "1", "CC": "4"}, "Binary(pay)"]));
    assert_eq!(received.annotations, json!({":x-k": "3", ":x-exchange": "amq.topic", ":x-routing-key": "m.1"}));
    assert_eq!(
        take(&broker, "q", ACCEPTED).sections(),
        json!([[null, null, null, null, null, "Binary(\\xff)"], "Binary()"])
    );
}

#[test]
fn what_another_protocol_cannot_hold_is_left_out_and_stops_no_consumer_or_shovel() {
    let broker = Broker::with_config("mqtt.listen = '127.0.0.1:0'");
    let (mut client, long, huge) =
        (broker.client_tuned(Tune { frame_max: 4096, ..Tune::default() }), "n".repeat(256), "v".repeat(70_000));
    let mut subscriber = mqtt::v5("c").to(&broker).subscribed("t", 1);
    client.run(["q", "from"].into_iter().flat_map(|name| [queue(name), bind(name, "amq.topic", "t")]));
    client.run([queue("to"), bind("to", "amq.direct", "t")]);
    // The property makes it convert the message.
    let shovel = json!({
        "src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-exchange": "amq.direct",
        "dest-publish-properties": {"app_id": "s"},
    });
    broker.ctl(&["set_parameter", "shovel", "s", &shovel.to_string()]);

    let properties = Properties {
        message_id: long.as_str().into(),
        reply_to: V::String(b"/queues/%ff"),
        correlation_id: V::Double(0.5),
        content_type: V::Symbol(long.as_bytes()),
        creation_time: V::Timestamp(-1),
        group_id: V::String(b"\xff"),
        ..Properties::default()
    };
    let fields = [
        (long.as_str(), V::Bool(true)),
        ("huge", huge.as_str().into()),
        ("CC", "a@example.com".into()),
        ("BCC", decoded(b"\xc0\x04\x01\xa1\x01t")),
        ("late", V::Timestamp(i64::MAX)),
        ("large", V::ULong(u64::MAX)),
        ("decimal", V::Decimal(&[0; 4])),
        ("described", decoded(b"\0\x44\x41")),
        ("x-opt-deaths", V::Int(1)),
        ("x-keys", decoded(b"\xc1\x03\x02\x44\x41")),
    ];
    send(&broker, "/exchanges/amq.topic/t", &[message(properties, &fields, "odd")]);
    let mut headers = json!({
        "x-keys": {}, "x-message-id": long, "CC": "a@example.com", "late": i64::MAX / 1000, "large": u64::MAX.to_string(),
        "described": true, "x-omitted-headers": 1,
    });
    let expected = |headers: &Value| BasicProperties::default().with_delivery_mode(2).with_headers(table(headers));
    assert_eq!(client.fetch("q").properties, expected(&headers));
    subscriber.expect("t=odd/1");
    headers["x-shovelled-cc"] = headers.as_object_mut().unwrap().remove("CC").unwrap();
    assert_eq!(client.fetch("to").properties, expected(&headers).with_app_id("s".into()));

    let blind = message(Properties::default(), &[("BCC", "b@example.com".into())], "blind");
    send(&broker, "/exchanges/amq.topic/t", &[blind]);
    let headers = json!({"x-shovelled-bcc": "b@example.com"});
    assert_eq!(client.fetch("to").properties, expected(&headers).with_app_id("s".into()));
}

#[test]
fn text_that_a_subscriber_may_hang_up_on_reaches_it_only_from_mqtt() {
    let broker = Broker::with_config("mqtt.listen = '127.0.0.1:0'");
    let (mut subscriber, mut client) = (mqtt::v5("c").to(&broker).subscribed("t", 1), broker.client());
    let (mut publisher, kept) = (mqtt::v5("p").to(&broker), user_property("kept", "é"));
    for odd in ["a\nb", "a\u{7f}", "a\u{85}", "a\u{fdd0}", "a\u{ffff}", "a\u{1fffe}"] {
        let reply_to = format!("/exchanges/amq.topic/{odd}");
        let (reply_to, content_type) = (reply_to.as_str().into(), V::Symbol(odd.as_bytes()));
        let properties = Properties { reply_to, content_type, ..Properties::default() };
        let fields = [("k", odd.into()), (odd, "v".into()), ("kept", "é".into())];
        send(&broker, "/exchanges/amq.topic/t", &[message(properties, &fields, "m")]);
        assert_eq!(subscriber.receive().properties, kept, "{odd:?} from AMQP 1.0");

        let headers = json!({"k": odd, odd: "v", "kept": "é", "x-reply-to-topic": odd});
        client
            .run([publish("amq.topic", "t", "m").headers(headers).properties(|all| all.with_content_type(odd.into()))]);
        assert_eq!(subscriber.receive().properties, kept, "{odd:?} from AMQP 0-9-1");

        for own in [string(3, odd), string(8, odd), user_property("k", odd), user_property(odd, "v")] {
            publisher.publish(mqtt::message("t", "m", 0).with(&own));
            assert_eq!(subscriber.receive().properties, own, "{odd:?} from MQTT");
        }
    }
}
