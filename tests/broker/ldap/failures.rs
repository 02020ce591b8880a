//! Servers that are down, hang, change their mind or talk nonsense.

use std::io::Read;
use std::net::TcpListener;
use std::thread;

use super::slapd::free_port;
use super::*;

fn doctor(broker: &Broker) -> String {
    broker.try_ctl(&["doctor"]).stdout
}

/// Answers each connection's first request with these bytes.
fn impostor(reply: &'static [u8]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("ldap://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            _ = socket.read(&mut [0; 1024]).and_then(|_| socket.write_all(reply));
        }
    });
    url
}

#[test]
fn a_server_that_fails_is_passed_over_and_named() {
    let slapd = Slapd::start();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let failing = [
        (format!("ldap://127.0.0.1:{}", free_port()), "Connection refused"),
        (format!("ldap://{}", silent.local_addr().unwrap()), "it did not answer"),
        (impostor(b"HTTP/1.1 400 Bad Request\r\n\r\n"), "its reply is not LDAP"),
        (impostor(b"\x30\x00"), "its reply is not LDAP"),
        (impostor(b"\x30\x84\xff\xff\xff\xff"), "its reply is too large"),
        // Busy, with a message in Latin-1.
        (impostor(b"\x30\x0d\x02\x01\x01\x65\x08\x0a\x01\x33\x04\x00\x04\x01\xe9"), "the server is unavailable"),
    ];
    let (good, mut urls) = (slapd.url(), Vec::from_iter(failing.iter().map(|(url, _)| url.as_str())));
    urls.push(&good);
    let broker = Broker::with_config(&config(&urls, &format!("{BY_PATTERN}{ANYONE}timeout = '2s'")));
    assert_verdicts(&broker, "yes ann hunter2-ann / queue q\nno ann wrong /");
    let findings = doctor(&broker);
    assert!(findings.contains("ldap answers, but not from every server"), "{findings}");
    for (url, cause) in &failing {
        assert!(findings.contains(&format!("{url}: {cause}")), "{url} {cause}: {findings}");
    }
}

#[test]
fn a_directory_that_hangs_or_is_down_admits_nobody_and_stops_no_known_traffic() {
    let mut slapd = Slapd::start();
    let negated = r#"resource_query = "{'not', {in_group, \"cn=${name},ou=groups,dc=test\"}}""#;
    let settings = format!("{BY_PATTERN}timeout = '2s'\nvhost_query = '{{constant, true}}'\n{negated}");
    let broker =
        Broker::with_config(&config(&[&slapd.url()], &settings).replace("'ldap', 'internal'", "'internal', 'ldap'"));
    let [mut known, mut waiting] = [(); 2].map(|()| broker.login("ann", "hunter2-ann", "/").unwrap());
    known.run([queue("team")]);

    slapd.freeze();
    let mut late = broker.offer_password("bob", "hunter2-bob");
    known.run([queue("team")]);
    broker.client().run([queue("local")]);
    assert_refused(waiting.attempt([queue("squad")]), "channel 403");
    assert_refused(late.reply(), "connection 403");
    assert!(doctor(&broker).contains(&slapd.url()));

    slapd.thaw();
    assert_verdicts(&broker, "yes ann hunter2-ann / queue squad");
    slapd.kill();
    assert_verdicts(&broker, "no ann hunter2-ann /");
    slapd.restart_with(include_str!("directory.ldif"));
    assert_verdicts(&broker, "yes ann hunter2-ann / queue squad");
    assert!(!doctor(&broker).contains("ldap"));
}

#[test]
fn an_open_connection_follows_the_directory() {
    let mut slapd = Slapd::start();
    let rules = "rules = [{group = 'cn=pay-users,ou=groups,dc=test', vhosts = '/', configure = '.*'}]";
    let broker = start(&slapd, &format!("{BY_PATTERN}{rules}\n[auth.cache]\nttl = '100ms'"));
    let clients = ["ann", "eve"].map(|user| broker.login(user, &format!("hunter2-{user}"), "/").unwrap());
    let clients = clients.map(|mut client| (client.run([queue("q")]), client).1);
    let entries = include_str!("directory.ldif").replace("hunter2-eve", "new");
    slapd.restart_with(&entries.replace("pay-users\nmember: uid=ann", "pay-users\nmember: uid=other"));
    for mut client in clients {
        eventually(true, || client.attempt([queue("q")]).is_err());
    }
}

