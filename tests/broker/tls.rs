//! AMQP over TLS, with certificates that each test makes.

use std::fs;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use tempfile::{TempDir, tempdir};
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};

use crate::support::*;

struct Authority(CertifiedIssuer<'static, KeyPair>);

struct Identity {
    certificate: rcgen::Certificate,
    key: KeyPair,
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn expired(name: &str) -> CertificateParams {
    let mut params = named(name);
    params.not_after = date_time_ymd(2001, 2, 3);
    params
}

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, params: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity { certificate: params.signed_by(&key, &self.0).unwrap(), key }
    }

    /// Gives a broker its files, and returns its config.
    fn equip(&self, folder: &TempDir) -> String {
        let Identity { certificate, key } = self.issue(named("localhost"));
        for (name, text) in
            [("server.pem", certificate.pem()), ("server.key", key.serialize_pem()), ("ca.pem", self.0.pem())]
        {
            // As Windows saves them.
            fs::write(folder.path().join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        }
        let folder = folder.path().display();
        format!(
            "amqp.tls_listen = '127.0.0.1:0'\ntls.certificate = '{folder}/server.pem'\ntls.key = '{folder}/server.key'\n"
        )
    }

    /// Connects as a client that trusts this authority alone. The error is TLS's or the broker's.
    fn connect(
        &self,
        broker: &Broker,
        version: &'static SupportedProtocolVersion,
        identity: Option<&Identity>,
        mechanism: &str,
    ) -> Result<Client, String> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[expect(deprecated, reason = "ring is what the broker is built with")]
        let config = ClientConfig::builder_with_protocol_versions(&[version]).with_root_certificates(roots);
        let config = match identity {
            Some(Identity { certificate, key }) => {
                config.with_client_auth_cert(vec![certificate.der().clone()], key.serialize_der().try_into()?).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let tls = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        let address = broker.listener("amqp/ssl").unwrap();
        let mut client = Client::connect_through(address, |socket| StreamOwned::new(tls, socket));
        client.write(b"AMQP\0\0\x09\x01");
        let (_, _, start) = client.frame()?;
        let offered = start.windows(8).any(|word| word == b"EXTERNAL");
        assert_eq!(offered, identity.is_some());
        client.log_in(mechanism, b"\0guest\0guest", Tune::default(), "/")?;
        client.open_channel(1);
        Ok(client)
    }
}

fn client_ca(folder: &TempDir) -> String {
    format!("tls.client_ca = '{}/ca.pem'\n", folder.path().display())
}

#[test]
fn messages_pass_intact_between_tls_and_plain_clients() {
    let (authority, folder) = (Authority::new("ca"), tempdir().unwrap());
    let broker = Broker::with_config(&authority.equip(&folder));
    let mut random = fastrand::Rng::with_seed(1);
    for version in [&TLS12, &TLS13] {
        let mut client = authority.connect(&broker, version, None, "PLAIN").unwrap();
        let bodies = [0, 1, 20_000, 3_000_000].map(|size| (0..size).map(|_| random.u8(..)).collect::<Vec<_>>());
        client.run([queue("q")]);
        client.run(bodies.iter().map(|body| put("q", body.clone())));
        broker.client().run([put("q", "plain")]);
        let received = client.fetch_all("q").into_iter().map(|delivery| delivery.body);
        assert!(received.eq(bodies.into_iter().chain([b"plain".into()])));
    }
}

#[test]
fn only_an_administrators_shovel_logs_in_with_a_certificate() {
    let (authority, folder) = (Authority::new("ca"), tempdir().unwrap());
    let broker = Broker::with_config(&(authority.equip(&folder) + &client_ca(&folder)));
    // The certificate names this user, and guest's password would not do.
    broker.script("add_user localhost p\nset_user_tags localhost policymaker\nset_permissions localhost .* .* .*");
    broker.script("clear_password guest");
    let (port, folder) = (broker.listener("amqp/ssl").unwrap().port(), folder.path().display());
    let files = format!("cacertfile={folder}/ca.pem&certfile={folder}/server.pem&keyfile={folder}/server.key");
    let uri = format!("amqps://127.0.0.1:{port}?server_name_indication=localhost&auth_mechanism=external&{files}");
    let shovel = json!({"value": {"src-uri": "amqp://", "src-queue": "from", "dest-uri": uri, "dest-queue": "to"}});
    let status = || broker.api("GET shovels", Value::Null).1[0].clone();
    broker.http().login("localhost", "p").ok("PUT parameters/shovel/%2F/s", shovel.clone());
    eventually(true, || status()["reason"].to_string().contains("only an administrator's shovel may use a certfile"));
    broker.api("PUT parameters/shovel/%2F/s", shovel);
    eventually(json!("running"), || status()["state"].clone());
}

#[test]
fn a_certificate_admits_only_the_user_that_a_trusted_authority_names() {
    let (authority, folder) = (Authority::new("ca"), tempdir().unwrap());
    let (guest, nobody) = (authority.issue(named("guest")), authority.issue(named("nobody")));
    let (foreign, old) = (Authority::new("other").issue(named("guest")), authority.issue(expired("guest")));
    let mut two_names = named("guest");
    two_names.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 3]), "nobody");
    let two_names = authority.issue(two_names);

    let config = authority.equip(&folder) + &client_ca(&folder);
    let (required, optional) =
        (Broker::with_config(&config), Broker::with_config(&format!("{config}tls.client_certificate = 'optional'")));
    for (broker, identity, mechanism, refusal) in [
        (&required, Some(&guest), "EXTERNAL", None),
        (&required, Some(&nobody), "PLAIN", None),
        (&required, Some(&nobody), "EXTERNAL", Some("login of user 'nobody' failed")),
        (&required, Some(&two_names), "EXTERNAL", Some("a client certificate with one common name")),
        (&required, Some(&foreign), "EXTERNAL", Some("UnknownIssuer")),
        (&required, Some(&old), "EXTERNAL", Some("expired")),
        (&required, None, "PLAIN", Some("peer sent no certificates")),
        (&optional, Some(&guest), "EXTERNAL", None),
        (&optional, Some(&foreign), "PLAIN", Some("UnknownIssuer")),
        (&optional, None, "PLAIN", None),
        (&optional, None, "EXTERNAL", Some("EXTERNAL needs a client certificate")),
    ] {
        for version in [&TLS12, &TLS13] {
            let before = broker.log().len();
            let outcome = authority.connect(broker, version, identity, mechanism).map(drop);
            assert_eq!(outcome.is_ok(), refusal.is_none(), "{mechanism} {refusal:?}: {outcome:?}");
            refusal.into_iter().for_each(|refusal| eventually(true, || broker.log()[before..].contains(refusal)));
        }
    }

    let _client = authority.connect(&required, &TLS13, Some(&guest), "EXTERNAL").unwrap();
    let listed = || required.script("list_connections -s ssl ssl_protocol peer_cert_subject peer_cert_issuer");
    eventually("true\ttlsv1.3\tCN=guest\tCN=ca\n".into(), listed);

    let mut plain = Client::connect(optional.address);
    assert!(!plain.greet().mechanisms.to_string().contains("EXTERNAL"));
    assert!(plain.log_in("EXTERNAL", b"guest", Tune::default(), "/").is_err());
}

