use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use crate::support::*;

fn with_user(tags: &str) -> Broker {
    let broker = Broker::start();
    broker.http().ok("PUT users/ann", json!({"password": "pä:ss", "tags": tags}));
    broker
}

/// What the console sends once it has logged in.
fn console(broker: &Broker) -> Http {
    let browser = broker.anonymous("HTTP").with("X-Requested-With", "leveret");
    let reply = browser.login("ann", "pä:ss").send("POST session", "");
    let (cookie, attributes) = reply.header("set-cookie").unwrap().split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Strict"), "{reply:?}");
    browser.with("Cookie", &format!("theme=dünkel; {cookie}"))
}

#[test]
fn a_request_needs_a_password_and_a_tag() {
    let broker = with_user("monitoring");
    let nobody = broker.anonymous("HTTP");
    let ann = nobody.login("ann", "pä:ss");
    assert_eq!(ann.get("whoami"), json!({"name": "ann", "tags": ["monitoring"], "is_internal_user": true}));
    for (case, client, challenged) in [
        ("no login", nobody.clone(), true),
        ("wrong password", nobody.login("ann", "hunter2"), true),
        ("unknown user", nobody.login("bob", "hunter2"), true),
        ("not base64", nobody.with("Authorization", "Basic !"), true),
        ("the console", nobody.with("X-Requested-With", "leveret"), false),
    ] {
        let reply = client.send("GET whoami", "");
        assert_eq!((reply.status, reply.header("www-authenticate").is_some()), (401, challenged), "{case}");
        assert_eq!(reply.json()["error"], "not_authorized", "{case}");
    }
    assert!(broker.log().contains("refused an HTTP login") && !broker.log().contains("hunter2"));
    broker.ctl(&["set_user_tags", "ann", "impersonator"]);
    assert_eq!(ann.send("GET whoami", "").status, 401);
}

#[test]
fn a_request_through_a_proxy_is_not_local() {
    let broker = with_user("management");
    let (ann, guest) = (console(&broker), broker.http());
    let session = guest.send("POST session", "");
    let cookie = session.header("set-cookie").unwrap().split_once(';').unwrap().0;
    let guests_console = ann.with("Cookie", cookie);
    assert_eq!(guests_console.get("whoami")["name"], "guest");
    for (name, value) in [("Forwarded", "for=192.0.2.1"), ("X-Forwarded-For", "127.0.0.1"), ("X-Real-IP", "")] {
        let status = |client: &Http, request| client.with(name, value).send(request, "").status;
        let refused =
            [status(&guest, "GET whoami"), status(&guest, "POST session"), status(&guests_console, "GET whoami")];
        assert_eq!((refused, status(&ann, "GET whoami")), ([401; 3], 200), "{name}");

        let mut socket = UnixStream::connect(broker.data().join("admin.sock")).unwrap();
        socket.write_all(format!("GET /api/users HTTP/1.0\r\n{name}: {value}\r\n\r\n").as_bytes()).unwrap();
        assert_eq!(Reply::read(socket).status, 401, "{name}");
    }
    broker.reload("loopback_users = []");
    assert_eq!(guest.with("X-Forwarded-For", "192.0.2.1").send("GET whoami", "").status, 200);
}

#[test]
fn a_cookie_counts_only_for_the_console_and_until_its_session_ends() {
    let broker = with_user("management");
    let (first, second) = (console(&broker), console(&broker));
    assert_eq!(first.get("whoami")["name"], "ann");
    assert_eq!(first.with("X-Requested-With", "other").send("GET whoami", "").status, 401);
    assert_eq!(first.send("POST session", "").status, 401);
    broker.ctl(&["set_permissions", "ann", "", "", ".*"]);
    let mut trace = BufReader::new(first.open(&first.request("GET trace/%2F", ""))).lines().map(Result::unwrap);
    assert!(trace.any(|line| line.contains("watching")));
    assert_eq!(first.send("DELETE session", "").status, 204);
    broker.client().run([put("nowhere", "secret")]);
    assert_eq!(trace.find(|line| !line.contains("watching")), None);
    assert_eq!([&first, &second].map(|browser| browser.send("GET whoami", "").status), [401, 200]);
    broker.ctl(&["change_password", "ann", "new"]);
    assert_eq!(second.send("GET whoami", "").status, 401);
}

#[test]
fn another_site_cannot_act_through_a_browser() {
    let broker = Broker::start();
    let guest = broker.http();
    let own = format!("http://{}", guest.address);
    for (index, (header, value, status)) in [
        ("Origin", own.as_str(), 201),
        ("Origin", "http://other.example", 401),
        ("Origin", "null", 401),
        ("Sec-Fetch-Site", "same-origin", 201),
        ("Sec-Fetch-Site", "same-site", 401),
        ("Sec-Fetch-Site", "cross-site", 401),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(guest.with(header, value).status(&format!("PUT vhosts/{index}"), json!({})), status, "{value}");
    }
    assert_eq!(guest.send("OPTIONS vhosts/v", "").header("access-control-allow-origin"), None);

    // A site whose name has been pointed at loopback knows guest's password.
    let browser = guest.with("User-Agent", "Mozilla/5.0");
    let by = |client: &Http, host| client.with("Host", host).send("GET whoami", "").status;
    assert_eq!(["localhost:1", "[::1]:1", "other.example"].map(|host| by(&browser, host)), [200, 200, 401]);
    assert_eq!(by(&guest, "other.example"), 200);
    assert_eq!(by(&guest.with("User-Agent", "curl").with("Accept-Language", ""), "other.example"), 401);
}

#[test]
fn a_request_cannot_wait_with_its_body_for_a_vhost_to_appear() {
    let broker = with_user("policymaker");
    let ann = broker.anonymous("HTTP").login("ann", "pä:ss");
    let request = ann.request("PUT policies/future/p", "{}");
    assert_eq!(Reply::read(ann.open(request.trim_end_matches('}'))).status, 404);
}

#[test]
fn every_reply_has_the_security_policy() {
    let broker = Broker::start();
    for request in ["GET /", "GET whoami", "GET /nothing"] {
        let reply = broker.anonymous("HTTP").send(request, "");
        assert!(reply.header("content-security-policy").unwrap().starts_with("default-src 'none'"), "{request}");
        assert_eq!(reply.header("x-content-type-options"), Some("nosniff"), "{request}");
    }
}

#[test]
fn a_session_says_why_it_has_ended_and_no_import_revives_it() {
    let broker = with_user("management");
    let (http, definitions) = (broker.http(), broker.http().get("definitions"));
    for (change, why) in
        [("delete_user ann", "its user was deleted"), ("change_password ann new", "password was changed")]
    {
        let browser = console(&broker);
        broker.script("set_user_tags ann monitoring");
        assert_eq!(browser.get("whoami")["tags"], json!(["monitoring"]));
        broker.script(change);
        http.ok("POST definitions", definitions.clone());
        let reply = browser.send("GET whoami", "");
        assert!(reply.status == 401 && reply.text.contains(why), "{reply:?}");
    }
}
