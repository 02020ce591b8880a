//! The console's login, with answers that a real provider would not give.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::*;

const CONSOLE: &str = "http://localhost/mq/";
const CLIENT: &str = "[auth.oauth2.mq.console]\nclient_id = 'web'\nclient_secret = 'hunter2'\n\
    authorization_params.audience = 'mq'\ntoken_params.resource = 'mq'";

fn fields(form: &str) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(form.as_bytes()).into_owned().collect()
}

struct Browser<'a> {
    provider: &'a Provider,
    http: Http,
}

impl<'a> Browser<'a> {
    fn new(provider: &'a Provider, broker: &Broker) -> Self {
        Self { provider, http: broker.anonymous("HTTP").with("X-Requested-With", "leveret") }
    }

    /// The arguments are changes to a good login.
    fn log_in(&self, callback: Value, id_token: Value, access_token: Value) -> Reply {
        let begun = self.http.ok("POST openid-login", json!({"resource_server": "mq", "console": CONSOLE}));
        let asked = fields(begun["url"].as_str().unwrap().split_once("/authorize?").unwrap().1);
        assert_eq!(asked["redirect_uri"], format!("{CONSOLE}js/oidc-oauth/login-callback.html"));
        assert_eq!([&asked["code_challenge_method"], &asked["audience"]], ["S256", "mq"]);
        let id_token = self.provider.token(changed(json!({"aud": "web", "nonce": asked["nonce"]}), id_token));
        let tokens =
            json!({"access_token": self.provider.token(access_token), "id_token": id_token, "refresh_token": "r-1"});
        self.provider.serve("/token", tokens);

        let callback = changed(json!({"state": asked["state"], "code": "the-code"}), callback);
        let reply = self
            .http
            .send("POST openid-callback", &json!({"attempt": begun["attempt"], "callback": callback}).to_string());
        if reply.status == 200 {
            let sent = fields(&self.provider.requests("/token").pop().unwrap());
            assert_eq!(base64(Sha256::digest(&sent["code_verifier"])), asked["code_challenge"]);
            assert_eq!([&sent["code"], &sent["resource"]], ["the-code", "mq"]);
        }
        reply
    }

    fn session(&self, access_token: Value) -> Http {
        let reply = self.log_in(json!({}), json!({}), access_token);
        assert!(!format!("{reply:?}").contains("eyJ"), "{reply:?}");
        self.http.with("Cookie", reply.header("set-cookie").unwrap().split(';').next().unwrap())
    }
}

#[test]
fn an_answer_that_does_not_fit_the_attempt_begins_no_session() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config(CLIENT));
    let browser = Browser::new(&provider, &broker);
    let none = || json!({});
    for (callback, id_token, access_token, reason) in [
        (json!({"state": "other"}), none(), none(), "not for the login that this tab began"),
        (json!({"iss": "https://other"}), none(), none(), "not from the provider that was asked"),
        (json!({"code": null, "error": "access_denied"}), none(), none(), "the provider refused: access_denied"),
        (none(), json!({"nonce": "other"}), none(), "'nonce' is wrong"),
        (none(), json!({"aud": "other"}), none(), "'aud' is wrong"),
        (none(), json!({"iss": "https://other"}), none(), "'iss' is wrong"),
        (none(), json!({"exp": 1}), none(), "expired"),
        (none(), none(), json!({"aud": "other"}), "the broker refused the provider's token"),
        (none(), none(), json!({"scope": "mq.read:*/*"}), "lacks the tag 'management'"),
    ] {
        let reply = browser.log_in(callback, id_token, access_token);
        assert!(
            reply.status == 401 && reply.text.contains(reason) && reply.header("set-cookie").is_none(),
            "{reply:?}"
        );
    }
    assert_eq!(browser.http.status("POST openid-login", json!({"resource_server": "other", "console": CONSOLE})), 404);
    assert_eq!(browser.http.status("POST openid-login", json!({"resource_server": "mq", "console": "mq"})), 400);

    let session = browser.session(none());
    assert_eq!(session.get("whoami")["name"], "ann");
    let leave = session.ok("DELETE session", Value::Null)["url"].as_str().unwrap().to_owned();
    let asked = fields(leave.split_once("/leave?").unwrap().1);
    assert_eq!(json!(asked), json!({"client_id": "web", "post_logout_redirect_uri": CONSOLE}));
    let revoked = fields(&provider.requests("/revoke")[0]);
    assert_eq!([&revoked["token"], &revoked["client_secret"]], ["r-1", "hunter2"]);
    assert_eq!(session.status("GET whoami", Value::Null), 401);
    assert!(["eyJ", "hunter2", "the-code", "r-1 "].iter().all(|secret| !broker.log().contains(secret)));
}

#[test]
fn the_clients_secret_goes_where_the_provider_takes_it() {
    let provider = Provider::start();
    let basic = format!("Basic {}", BASE64_STANDARD.encode("web:a%3A%2B"));
    for (methods, in_body, in_headers) in [
        (json!(["client_secret_basic", "client_secret_post"]), Some("a:+"), vec![]),
        (json!(["client_secret_basic"]), None, vec![basic]),
    ] {
        let metadata = changed(provider.metadata(), json!({"token_endpoint_auth_methods_supported": methods}));
        provider.serve(DISCOVERY, metadata);
        let broker = Broker::with_config(&provider.config(&CLIENT.replace("hunter2", "a:+")));
        Browser::new(&provider, &broker).session(json!({}));
        let sent = fields(&provider.requests("/token").pop().unwrap());
        assert_eq!((sent.get("client_secret").map(String::as_str), provider.logins()), (in_body, in_headers));
    }
}

#[test]
fn a_session_outlasts_a_provider_that_is_down_but_not_one_that_refuses() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config(CLIENT));
    let session = Browser::new(&provider, &broker).session(json!({"exp": from_now(3)}));
    let status = || session.status("GET whoami", Value::Null);
    provider.reply("/token", Some((502, String::new())));
    eventually(503, status);

    let promoted = provider.token(json!({"exp": from_now(10), "scope": "mq.tag:monitoring"}));
    provider.serve("/token", json!({"access_token": promoted, "refresh_token": "r-2"}));
    eventually(200, status);
    assert_eq!(session.get("whoami")["tags"], json!(["monitoring"]));

    provider.reply("/token", Some((400, json!({"error": "invalid_grant"}).to_string())));
    eventually(401, status);
    assert_eq!(fields(&provider.requests("/token").pop().unwrap())["refresh_token"], "r-2");
}
