//! Where keys come from, and how they change.

use std::fs;

use super::*;

#[test]
fn each_algorithm_works_with_each_form_of_key() {
    let provider = Provider::start();
    let (pki, claims) = (&provider.pki, provider.claims(json!({})));
    let rsa = Signer::new(pki, "rsa", "RS256");
    let pairs = [rsa.clone(), provider.key.clone(), Signer::new(pki, "p384", "ES384"), Signer::new(pki, "ed", "EdDSA")];
    let shared = Signer { id: "shared", algorithm: "HS256", secret: b"a shared secret".into() };
    let openssl = |words: String| Ended::run(confined("openssl", pki.folder()).args(words.split(' '))).stdout;

    let mut files =
        vec![(&rsa, openssl("rsa -in rsa.key -RSAPublicKey_out".into())), (&shared, shared.jwk().to_string())];
    files.push((&shared, json!({"kty": "MAC", "alg": "HMACSHA256", "value": "a shared secret"}).to_string()));
    for key in &pairs {
        files.push((key, fs::read_to_string(pki.path(&format!("{}.pem", key.id))).unwrap()));
        files.push((key, openssl(format!("pkey -in {}.key -pubout", key.id))));
        files.push((key, json!({"keys": [shared.jwk(), key.with("file", key.algorithm).jwk()]}).to_string()));
    }
    fs::write(pki.path("file"), &files[0].1).unwrap();
    let more = format!("key_files.file = '@/file'\ndefault_key = 'file'\nkeys.shared = '{}'", shared.jwk());
    let broker = Broker::with_config(&provider.config(&more));
    for (key, text) in &files {
        // As Windows saves it.
        fs::write(pki.path("file"), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        assert!(whoami(&broker, &key.sign_under(json!({"kid": null}), &claims)).is_some(), "{text}");
    }
    let from_file = |key: &Signer| key.with("file", key.algorithm).sign(&claims);
    assert_explained(&broker, &from_file(&rsa), "algorithm is not that of its key");
    fs::remove_file(pki.path("file")).unwrap();
    assert_explained(&broker, &from_file(&pairs[3]), "cannot read");
    assert!(broker.try_ctl(&["doctor"]).stdout.contains(&pki.fill("@/file")));
    assert_eq!(provider.requests(DISCOVERY).len(), 0);

    let limited = changed(rsa.with("limited", "RS256").jwk(), json!({"alg": "RS256"}));
    let encrypting = changed(rsa.with("ed", "RS256").jwk(), json!({"use": "enc"}));
    let small = json!({"kid": "small", "kty": "RSA", "n": base64([255; 128]), "e": "AQAB"});
    let others = [limited, encrypting, small, json!({"kid": "odd", "kty": "AKP"}), json!(7)];
    provider.serve(KEYS, json!({"keys": Vec::from_iter(pairs.iter().map(Signer::jwk).chain(others))}));
    let by_rsa = ["RS384", "RS512", "PS256", "PS384", "PS512"].map(|algorithm| rsa.with("rsa", algorithm));
    let by_secret = ["HS256", "HS384", "HS512"].map(|algorithm| shared.with("shared", algorithm));
    for key in pairs.iter().chain(&by_rsa).chain(&by_secret) {
        assert!(whoami(&broker, &key.sign(&claims)).is_some(), "{}", key.algorithm);
    }
    assert_explained(&broker, &rsa.with("limited", "PS256").sign(&claims), "algorithm is not that of its key");
    assert_explained(&broker, &rsa.with("small", "RS256").sign(&claims), "and this has 1024");
    assert_explained(&broker, &rsa.with("odd", "RS256").sign(&claims), "only RSA, P-256");
}

#[test]
fn a_short_shared_secret_works_and_is_warned_of_once() {
    let provider = Provider::start();
    let short = Signer { id: "short", algorithm: "HS256", secret: b"hunter2".into() };
    fs::write(provider.pki.path("file"), short.jwk().to_string()).unwrap();
    let of_32_bytes = |algorithm| json!({"kty": "MAC", "alg": algorithm, "value": "x".repeat(32)});
    let (enough, wide) = (of_32_bytes("HS256"), of_32_bytes("HS512"));
    let keys = format!("key_files.short = '@/file'\nkeys.enough = '{enough}'\nkeys.wide = '{wide}'");
    let broker = Broker::with_config(&provider.config(&keys));
    assert!(whoami(&broker, &short.sign(&provider.claims(json!({})))).is_some());
    let log = broker.log();
    let warnings = ["", "32 bytes", "64 bytes"].map(|end| log.matches(&format!("secret has fewer than {end}")).count());
    assert!(warnings == [2, 1, 1] && !log.contains("hunter2"), "{log}");
}

#[test]
fn a_published_key_serves_only_if_it_is_public_and_for_signatures() {
    let provider = Provider::start();
    let shared = Signer { id: "shared", algorithm: "HS256", secret: b"a shared secret".into() };
    let key = |id| provider.key.with(id, "ES256");
    let rows = [
        (shared, json!({}), "publishes its secret"),
        (key("private"), json!({"d": "AQAB"}), "publishes its secret"),
        (key("deriving"), json!({"key_ops": ["deriveKey"]}), "not for signatures"),
    ];
    let good = changed(provider.key.jwk(), json!({"key_ops": ["verify"]}));
    let keys = rows.iter().map(|(key, fields, _)| changed(key.jwk(), fields.clone()));
    provider.serve(KEYS, json!({"keys": Vec::from_iter(keys.chain([good]))}));
    let broker = Broker::with_config(&provider.config(""));
    assert!(whoami(&broker, &provider.token(json!({}))).is_some());
    for (key, _, reason) in rows {
        let token = key.sign(&provider.claims(json!({})));
        assert_eq!(whoami(&broker, &token), None, "{}", key.id);
        assert_explained(&broker, &token, reason);
    }
}

#[test]
fn keys_that_share_an_id_each_work() {
    let provider = Provider::start();
    let twin = Signer::new(&provider.pki, "twin", "EdDSA").with("first", "EdDSA");
    let forger = Signer::new(&provider.pki, "forger", "ES256").with("first", "ES256");
    provider.publish(&[&provider.key, &twin]);
    let (broker, claims) = (Broker::with_config(&provider.config("")), provider.claims(json!({})));
    let verdicts = [&provider.key, &twin, &forger].map(|key| whoami(&broker, &key.sign(&claims)).is_some());
    assert_eq!(verdicts, [true, true, false]);
}

#[test]
fn a_new_key_works_at_once_and_unknown_ones_cause_few_downloads() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config("key_refresh = '1h'"));
    let (claims, second) = (provider.claims(json!({})), Signer::new(&provider.pki, "second", "ES256"));
    let (old, new) = (provider.key.sign(&claims), second.sign(&claims));
    assert_eq!(verdicts(&broker, &old), [true; 5]);
    assert_eq!(provider.requests(KEYS).len(), 1);

    provider.publish(&[&second]);
    assert!(whoami(&broker, &new).is_some());
    assert_explained(&broker, &old, "there is no key 'first'");

    let (start, before) = (std::time::Instant::now(), provider.requests(KEYS).len());
    for number in 0..20 {
        assert_explained(&broker, &second.sign_under(json!({"kid": format!("k{number}")}), &claims), "there is no key");
    }
    assert!((provider.requests(KEYS).len() - before) as u64 <= 4 + start.elapsed().as_secs() / 5);
    assert!(whoami(&broker, &new).is_some());
}

