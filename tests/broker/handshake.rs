//! Opening, keeping and closing connections and channels.

use std::time::{Duration, Instant};

use lapin::protocol::{AMQPClass, channel, connection};

use crate::support::*;

#[test]
fn the_broker_says_it_is_rabbitmq_and_names_itself_beside_that() {
    let broker = Broker::start();
    let start = Client::connect(broker.address).greet();
    let properties = to_json(&start.server_properties);
    assert_eq!((start.version_major, start.version_minor), (0, 9));
    assert_eq!(start.locales.to_string(), "en_US");
    assert_eq!(properties["product"], "RabbitMQ");
    assert_eq!(properties["version"], "4.2.5");
    for capability in [
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "consumer_priorities",
        "direct_reply_to",
        "exchange_exchange_bindings",
        "per_consumer_qos",
        "publisher_confirms",
    ] {
        assert_eq!(properties["capabilities"][capability], true, "{capability}");
    }
    for key in ["platform", "information"] {
        let text = properties[key].as_str().unwrap();
        assert!(text.contains("leveret") && text.contains(env!("CARGO_PKG_VERSION")), "{text}");
    }
}

#[test]
fn the_broker_can_go_by_its_own_name() {
    let broker = Broker::with_config("[amqp]\nidentify_as_rabbitmq = false");
    let properties = to_json(&Client::connect(broker.address).greet().server_properties);
    assert_eq!(properties["product"], "leveret");
    assert_eq!(properties["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn logins_are_checked() {
    let broker = Broker::start();
    let amqplain = |password| table_bytes(&table(&json!({"LOGIN": "guest", "PASSWORD": password})))[4..].to_vec();
    let refused = "connection 403 ACCESS_REFUSED - Login was refused";
    for (mechanism, response, wants_reason, expected) in [
        ("PLAIN", b"\0guest\0guest".to_vec(), true, "accepted"),
        ("AMQPLAIN", amqplain("guest"), true, "accepted"),
        ("PLAIN", b"\0guest\0wrong".to_vec(), true, refused),
        ("PLAIN", b"\0nobody\0guest".to_vec(), true, refused),
        ("AMQPLAIN", amqplain("wrong"), true, refused),
        ("PLAIN", b"\0guest\0wrong".to_vec(), false, "EOF"),
    ] {
        let mut client = Client::connect(broker.address);
        assert!(client.greet().mechanisms.to_string().split(' ').any(|offered| offered == mechanism));
        let properties = json!({"capabilities": {"authentication_failure_close": wants_reason}});
        let outcome = client.call(start_ok(&properties, mechanism, &response));
        let outcome = outcome.err().unwrap_or("accepted".into());
        assert!(outcome.starts_with(expected), "{mechanism} {response:?}: {outcome}");
    }
}

#[test]
fn nothing_opens_without_a_login() {
    let broker = Broker::start();
    for request in [
        start_ok(&json!({}), "UNHEARD-OF", b""),
        start_ok(&json!({}), "PLAIN", b"guest"),
        start_ok(&json!({}), "AMQPLAIN", b"\x05LOG"),
        connection_open("/"),
        queue("q"),
    ] {
        let mut client = Client::connect(broker.address);
        client.greet();
        assert!(client.call(request).is_err());
    }
}

#[test]
fn tuning_offers_the_configured_limits() {
    for (config, expected) in
        [("", (2047, 131_072, 60)), ("[amqp]\nchannel_max = 9\nframe_max = 8192\nheartbeat = \"7s\"", (9, 8192, 7))]
    {
        let broker = Broker::with_config(config);
        let mut client = Client::connect(broker.address);
        client.greet();
        let reply = client.call(start_ok(&json!({}), "PLAIN", b"\0guest\0guest"));
        let Ok(AMQPClass::Connection(connection::AMQPMethod::Tune(tune))) = reply else { panic!("{reply:?}") };
        assert_eq!((tune.channel_max, tune.frame_max, tune.heartbeat), expected);
    }
}

#[test]
fn a_client_cannot_tune_beyond_the_offer() {
    let broker = Broker::start();
    for (channel_max, frame_max) in [(2048, 131_072), (2047, 131_073), (2047, 4095)] {
        let tune = Tune { channel_max, frame_max, ..Tune::default() };
        let outcome = Client::connect(broker.address).handshake(tune, "/");
        assert!(outcome.is_err(), "{channel_max} {frame_max}");
    }
}

#[test]
fn a_missing_vhost_is_named() {
    let broker = Broker::start();
    let outcome = Client::connect(broker.address).handshake(Tune::default(), "nowhere");
    assert_eq!(outcome.unwrap_err(), "connection 530 NOT_ALLOWED - vhost nowhere not found");
}

#[test]
fn another_protocol_is_told_which_one_is_spoken() {
    let broker = Broker::start();
    for header in [b"AMQP\0\0\x09\x02", b"AMQP\x01\x01\0\x0A", b"GET / HT"] {
        let mut client = Client::connect(broker.address);
        client.write(header);
        assert_eq!(client.read(8).unwrap(), b"AMQP\0\0\x09\x01");
        assert_eq!(client.read(1).unwrap_err(), "EOF");
    }
}

#[test]
fn a_stalled_handshake_is_dropped() {
    let broker = Broker::with_config("[amqp]\nhandshake_timeout = \"1s\"");
    let mut finished = broker.client();
    let [mute, mut halfway, mut greeted] = [(); 3].map(|()| Client::connect(broker.address));
    halfway.write(b"AMQ");
    greeted.greet();
    for mut client in [mute, halfway, greeted] {
        assert!(client.reply().is_err());
    }
    finished.run([queue("q")]);
}

#[test]
fn heartbeats_keep_a_connection_and_silence_ends_it() {
    let broker = Broker::start();
    let tune = Tune { heartbeat: 1, ..Tune::default() };
    let (mut lively, mut silent) = (broker.client_tuned(tune), broker.client_tuned(tune));
    let start = Instant::now();
    silent.run([queue("q").with(Exclusive)]);
    let answering = std::thread::spawn(move || {
        while start.elapsed() < Duration::from_secs(3) {
            assert_eq!(lively.frame(), Ok((HEARTBEAT, 0, vec![])));
            lively.write(&frame(HEARTBEAT, 0, b""));
        }
        lively.run([flow()]);
    });
    assert!(silent.reply().is_err());
    assert!(start.elapsed() >= Duration::from_secs(2));
    answering.join().unwrap();
    eventually(true, || broker.client().attempt([queue("q")]).is_ok());
}

#[test]
fn an_orderly_close_keeps_what_was_sent_before_it() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q")]);
    client.write(&[put("q", "last").frames(1, 4096), connection_close().frame(0)].concat());
    assert!(matches!(client.reply(), Ok(AMQPClass::Connection(connection::AMQPMethod::CloseOk(_)))));
    assert_eq!(broker.client().fetch("q").text(), "last");
}

#[test]
fn a_failed_channel_discards_input_until_it_is_closed_and_spares_the_others() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q")]);
    client.open_channel(2);
    assert!(client.call(get("missing")).unwrap_err().starts_with("channel 404"));
    assert_eq!(client.blamed, (60, 70));
    client.send(&put("q", "discarded"));
    client.send(&delete("q"));
    let crossing = client.call(channel_close());
    assert!(matches!(crossing, Ok(AMQPClass::Channel(channel::AMQPMethod::CloseOk(_)))));
    client.run([channel_close_ok(), channel_open()]);
    client.channel = 1;
    assert_eq!(client.ready("q"), 0);
}

#[test]
fn channels_go_up_to_the_tuned_maximum() {
    let broker = Broker::start();
    let mut client = broker.client_tuned(Tune { channel_max: 300, ..Tune::default() });
    client.run([queue("q")]);
    for channel in 2..=300 {
        client.open_channel(channel);
        client.send(&put("q", "m"));
    }
    client.await_ready("q", 299);
    client.channel = 301;
    assert!(client.call(channel_open()).unwrap_err().starts_with("connection 530"));
}

#[test]
fn what_rabbitmq_leaves_out_is_refused_alike() {
    Broker::start().assert_refuses([
        (vec![put("q", "m").with(Immediate)], "connection 540 NOT_IMPLEMENTED - immediate=true"),
        (vec![flow().without(Active)], "connection 540 NOT_IMPLEMENTED - active=false"),
        (vec![recover().without(Requeue)], "connection 540 NOT_IMPLEMENTED - requeue=false"),
        (vec![Request::new(60, 10).long(1).short(0).bytes(&[0])], "connection 540 NOT_IMPLEMENTED - prefetch_size!=0"),
    ]);
}
