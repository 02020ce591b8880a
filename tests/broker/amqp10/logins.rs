//! SASL, `open`, and the idle time-outs.

use std::sync::Arc;

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, DEFAULT_VERSIONS, RootCertStore, StreamOwned};

use super::client::Peer;
use super::raw::*;
use super::*;

#[test]
fn a_client_logs_in_by_each_mechanism_or_is_told_that_it_has_not() {
    let broker = Broker::start();
    for (mechanism, response, outcome) in [
        ("PLAIN", Some(&b"\0guest\0guest"[..]), "sasl 0"),
        ("ANONYMOUS", None, "sasl 0"),
        ("PLAIN", Some(b"\0guest\0wrong"), "sasl 1"),
        ("PLAIN", Some(b"guest"), "sasl 1"),
        ("EXTERNAL", Some(b""), "sasl 1"),
        ("SCRAM-SHA-1", None, "sasl 1"),
        ("PLAIN", None, "challenge"),
    ] {
        let mut raw = Raw::over(Client::connect(broker.address));
        assert_eq!(raw.greet(), "PLAIN AMQPLAIN ANONYMOUS");
        assert_eq!(raw.log_in(mechanism, response), outcome, "{mechanism} {response:?}");
        if outcome == "challenge" {
            raw.send(Performative::SaslResponse(SaslResponse { response: b"\0guest\0guest" }));
            raw.expect("sasl 0");
        }
        if outcome == "sasl 1" { raw.expect("EOF") } else { raw.open(Open::default()) }
    }
    let mut without_sasl = Client::connect(broker.address);
    without_sasl.write(&AMQP_HEADER);
    assert_eq!((without_sasl.read(8).unwrap(), without_sasl.read(1)), (SASL_HEADER.into(), Err("EOF".into())));
}

#[tokio::test]
async fn the_hostname_picks_the_vhost_and_a_bad_open_is_closed() {
    let broker = Broker::start();
    broker.script("add_vhost shop\nadd_vhost other\nadd_vhost full\nset_permissions -p shop guest .* .* .*");
    broker.script("set_permissions -p full guest .* .* .*\nset_vhost_limits -p full {\"max-connections\":0}");
    let _peer = Peer::log_in(&broker, "guest", "guest", "shop").await.unwrap();
    let open = |hostname| Open { hostname: Some(hostname), ..Open::default() };
    let _raw = Raw::opened(&broker, b"\0guest\0guest", open("shop"));
    assert_eq!(broker.script("list_connections -s vhost auth_mechanism"), "shop\tPLAIN\n/\tPLAIN\n");
    for (open, condition) in [
        (open("vhost:other"), "unauthorized-access"),
        (open("vhost:none"), "unauthorized-access"),
        (open("vhost:full"), "resource-limit-exceeded"),
        (Open { max_frame_size: Some(511), ..Open::default() }, "frame-size-too-small"),
        (Open { idle_time_out: Some(5), ..Open::default() }, "not-allowed"),
    ] {
        Raw::opened(&broker, b"\0guest\0guest", open).expect(&format!("close {condition}, EOF"));
    }
}

#[test]
fn a_certificate_is_a_login_over_tls() {
    let pki = Pki::new();
    let config = "amqp.tls_listen = '127.0.0.1:0'\ntls = {certificate = '@/server.pem', key = '@/server.key', client_ca = '@/ca.pem'}";
    let broker = Broker::with_config(&pki.fill(config));
    pki.issue("guest", Recipe::USUAL);
    let [ca, guest] = ["ca.pem", "guest.pem"].map(|file| CertificateDer::from_pem_file(pki.path(file)).unwrap());
    let mut roots = RootCertStore::empty();
    roots.add(ca).unwrap();
    #[expect(deprecated, reason = "ring is what the broker is built with")]
    let config = ClientConfig::builder_with_protocol_versions(DEFAULT_VERSIONS).with_root_certificates(roots);
    let config =
        config.with_client_auth_cert(vec![guest], PrivateKeyDer::from_pem_file(pki.path("guest.key")).unwrap());
    let tls = ClientConnection::new(Arc::new(config.unwrap()), "localhost".try_into().unwrap()).unwrap();
    let address = broker.listener("amqp/ssl").unwrap();
    let mut raw = Raw::over(Client::connect_through(address, |socket| StreamOwned::new(tls, socket)));
    assert!(raw.greet().ends_with("EXTERNAL"));
    assert_eq!(raw.log_in("EXTERNAL", None), "sasl 0");
    raw.open(Open::default());
    raw = raw.begun();
    raw.attach(sender(0, "q"));
    assert_eq!(raw.store(0, "secret"), ["accepted"]);
    assert_eq!(broker.script("list_connections -s user ssl"), "guest\ttrue\n");
}

#[test]
fn a_proxys_header_says_who_the_client_is() {
    let broker = Broker::with_config("amqp.proxy_protocol = true");
    for (host, outcome) in [("192.0.2.1", "sasl 1"), ("127.0.0.9", "sasl 0")] {
        let mut raw = Raw::over(Client::connect(broker.address));
        raw.socket.write(format!("PROXY TCP4 {host} 127.0.0.1 7 5672\r\n").as_bytes());
        raw.greet();
        assert_eq!(raw.log_in("PLAIN", Some(b"\0guest\0guest")), outcome);
    }
}

#[test]
fn each_side_keeps_to_the_others_idle_time_out() {
    let (patient, strict) = (Broker::start(), Broker::with_config("amqp.heartbeat = '1s'"));
    let mut silent = Raw::opened(&strict, b"\0guest\0guest", Open::default());
    let mut raw = Raw::opened(&patient, b"\0guest\0guest", Open { idle_time_out: Some(1000), ..Open::default() });
    raw.expect("heartbeat, heartbeat");
    silent.expect("close resource-limit-exceeded, EOF");
}