#[test]
fn connections_are_few_and_close_when_idle() {
    let slapd = Slapd::start();
    let count = |word: &str| slapd.log().matches(word).count();
    eventually(1, || count(" closed"));
    let broker = start(&slapd, &format!("{BY_PATTERN}{ANYONE}max_connections = 2\nidle_timeout = '2s'"));
    slapd.freeze();
    let clients = [(); 8].map(|()| broker.offer_password("ann", "hunter2-ann"));
    slapd.thaw();
    clients.into_iter().for_each(|mut client| _ = client.reply().unwrap());
    assert!((1..=2).contains(&(count(" ACCEPT from") - 1)), "{}", slapd.log());
    eventually(true, || count(" closed") == count(" ACCEPT from"));
}

#[test]
fn a_wrong_service_account_admits_nobody_and_is_named() {
    let slapd = Slapd::start();
    let broker = start(&slapd, &format!("{BY_LOOKUP}{}{ANYONE}", SERVICE.replace("2-service", "2-old")));
    assert_verdicts(&broker, "no ann@test hunter2-ann /");
    let findings = doctor(&broker);
    assert!(findings.contains("the bind as 'uid=service,ou=people,dc=test' fails") && !findings.contains("hunter2"));
}

#[test]
fn a_wrong_setting_stops_the_start_and_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (toml, conf) = ("leveret.toml", "rabbitmq.conf");
    for (file, setting, cause) in [
        (
            toml,
            "lookup_bind = 'cn=s'\nlookup_base = 'dc=x'\nlookup_attribute = 'a'",
            "so auth.ldap.lookup_password must",
        ),
        (toml, "ca = 'ca.pem'", "so auth.ldap.starttls must be set"),
        (toml, "user_dn_pattern = 'cn=one'", "it must have ${username}"),
        (toml, "rules = [{group = 'cn=a', read = '.*'}]", "rule 1 needs vhosts"),
        (toml, "rules = [{groups = 'cn=a', vhosts = '*'}]", "unknown field `groups`"),
        (toml, "rules = [{vhosts = '*', read = '('}]", "is not a regular expression"),
        (toml, "nested_groups = true\nrules = [{group = 'cn=a', vhosts = '*'}]", "need auth.ldap.group_base"),
        (conf, "auth_ldap.servers.2 = a:389", "line 3: auth_ldap.servers.2: expected a host"),
        (conf, "auth_ldap.other_bind.password = hunter2", "needs both user_dn and password"),
        (conf, "auth_ldap.queries.vhost_access = {in_groups, \"a\"}", "there is no query 'in_groups'"),
        (conf, "auth_ldap.queries.vhost_access = {exists, \"${vhots}\"}", "there is no variable 'vhots'"),
        (conf, "auth_ldap.queries.tags = '''\n[]", "is never closed"),
        (conf, "auth_ldap.ssl_options.crl_check = true", "unsafe to ignore"),
        (conf, "auth_ldap.use_tls = true", "there is no such key"),
    ] {
        let text = match file {
            "leveret.toml" => config(&["ldap://127.0.0.1"], setting),
            _ => format!("auth_backends.1 = ldap\nauth_ldap.servers.1 = 127.0.0.1\n{setting}"),
        };
        std::fs::write(folder.path().join(file), text).unwrap();
        let ended = Ended::run(leveret(folder.path()).args(["--config", file, "--check-config"]));
        ended.assert_fails(1, cause);
        assert!(!ended.stderr.contains("hunter2"));
    }
}

#[test]
fn the_users_of_a_later_step_do_not_wait_for_a_directory_that_hangs() {
    let slapd = Slapd::start();
    let broker = start(&slapd, &format!("{BY_PATTERN}{ANYONE}timeout = '1s'"));
    slapd.freeze();
    // The second is refused unasked, which is no sign of life.
    assert_verdicts(&broker, "no ann hunter2-ann /\nno ann  /\nyes guest guest /");
    assert!(!broker.log().contains("answers again"));
    slapd.thaw();
    assert_verdicts(&broker, "yes ann hunter2-ann /");
    assert!(!slapd.log().contains("uid=guest"));
    assert_verdicts(&broker, "yes guest guest /");
    assert!(slapd.log().contains("uid=guest"), "the order is the chain's again");
}
