//! Certificates as logins, pins, revocation lists, and the kinds that rustls refuses. OpenSSL makes and shows them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::sync::Arc;

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, DEFAULT_VERSIONS, RootCertStore, StreamOwned};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::mqtt::client::v3;
use crate::support::*;

const SERVER: &str = "tls.certificate = '@/server.pem'\ntls.key = '@/server.key'\n";
const STOMP: &str = "stomp.tls_listen = '127.0.0.1:0'\nstomp.certificate_login = 'common_name'\n";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const USUAL: Recipe<'_> = Recipe::USUAL;

/// Sends one message as the holder of a certificate, and returns the start of the reply.
fn ask(pki: &Pki, broker: &Broker, listener: &str, name: &str, message: &[u8]) -> Vec<u8> {
    let read = |name: &str| CertificateDer::from_pem_file(pki.path(&format!("{name}.pem"))).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(read("ca")).unwrap();
    #[expect(deprecated, reason = "ring is what the broker is built with")]
    let config = ClientConfig::builder_with_protocol_versions(DEFAULT_VERSIONS).with_root_certificates(roots);
    let key = PrivateKeyDer::from_pem_file(pki.path(&format!("{name}.key"))).unwrap();
    let config = Arc::new(config.with_client_auth_cert(vec![read(name)], key).unwrap());
    let socket = TcpStream::connect(broker.listener(listener).unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut tls = StreamOwned::new(ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap(), socket);
    if listener.starts_with("https") {
        let mut socket = tungstenite::client("wss://localhost/ws", tls).unwrap().0;
        socket.send(Message::binary(message.to_vec())).unwrap();
        return socket.read().unwrap().into_data()[..4].into();
    }
    let mut reply = vec![0; 4];
    tls.write_all(message).and_then(|()| tls.read_exact(&mut reply)).unwrap();
    assert_eq!(tls.conn.tls13_tickets_received(), 0, "a ticket can cost stomp.py its first write");
    reply
}

/// Logs in over STOMP with `openssl s_client`. The error is what the broker logs.
pub fn show(pki: &Pki, broker: &Broker, name: &str, options: &str) -> Result<(), String> {
    fs::write(pki.path("frames"), "CONNECT\n\n\0DISCONNECT\n\n\0").unwrap();
    let (address, before) = (broker.listener("stomp/ssl").unwrap(), broker.log().len());
    let words = format!(
        "s_client -quiet -connect {address} -cipher DEFAULT@SECLEVEL=0 -cert {name}.pem -key {name}.key {options}"
    );
    let mut openssl = confined("openssl", pki.folder());
    let ended = Ended::run(openssl.args(words.split_whitespace()).stdin(File::open(pki.path("frames")).unwrap()));
    if ended.stdout.starts_with("CONNECTED") {
        return Ok(());
    }
    eventually(true, || broker.log()[before..].contains("refused a"));
    Err(broker.log().split_off(before) + &ended.stderr)
}

#[track_caller]
fn assert_says(outcome: Result<(), String>, cause: &str) {
    assert!(outcome.as_ref().is_err_and(|text| text.contains(cause)), "expected {cause:?}, got {outcome:?}");
}

#[test]
fn a_certificate_logs_in_over_mqtt_and_stomp_and_their_websockets() {
    let pki = Pki::new();
    let extensions = "subjectAltName=DNS:one,URI:spiffe://a/b,DNS:two";
    pki.issue("known", Recipe { subject: "/CN=sensor", extensions, ..USUAL });
    pki.issue("unknown", Recipe { subject: "/CN=stranger", extensions: "subjectAltName=URI:x:y", ..USUAL });
    let listeners = "tls_listen = '127.0.0.1:0'\nwss_listen = '127.0.0.1:0'";
    let broker = Broker::with_config(&pki.fill(&format!(
        "{SERVER}tls.client_ca = '@/ca.pem'\n[stomp]\n{listeners}\ncertificate_login = 'common_name'\n\
         [mqtt]\n{listeners}\ncertificate_login = 'san:uri'\ncertificate_client_id = 'san:dns:1'"
    )));
    broker.script(
        "add_user sensor p\nset_permissions sensor .* .* .*\nadd_vhost plant\nadd_user spiffe://a/b p\n\
         set_permissions -p plant spiffe://a/b .* .* .*\n\
         set_global_parameter mqtt_default_vhosts {\"spiffe://a/b\":\"plant\"}",
    );
    for listener in ["mqtt/ssl", "https/web-mqtt"] {
        for (name, hello, code) in [
            ("known", v3("two"), 0),
            ("known", v3("one"), 2),
            ("known", v3("two").login("spiffe://a/b", "wrong"), 4),
            ("unknown", v3("any"), 4),
            ("unknown", v3("any").login("guest", "guest"), 0),
        ] {
            assert_eq!(ask(&pki, &broker, listener, name, &hello.packet()), [0x20, 2, 0, code], "{listener} {name}");
        }
    }
    for listener in ["stomp/ssl", "https/web-stomp"] {
        for (name, headers, reply) in
            [("known", "", b"CONN"), ("known", "login:sensor\n", b"ERRO"), ("unknown", "", b"ERRO")]
        {
            let frame = format!("CONNECT\n{headers}\n\0");
            assert_eq!(ask(&pki, &broker, listener, name, frame.as_bytes()), reply, "{listener} {name} {headers}");
        }
    }
}

#[test]
fn rabbitmqs_keys_pick_any_of_a_certificates_names() {
    let pki = Pki::new();
    let subject = "/DC=org/C=DE/street=Main/O=Acme, Inc./OU=#1 ~ /CN=Zoë/UID=z/emailAddress=z@example.com";
    let extensions = "subjectAltName=DNS:a,IP:::1,email:b@example.com,DNS:c,otherName:msUPN;UTF8:z@corp";
    pki.issue("zoe", Recipe { subject, extensions, ..USUAL });
    let dn = r"EMAILADDRESS=z@example.com,UID=z,CN=Zo\C3\AB,OU=\#1 \7E\ ,O=Acme\, Inc.,2.5.4.9=Main,C=DE,DC=org";
    let san = "ssl_cert_login_from = subject_alternative_name\nssl_cert_login_san_";
    for (keys, user) in [
        (String::new(), dn),
        ("ssl_cert_login_from = common_name".into(), "Zoë"),
        (format!("{san}index = 1"), "c"),
        (format!("{san}type = ip"), "::1"),
        (format!("{san}type = email"), "b@example.com"),
        (format!("{san}type = other_name"), "z@corp"),
    ] {
        let broker = Broker::with_rabbitmq_files(
            &pki.fill(&format!(
                "stomp.listeners.ssl.1 = 127.0.0.1:0\nssl_options.certfile = @/server.pem\n\
                 ssl_options.keyfile = @/server.key\nssl_options.cacertfile = @/ca.pem\n\
                 ssl_options.verify = verify_peer\nstomp.ssl_cert_login = true\n{keys}"
            )),
            "",
        );
        broker.ctl(&["add_user", user, "p"]);
        broker.ctl(&["set_permissions", user, ".*", ".*", ".*"]);
        assert_eq!(show(&pki, &broker, "zoe", ""), Ok(()), "{keys}");
    }
}

/// Makes the certificates that OpenSSL takes and a pin rescues. Each is returned with what its error says.
fn odd_certificates(pki: &Pki) -> Vec<(&'static str, &'static str)> {
    pki.issue("p521-ca", Recipe { subject: "/CN=p521", key: P521, ..Recipe::AUTHORITY });
    pki.issue("short-ca", Recipe { subject: "/CN=short", key: "rsa:1024", ..Recipe::AUTHORITY });
    let authorities = ["ca", "p521-ca", "short-ca"].map(|name| fs::read(pki.path(&format!("{name}.pem"))).unwrap());
    fs::write(pki.path("all.pem"), authorities.concat()).unwrap();
    let rows = [
        ("self-signed", Recipe::AUTHORITY, "is self-signed; to trust it, pin it"),
        ("authority", Recipe { issuer: Some("ca"), ..Recipe::AUTHORITY }, "is marked as an authority's"),
        ("v1", Recipe { extensions: "", ..USUAL }, "is X.509 v1"),
        ("sha1", Recipe { digest: "sha1", ..USUAL }, "is signed with SHA-1"),
        ("sha512", Recipe { digest: "sha512", ..USUAL }, "by ECDSA with SHA-512"),
        ("by-p521", Recipe { issuer: Some("p521-ca"), ..USUAL }, "by an authority with P-521"),
        ("by-short", Recipe { issuer: Some("short-ca"), ..USUAL }, "RSA key under 2048 bits"),
        ("purpose", Recipe { extensions: "extendedKeyUsage=codeSigning", ..USUAL }, "Auth in its extendedKeyUsage"),
    ];
    rows.iter().for_each(|&(name, recipe, _)| pki.issue(name, recipe));
    rows.into_iter().map(|(name, _, cause)| (name, cause)).collect()
}

#[test]
fn a_listener_says_why_it_refuses_a_certificate_and_takes_it_once_pinned() {
    let pki = Pki::new();
    let odd = odd_certificates(&pki);
    fs::create_dir(pki.path("pins")).unwrap();
    let config = format!("{SERVER}{STOMP}tls.client_ca = '@/all.pem'\ntls.pinned_clients = '@/pins'");
    let broker = Broker::with_config(&pki.fill(&config));
    for (name, cause) in &odd {
        assert_says(show(&pki, &broker, name, ""), cause);
    }
    for (name, key, cause) in [("p521", P521, "P-521"), ("ed448", "ed448", "Ed25519"), ("short", "rsa:1024", "2048")] {
        pki.issue(name, Recipe { key, ..USUAL });
        assert_says(show(&pki, &broker, name, ""), cause);
    }

    for (name, _) in &odd {
        fs::copy(pki.path(&format!("{name}.pem")), pki.path(&format!("pins/{name}"))).unwrap();
    }
    eventually(Ok(()), || show(&pki, &broker, "v1", ""));
    for (name, _) in &odd {
        assert_eq!(
            ["-tls1_2", "-tls1_3"].map(|version| show(&pki, &broker, name, version)),
            [Ok(()), Ok(())],
            "{name}"
        );
    }
    // A pin vouches for nobody else, whatever it says of itself.
    pki.issue("offspring", Recipe { subject: "/O=x/CN=guest", issuer: Some("self-signed"), ..USUAL });
    assert_says(show(&pki, &broker, "offspring", ""), "not a trusted authority");
    fs::remove_file(pki.path("pins/v1")).unwrap();
    eventually(true, || show(&pki, &broker, "v1", "").is_err());

    pki.issue("plain", Recipe { issuer: None, ..USUAL });
    pki.issue("offspring", Recipe { subject: "/O=x/CN=guest", issuer: Some("plain"), ..USUAL });
    broker.reload(&pki.fill(&format!("{SERVER}{STOMP}tls.client_ca = '@/plain.pem'")));
    assert_eq!(show(&pki, &broker, "plain", ""), Ok(()));
    assert_says(show(&pki, &broker, "offspring", ""), "not a trusted authority");
}

#[test]
fn a_command_says_why_it_refuses_a_servers_certificate_and_takes_it_once_pinned() {
    let pki = Pki::new();
    let mut odd = odd_certificates(&pki);
    pki.issue("cn", Recipe { subject: "/CN=127.0.0.1", extensions: "basicConstraints=CA:FALSE", ..USUAL });
    pki.issue("elsewhere", Recipe { extensions: "subjectAltName=DNS:other", ..USUAL });
    odd.extend([("cn", "has only a common name"), ("elsewhere", "is for other, and not for 127.0.0.1")]);
    let config = |name: &str| pki.fill(&(SERVER.replace("server", name) + "http.tls_listen = '127.0.0.1:0'\n"));
    let broker = Broker::with_config(&config("server"));
    let ping = |address: &str, trusted: &str| {
        let url = format!("https://guest:guest@{address}");
        Ended::run(leveretctl(pki.folder()).args(["ping", "--url", &url, "--ca-file", &format!("{trusted}.pem")]))
    };
    let address = broker.listener("https").unwrap().to_string();
    for (name, cause) in odd {
        assert!(broker.reload(&config(name)).contains("reloaded"), "{name}");
        ping(&address, "all").assert_fails(69, cause);
        ping(&address, name).output();
    }
    ping(&broker.listener("http").unwrap().to_string(), "ca").assert_fails(69, "does not speak TLS");

    pki.issue("p521", Recipe { key: P521, ..USUAL });
    assert!(broker.reload(&config("p521")).contains("ECDSA P-256 or P-384"));
    let words = "s_server -accept 127.0.0.1:0 -naccept 1 -www -cert p521.pem -key p521.key".split(' ');
    let mut openssl = confined("openssl", pki.folder());
    let mut server = openssl.args(words).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map(Result::unwrap);
    let ended = ping(&lines.find_map(|line| Some(line.strip_prefix("ACCEPT ")?.to_owned())).unwrap(), "ca");
    _ = server.kill().and_then(|()| server.wait());
    ended.assert_fails(69, "such as P-521");
}

#[test]
fn a_revoked_certificate_is_refused_without_a_signal() {
    let pki = Pki::new();
    pki.issue("sub", Recipe { subject: "/CN=sub", issuer: Some("ca"), ..Recipe::AUTHORITY });
    for (name, issuer) in [("kept", "ca"), ("lost", "ca"), ("deep", "sub")] {
        pki.issue(name, Recipe { issuer: Some(issuer), ..USUAL });
    }
    fs::create_dir(pki.path("crl")).unwrap();
    let config = |check: &str| {
        pki.fill(&format!("{SERVER}{STOMP}tls.client_ca = '@/ca.pem'\ntls.crl = '@/crl'\ntls.crl_check = '{check}'"))
    };
    let stale = ["-crl_lastupdate", "20010101000000Z", "-crl_nextupdate", "20010102000000Z"];
    pki.revoke("ca", &[], "crl/ca.r0", &stale);
    let broker = Broker::with_config(&config("chain"));
    let show = |name: &str| show(&pki, &broker, name, if name == "deep" { "-cert_chain sub.pem" } else { "" });
    assert_says(show("kept"), "out of date from 2001-01-02");

    pki.revoke("ca", &[], "crl/ca.r1", &[]);
    eventually(Ok(()), || show("lost"));
    pki.revoke("ca", &["lost"], "crl/ca.r2", &[]);
    eventually(true, || show("lost").is_err());
    assert_says(show("lost"), "certificate revoked");
    assert_says(show("deep"), "there is no revocation list of 'CN=sub'");

    fs::write(pki.path("crl/ca.r2"), "").unwrap();
    eventually(true, || show("kept").is_ok() && broker.log().contains("ca.r2 as the TLS revocation list"));
    assert_says(show("lost"), "is revoked");

    pki.revoke("ca", &[], "crl/ca.r2", &[]);
    broker.reload(&config("best_effort"));
    assert_eq!([show("deep").is_ok(), show("lost").is_ok()], [true, false]);
    pki.revoke("sub", &[], "crl/sub", &[]);
    pki.revoke("ca", &["sub"], "crl/ca.r3", &[]);
    for (check, is_admitted) in [("peer", true), ("chain", false), ("best_effort", false)] {
        broker.reload(&config(check));
        assert_eq!(show("deep").is_ok(), is_admitted, "{check}");
    }
    fs::remove_dir_all(pki.path("crl")).and_then(|()| fs::create_dir(pki.path("crl"))).unwrap();
    assert!(broker.reload(&config("chain")).contains("it holds no revocation list"));
}
