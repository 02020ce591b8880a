//! Logins with tokens. `tests/console` has those from a real provider.

mod amqp10;
mod console;
mod expiry;
mod keys;
mod provider;
mod scopes;
mod settings;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::amqp10::raw::Raw;
use crate::mqtt::client::v5;
use crate::support::*;
use provider::*;

fn bearer(broker: &Broker, token: &str) -> Http {
    broker.anonymous("HTTP").with("Authorization", &format!("Bearer {token}"))
}

/// The user's name, or `None` if the HTTP API refuses the token.
fn whoami(broker: &Broker, token: &str) -> Option<String> {
    let reply = bearer(broker, token).send("GET whoami", "");
    assert!([200, 401].contains(&reply.status), "{reply:?}");
    reply.json()["name"].as_str().map(Into::into)
}

/// What the operator is told of a token.
fn explanation(broker: &Broker, token: &str) -> String {
    let ended = broker.try_ctl(&["explain_access", "--token", token]);
    ended.stdout + &ended.stderr
}

#[track_caller]
fn assert_explained(broker: &Broker, token: &str, reason: &str) {
    let said = explanation(broker, token);
    assert!(said.contains(reason), "expected {reason:?} in: {said}");
}

struct Stomp(BufReader<TcpStream>);

impl Stomp {
    fn log_in(broker: &Broker, token: &str) -> Option<Self> {
        let socket = TcpStream::connect(broker.listener("stomp").unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut client = Self(BufReader::new(socket));
        client
            .call(&format!("CONNECT\naccept-version:1.2\nlogin:any\npasscode:{token}"))
            .starts_with("CONNECTED")
            .then_some(client)
    }

    fn call(&mut self, head: &str) -> String {
        write!(self.0.get_mut(), "{head}\n\n\0").unwrap();
        self.frame()
    }

    fn frame(&mut self) -> String {
        let mut frame = Vec::new();
        self.0.read_until(0, &mut frame).unwrap();
        String::from_utf8(frame).unwrap().trim_start().into()
    }
}

fn amqp10_takes(broker: &Broker, token: &str) -> bool {
    let mut raw = Raw::over(Client::connect(broker.address));
    raw.greet();
    raw.log_in("PLAIN", Some(format!("\0\0{token}").as_bytes())) == "sasl 0"
}

/// Whether AMQP 0-9-1 and 1.0, MQTT, STOMP and HTTP each take the token.
fn verdicts(broker: &Broker, token: &str) -> [bool; 5] {
    std::thread::scope(|threads| {
        [
            threads.spawn(|| broker.login("any", token, "/").is_ok()),
            threads.spawn(|| amqp10_takes(broker, token)),
            threads.spawn(|| v5("c").login("any", token).try_to(broker).is_ok()),
            threads.spawn(|| Stomp::log_in(broker, token).is_some()),
            threads.spawn(|| whoami(broker, token).is_some()),
        ]
        .map(|thread| thread.join().unwrap())
    })
}

#[test]
fn every_protocol_takes_a_good_token_and_no_other() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config("[log]\nlevel = 'trace'"));
    let (good, claims, key) = (provider.token(json!({})), provider.claims(json!({})), &provider.key);
    let forger = Signer::new(&provider.pki, "forger", "ES256").with("first", "ES256");
    let public = Signer { id: "first", algorithm: "HS256", secret: key.jwk().to_string().into() };
    let as_other = base64(provider.claims(json!({"sub": "bob"})).to_string());
    let bad = [
        (forger.sign(&claims), "signature is wrong"),
        (forger.sign_under(json!({"jwk": forger.jwk()}), &claims), "signature is wrong"),
        (good.replace(good.split('.').nth(1).unwrap(), &as_other), "signature is wrong"),
        (key.with("first", "none").sign(&claims), "is not signed"),
        (public.sign(&claims), "algorithm is not that of its key"),
        (provider.token(json!({"exp": from_now(-1)})), "expired at"),
        (provider.token(json!({"nbf": from_now(600)})), "not valid before"),
        (provider.token(json!({"iss": format!("{}2", provider.issuer)})), "issuer"),
        (provider.token(json!({"aud": "mq2"})), "audience 'mq2' names no resource server"),
    ];
    assert_eq!(verdicts(&broker, &good), [true; 5]);
    for (token, reason) in &bad {
        assert_eq!(verdicts(&broker, token), [false; 5], "{reason}");
        assert_explained(&broker, token, reason);
    }

    let _client = broker.login("anything", &good, "/").unwrap();
    eventually(vec![json!("ann")], || {
        Vec::from_iter(broker.http().get("connections").as_array().unwrap().iter().map(|one| one["user"].clone()))
    });
    assert!(broker.login("", &bad[0].0, "/").is_err());
    assert!(broker.login(&good, "", "/").is_err() && v5("c").login(&good, "").try_to(&broker).is_err());
    assert_eq!(broker.anonymous("HTTP").login(&good, "").send("GET whoami", "").status, 401);
    let mut stomp = Stomp(BufReader::new(TcpStream::connect(broker.listener("stomp").unwrap()).unwrap()));
    assert!(stomp.call(&format!("CONNECT\nlogin:{good}")).starts_with("ERROR"));
    assert_eq!(broker.log().matches("a token goes in the password").count(), 4);
    let log = broker.log();
    for part in bad.iter().map(|(token, _)| token).chain([&good]).flat_map(|token| token.split('.')) {
        assert!(part.is_empty() || !log.contains(part), "{log}");
    }
}

