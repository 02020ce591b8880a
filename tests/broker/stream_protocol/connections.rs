//! The handshake, rights and bad frames.

use std::sync::Arc;

use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, DEFAULT_VERSIONS, RootCertStore, StreamOwned};

use super::*;

#[test]
fn a_user_can_do_only_what_its_permissions_allow() {
    let broker = start();
    broker.script("add_user ann secret\nset_permissions ann ^own$ ^in$ ^out$\nadd_vhost other");
    assert_eq!(StreamClient::log_in(&broker, "ann", "secret", "other").err(), Some(0x0c));
    assert_eq!(StreamClient::log_in(&broker, "ann", "wrong", "/").err(), Some(0x08));
    let mut owner = StreamClient::writer(&broker, "w", "in");
    assert_eq!(owner.create("out", &[]), OK);

    let mut ann = StreamClient::log_in(&broker, "ann", "secret", "/").unwrap();
    ann.store_offset("r", "in", 3);
    let refused = [
        ann.create("new", &[]),
        ann.delete("in"),
        ann.declare(0, "", "out"),
        ann.subscribe(0, "in", (First, 1), &[]),
        ann.offset("r", "in").unwrap_err(),
        ann.sequence("w", "in").unwrap_err(),
        ann.stats("in").unwrap_err(),
        ann.code(0x1d, fields().text("own").texts(&["own-0"]).texts(&["0"]).pairs(&[])),
    ];
    assert_eq!((refused, owner.offset("r", "in")), ([REFUSED; 8], Err(NO_OFFSET)));
    assert_eq!([ann.create("own", &[]), ann.declare(0, "", "in"), ann.subscribe(0, "out", (First, 1), &[])], [OK; 3]);
    ann.store(0, "a");

    broker.script("set_permissions ann ^$ ^$ ^out$");
    ann.publish(0, 0, &[entry("b")]);
    assert_eq!(ann.answered(1), [REFUSED]);
    assert_eq!(ann.authenticate("guest", "guest"), Err(0x15));
}

#[test]
fn a_user_who_is_kept_to_loopback_is_told_so_whatever_its_password() {
    let broker = Broker::with_config(&format!("{STREAM}stream.proxy_protocol = true"));
    for (host, password, refusal) in
        [("127.0.0.9", "guest", None), ("192.0.2.1", "guest", Some(0x0b)), ("192.0.2.1", "wrong", Some(0x0b))]
    {
        let mut socket = Client::connect(broker.listener("stream").unwrap());
        socket.write(format!("PROXY TCP4 {host} 127.0.0.1 7 5552\r\n").as_bytes());
        assert_eq!(StreamClient::over(socket).open("guest", password, "/").err(), refusal, "{host} {password}");
    }
}

#[test]
fn limits_hold_and_a_deleted_user_is_cut_off() {
    let broker = start();
    broker.script("add_user ann secret\nset_permissions ann .* .* .*");
    broker.script("set_user_limits ann {\"max-connections\":1}\nset_vhost_limits {\"max-queues\":1}");
    let log_in = || StreamClient::log_in(&broker, "ann", "secret", "/");
    let mut ann = log_in().unwrap();
    assert_eq!(log_in().err(), Some(0x0c));
    let two = fields().text("shop").texts(&["shop-0", "shop-1"]).texts(&["0", "1"]).pairs(&[]);
    assert_eq!([ann.code(0x1d, two), ann.create("s", &[]), ann.create("t", &[])], [PRECONDITION, OK, PRECONDITION]);
    broker.script("delete_user ann");
    ann.expect("EOF");
}

#[test]
fn a_health_check_is_no_warning() {
    let broker = Broker::with_config(&format!("{STREAM}log.level = 'debug'"));
    drop(Client::connect(broker.listener("stream").unwrap()));
    eventually(true, || broker.log().contains("left without a word"));
    assert!(!broker.log().contains("refused a stream connection"));
}