#[test]
fn new_certificates_serve_new_clients_and_bad_ones_change_nothing() {
    let (old, new, folder) = (Authority::new("old"), Authority::new("new"), tempdir().unwrap());
    let config = old.equip(&folder) + &client_ca(&folder);
    let broker = Broker::with_config(&config);
    let connect = |trusted: &Authority, signer: &Authority| {
        trusted.connect(&broker, &TLS13, Some(&signer.issue(named("guest"))), "EXTERNAL")
    };
    let mut early = connect(&old, &old).unwrap();

    fs::write(folder.path().join("server.key"), KeyPair::generate().unwrap().serialize_pem()).unwrap();
    assert!(broker.reload(&config).contains("does not belong to the first certificate"));
    connect(&old, &old).unwrap();

    new.equip(&folder);
    assert!(broker.reload(&config).contains("reloaded"));
    connect(&new, &new).unwrap();
    assert!(connect(&old, &new).is_err() && connect(&new, &old).is_err());
    early.run([queue("q")]);
}

#[test]
fn a_client_that_stalls_or_speaks_no_tls_is_dropped() {
    let (authority, folder) = (Authority::new("ca"), tempdir().unwrap());
    let broker = Broker::with_config(&(authority.equip(&folder) + "amqp.handshake_timeout = '1s'"));
    for (sent, reason) in [(&b"\x16\x03\x01"[..], "the handshake took too long"), (b"AMQP\0\0\x09\x01", "TLS failed")] {
        let mut client = Client::connect(broker.listener("amqp/ssl").unwrap());
        client.write(sent);
        assert_eq!(client.read(100), Err("EOF".into()));
        eventually(true, || broker.log().contains(reason));
    }
}