#[test]
fn a_withdrawn_key_stops_working_though_no_other_is_used() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config("key_refresh = '100ms'"));
    let token = provider.token(json!({}));
    assert!(whoami(&broker, &token).is_some());
    provider.publish(&[]);
    eventually(None, || whoami(&broker, &token));
}

#[test]
fn a_failing_provider_holds_up_only_the_tokens_that_need_it() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config("key_refresh = '1ms'"));
    let (claims, second) = (provider.claims(json!({})), Signer::new(&provider.pki, "second", "ES256"));
    let (known, new) = (provider.key.sign(&claims), second.sign(&claims));
    assert!(whoami(&broker, &known).is_some());

    provider.reply(KEYS, None);
    let mut waiting = Vec::from_iter((0..40).map(|_| broker.offer_password("any", &new)));
    eventually(true, || provider.requests(KEYS).len() > 1);
    assert!(whoami(&broker, &known).is_some());
    broker.client();
    waiting.iter_mut().for_each(|client| assert_refused(client.reply(), "connection 403"));
    assert!(broker.log().contains("did not answer within 4 s"));

    for (reply, reason) in [
        ((503, String::new()), "answered 503"),
        ((200, "<html>".into()), "not the JSON that was expected"),
        ((200, " ".repeat(2 << 20)), "at most 1 MiB"),
    ] {
        provider.reply(KEYS, Some(reply));
        let report = broker.try_ctl(&["doctor"]).stdout;
        assert!(report.contains(&format!("{}{KEYS}", provider.origin)) && report.contains(reason), "{report}");
        assert!(report.contains("oauth2 is down or slow, so logins that need its answer wait or fail"), "{report}");
    }
    assert!(whoami(&broker, &known).is_some());
    provider.publish(&[&second]);
    eventually(true, || whoami(&broker, &new).is_some());
}

#[test]
fn keys_come_only_from_a_server_that_is_trusted() {
    let (provider, stranger) = (Provider::start(), Pki::new());
    let config = provider.config("").replace(&provider.pki.fill("@/"), &stranger.fill("@/"));
    let token = provider.token(json!({}));
    assert_explained(&Broker::with_config(&config), &token, "certificate");
    assert_eq!(provider.requests(DISCOVERY).len(), 0);

    let trusting = Broker::with_config(&format!("{config}verify_certificate = false"));
    provider.serve(DISCOVERY, changed(provider.metadata(), json!({"jwks_uri": "ftp://localhost/keys"})));
    assert_explained(&trusting, &token, "jwks_uri: expected an https URL");
    provider.serve(DISCOVERY, provider.metadata());
    assert!(whoami(&trusting, &token).is_some());
}