#[test]
fn a_bad_frame_closes_only_its_connection_with_its_code() {
    let broker = start();
    let mut bystander = StreamClient::writer(&broker, "", "s");
    let publish = |count| fields().raw([0]).count(count).raw([0; 8]).raw(entry("a")).frame(0x02, 1);
    for (frame, code) in [
        (fields().count(2 << 20).0, "0x0e"),
        (fields().count(u32::MAX as usize).0, "0x0e"),
        (fields().sized(&[0]).0, "0x0d"),
        (fields().frame(0x63, 1), "0x0d"),
        (fields().frame(0x17, 9), "0x0d"),
        (fields().count(1).count(i32::MAX as usize).frame(0x0f, 1), "0x0d"),
        (fields().count(1).raw([0, 2, 0xff, 0xfe]).frame(0x0e, 1), "0x0d"),
        (publish(0), "0x0d"),
        (publish(u32::MAX as usize), "0x0d"),
    ] {
        let stranger = StreamClient::over(Client::connect(broker.listener("stream").unwrap()));
        for mut client in [stranger, StreamClient::writer(&broker, "", "s")] {
            client.socket.write(&frame);
            client.expect(&format!("close {code}"));
            client.expect("EOF");
        }
    }
    let mut stranger = StreamClient::over(Client::connect(broker.listener("stream").unwrap()));
    stranger.send(0x0e, fields().count(1).text("s"));
    stranger.expect("close 0x0d");
    bystander.store(0, "only");
    StreamClient::reader(&broker, "s", First).expect_messages("0:only");
}

#[test]
fn each_listener_advertises_its_own_address() {
    let pki = Pki::new();
    let config =
        "stream.tls_listen = '127.0.0.1:0'\nstream.advertised_host = 'mq.example'\nstream.advertised_port = 15552
        stream.advertised_tls_host = 'tls.example'\ntls.certificate = '@/server.pem'\ntls.key = '@/server.key'";
    let broker = Broker::with_config(&pki.fill(&format!("{STREAM}{config}")));
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(pki.path("ca.pem")).unwrap()).unwrap();
    #[expect(deprecated, reason = "ring is what the broker is built with")]
    let config = ClientConfig::builder_with_protocol_versions(DEFAULT_VERSIONS).with_root_certificates(roots);
    let tls = ClientConnection::new(Arc::new(config.with_no_client_auth()), "localhost".try_into().unwrap()).unwrap();
    let address = broker.listener("stream/ssl").unwrap();
    let secure = StreamClient::over(Client::connect_through(address, |socket| StreamOwned::new(tls, socket)));
    for (mut client, expected) in [
        (StreamClient::writer(&broker, "", "s"), "mq.example:15552".into()),
        (secure.open("guest", "guest", "/").unwrap(), format!("tls.example:{}", address.port())),
    ] {
        assert_eq!(
            format!("{}:{}", client.properties["advertised_host"], client.properties["advertised_port"]),
            expected
        );
        assert_eq!(client.metadata("s").leader, Some(expected));
    }
}

#[test]
fn a_stream_is_created_with_a_queues_arguments() {
    let broker = start();
    broker.client().run([queue("classic")]);
    let mut client = StreamClient::connect(&broker);
    for (name, arguments, code) in [
        ("s", ("max-age", "7D"), OK),
        ("s", ("max-age", "7D"), EXISTS),
        ("s", ("max-age", "1D"), PRECONDITION),
        ("classic", ("max-age", "7D"), PRECONDITION),
        ("t", ("max-age", "soon"), PRECONDITION),
        ("t", ("max-length-bytes", "-1"), PRECONDITION),
        ("amq.t", ("max-age", "7D"), PRECONDITION),
    ] {
        assert_eq!(client.create(name, &[arguments]), code, "{name} {arguments:?}");
    }
    assert_eq!(broker.http().get("queues/%2F/s")["arguments"], json!({"x-queue-type": "stream", "x-max-age": "7D"}));
    assert_eq!([client.delete("classic"), client.delete("s")], [NO_STREAM, OK]);
}