#[test]
fn a_wrong_file_gets_one_line_that_names_the_cause() {
    let (authority, folder) = (Authority::new("ca"), tempdir().unwrap());
    let Identity { certificate, key } = authority.issue(expired("localhost"));
    let (certificate, key) = (certificate.pem(), key.serialize_pem());
    let pem = |label| Some(format!("-----BEGIN {label}-----\nMAA=\n-----END {label}-----\n"));
    for (file, text, cause) in [
        ("server.pem", None, "server.pem as the TLS certificate: No such file"),
        ("server.pem", Some(key.clone()), "it holds no certificate"),
        ("server.pem", Some(certificate[..100].into()), "it is cut short"),
        ("server.pem", pem("CERTIFICATE"), "a damaged certificate"),
        ("server.key", Some(certificate.clone()), "server.key as the TLS key: it holds no private key"),
        ("server.key", Some(key.clone()), "it does not belong to the first certificate"),
        ("server.key", Some(key.replace('\n', " ") + "x"), "a BEGIN line is malformed"),
        ("server.key", pem("ENCRYPTED PRIVATE KEY"), "it has a passphrase"),
        ("server.key", pem("PRIVATE KEY"), "it is not RSA"),
        ("ca.pem", Some(String::new()), "ca.pem as the TLS client authority: it holds no certificate"),
    ] {
        fs::write(folder.path().join("leveret.toml"), authority.equip(&folder) + &client_ca(&folder)).unwrap();
        let path = folder.path().join(file);
        text.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
        for flag in ["--check-config", "--amqp-listen=off"] {
            let ended = Ended::run(leveret(folder.path()).args(["--config", "leveret.toml", flag]));
            ended.assert_fails(1, cause);
            assert!(ended.stderr.lines().count() == 1 && !ended.stderr.contains(&key[30..60]), "{ended:?}");
        }
    }
}

#[test]
fn doctor_warns_a_month_before_a_certificate_expires() {
    let (authority, folder) = (Authority::new("ca"), tempdir().unwrap());
    let config = authority.equip(&folder);
    for (days, code) in [(40, 0), (20, 1)] {
        let mut params = named("localhost");
        params.not_after = (std::time::SystemTime::now() + std::time::Duration::from_secs(days * 86_400)).into();
        let Identity { certificate, key } = authority.issue(params);
        fs::write(folder.path().join("server.pem"), certificate.pem()).unwrap();
        fs::write(folder.path().join("server.key"), key.serialize_pem()).unwrap();
        let ended = Broker::with_config(&config).try_ctl(&["doctor"]);
        assert_eq!(
            (ended.code, ended.stdout.contains("certificate expires at 2")),
            (Some(code), code == 1),
            "{ended:?}"
        );
    }
}

#[test]
fn an_expired_certificate_fails_the_check_and_not_the_start() {
    let (authority, folder) = (Authority::new("ca"), tempdir().unwrap());
    let config = authority.equip(&folder);
    let Identity { certificate, key } = authority.issue(expired("localhost"));
    fs::write(folder.path().join("server.pem"), certificate.pem()).unwrap();
    fs::write(folder.path().join("server.key"), key.serialize_pem()).unwrap();
    fs::write(folder.path().join("leveret.toml"), &config).unwrap();
    Ended::run(leveret(folder.path()).args(["--config", "leveret.toml", "--check-config"]))
        .assert_fails(1, "it expired at 2001-02-03");

    let broker = Broker::with_config(&config);
    broker.client().run([confirm_select()]);
    assert!(broker.log().contains("it expired at 2001-02-03"));
    assert_eq!(broker.http().send("GET health/checks/certificate-expiration/1/days", "").status, 503);
}