#[test]
fn odd_claims_and_headers_are_taken_or_refused_with_a_reason() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config(""));
    let under = |header| provider.key.sign_under(header, &provider.claims(json!({})));
    for changes in [
        json!({"aud": ["account", 1, "mq"]}),
        json!({"aud": "account mq"}),
        json!({"iss": format!("{}/", provider.issuer)}),
        json!({"exp": null}),
        json!({"groups": vec!["a group"; 3000]}),
        json!({"exp": from_now(600) as f64 + 0.5, "nbf": from_now(2)}),
        json!({"exp": 1e300, "nbf": -1e300}),
    ] {
        assert_eq!(verdicts(&broker, &provider.token(changes.clone())), [true; 5], "{changes}");
    }
    for (token, reason) in [
        (provider.token(json!({"aud": null})), "names no resource server"),
        (provider.token(json!({"aud": 1})), "'aud' is neither"),
        (provider.token(json!({"iss": null})), "names no issuer"),
        (provider.token(json!({"iss": [provider.issuer]})), "names no issuer"),
        (provider.token(json!({"exp": "never"})), "'exp' is not a number"),
        (provider.token(json!({"exp": -1})), "expired at 1970"),
        (provider.token(json!({"nbf": 1e300})), "not valid before 9999"),
        (provider.token(json!({"scope": {"a": 1}})), "'scope' is neither"),
        (provider.token(json!({"sub": "a".repeat(256)})), "longer than 255"),
        (
            provider.token(json!({"scope": Vec::from_iter((0..2049).map(|n| format!("mq.{n}")))})),
            "more than 2048 scopes",
        ),
        (provider.token(json!({"padding": "a".repeat(50_000)})), "larger than 64 KiB"),
        (under(json!({"alg": "None"})), "algorithm is not supported"),
        (under(json!({"alg": null})), "algorithm is not supported"),
        (under(json!({"crit": ["b64"]})), "an extension"),
        (under(json!({"kid": 1})), "'kid' is not a string"),
        (under(json!({"kid": null})), "names no key"),
        (under(json!({"kid": "../ca.pem"})), "there is no key '../ca.pem'"),
        (provider.key.sign(&json!([])), "no JWT"),
        (format!("{}.a.b", provider.token(json!({}))), "no JWT"),
    ] {
        assert_explained(&broker, &token, reason);
    }
}

#[test]
fn a_request_with_a_large_token_is_relayed() {
    let provider = Provider::start();
    let cluster = Cluster::empty().grown(2, &provider.config(""));
    let token = provider.token(json!({"groups": "x".repeat(45_000)}));
    let _client = cluster[1].login("any", &token, "/").unwrap();
    eventually(json!("ann"), || bearer(&cluster[0], &token).get("connections")[0]["user"].clone());
}