#[test]
fn leveretctl_reaches_the_api_over_tls() {
    let (authority, folder) = (Authority::new("ours"), tempdir().unwrap());
    let config = authority.equip(&folder) + &client_ca(&folder) + "http.tls_listen = '127.0.0.1:0'";
    let broker = Broker::with_config(&config);
    let Identity { certificate, key } = authority.issue(named("operator"));
    fs::write(folder.path().join("own.pem"), certificate.pem() + &key.serialize_pem()).unwrap();
    fs::write(folder.path().join("other.pem"), Authority::new("theirs").0.pem()).unwrap();
    let url = format!("https://guest:guest@localhost:{}", broker.anonymous("HTTPS").address.port());
    let ping = |flags: &str| Ended::run(leveretctl(folder.path()).args(["ping", "--url", &url]).args(flags.split(' ')));
    ping("--ca-file ca.pem --cert-file own.pem").output();
    ping("--ca-file other.pem --cert-file own.pem").assert_fails(69, "UnknownIssuer");
    ping("--ca-file ca.pem").assert_fails(69, "no node answers");

    let expires_within =
        |years| broker.http().send(&format!("GET health/checks/certificate-expiration/{years}/years"), "");
    assert_eq!([1, 5000].map(|years| expires_within(years).status), [200, 503]);
}

#[test]
fn bench_measures_over_tls_and_verifies_the_broker() {
    let (authority, folder) = (Authority::new("ours"), tempdir().unwrap());
    let broker = Broker::with_config(&authority.equip(&folder));
    fs::write(folder.path().join("other.pem"), Authority::new("theirs").0.pem()).unwrap();
    let uri = format!("amqps://localhost:{}", broker.listener("amqp/ssl").unwrap().port());
    let words = ["bench", &uri, "--duration", "100ms", "--formatter", "json", "--ca-file"];
    let trusting = |file| Ended::run(leveretctl(folder.path()).args(words).arg(file));
    assert!(trusting("ca.pem").json()["received"]["messages"].as_u64() > Some(0));
    trusting("other.pem").assert_fails(69, "UnknownIssuer");
}

#[test]
fn a_chain_is_completed_and_a_key_may_have_a_passphrase() {
    let (root, folder) = (Authority::new("root"), tempdir().unwrap());
    let mut params = named("intermediate");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let intermediate = Authority(CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &root.0).unwrap());
    let path = folder.path().display();
    let config =
        intermediate.equip(&folder).replace("server.key", "locked.key") + &format!("tls.ca = '{path}/ca.pem'\n");
    fs::write(folder.path().join("ca.pem"), root.0.pem() + &intermediate.0.pem()).unwrap();
    for form in ["pkey -aes256", "pkey -des3", "ec -aes128", "ec -des3"] {
        let words = format!("{form} -in server.key -out locked.key -passout pass:secret");
        assert_eq!(Ended::run(confined("openssl", folder.path()).args(words.split(' '))).code, Some(0));
        let broker = Broker::with_config(&format!("{config}tls.key_password = 'secret'\ntls.min_version = '1.3'"));
        root.connect(&broker, &TLS13, None, "PLAIN").unwrap();
        assert!(root.connect(&broker, &TLS12, None, "PLAIN").is_err());
        assert!(
            broker.reload(&format!("{config}tls.key_password = 'other'")).contains("the passphrase is wrong"),
            "{form}"
        );
    }
}

#[test]
fn https_can_have_a_certificate_of_its_own_and_ask_for_none() {
    let (authority, web, folders) = (Authority::new("ca"), Authority::new("web"), [(); 2].map(|()| tempdir().unwrap()));
    let https = web.equip(&folders[1]).replace("amqp.", "http.").replace("tls.", "https.");
    let logins = "amqp.certificate_login = 'distinguished_name'\namqp.mechanisms = ['EXTERNAL']";
    let broker =
        Broker::with_config(&[authority.equip(&folders[0]), client_ca(&folders[0]), https, logins.into()].concat());
    broker.script("add_user CN=a b");
    broker.script("set_permissions CN=a .* .* .*");
    let identity = authority.issue(named("a"));
    authority.connect(&broker, &TLS13, Some(&identity), "EXTERNAL").unwrap();
    assert!(authority.connect(&broker, &TLS13, Some(&identity), "PLAIN").is_err());

    let mut roots = RootCertStore::empty();
    roots.add(web.0.der().clone()).unwrap();
    #[expect(deprecated, reason = "ring is what the broker is built with")]
    let config = ClientConfig::builder_with_protocol_versions(&[&TLS13]).with_root_certificates(roots);
    let tls = ClientConnection::new(Arc::new(config.with_no_client_auth()), "localhost".try_into().unwrap()).unwrap();
    let mut browser =
        Client::connect_through(broker.listener("https").unwrap(), |socket| StreamOwned::new(tls, socket));
    browser.write(b"GET / HTTP/1.0\r\n\r\n");
    assert_eq!(browser.read(12).unwrap(), b"HTTP/1.0 200");
}
