//! Logins and rights from a real LDAP server. The directory is in `directory.ldif`.

mod amqp10;
mod failures;
mod slapd;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::mqtt::client::{v3, v5};
use crate::support::*;
use slapd::Slapd;

const BY_PATTERN: &str = "user_dn_pattern = 'uid=${username},ou=people,dc=test'\n";
const BY_LOOKUP: &str = "lookup_base = 'dc=test'\nlookup_attribute = 'mail'\n";
const SERVICE: &str = "lookup_bind = 'uid=service,ou=people,dc=test'\nlookup_password = 'hunter2-service'\n";
const ANYONE: &str = "rules = [{vhosts = '*', configure = '.*', write = '.*', read = '.*'}]\n";
const ADMINS: &str = "rules = [{group = 'cn=admins,ou=groups,dc=test', vhosts = '*'}]\n";
const ODD: &str = "a*(b),c";

fn config(servers: &[&str], rest: &str) -> String {
    format!("log.level = 'debug'\nauth.backends = ['ldap', 'internal']\n[auth.ldap]\nservers = {servers:?}\n{rest}")
}

fn start(slapd: &Slapd, rest: &str) -> Broker {
    Broker::with_config(&config(&[&slapd.url()], rest))
}

/// A row of `verdicts.txt`, without its verdict.
fn is_allowed(broker: &Broker, row: &str) -> bool {
    let [user, password, vhost, operation @ ..] = &Vec::from_iter(row.split(' '))[..] else { panic!("{row}") };
    let requests = match *operation {
        [] => vec![],
        ["queue", name] => vec![queue(name)],
        ["exchange", name] => vec![exchange(name, "direct")],
        ["get", name] => vec![get(name)],
        ["publish", key] => vec![publish("amq.topic", key, "")],
        ["bind", name, key] => vec![bind(name, "amq.topic", key)],
        ["tags", tag] => {
            let reply = broker.anonymous("HTTP").login(user, password).send("GET whoami", "");
            assert!(reply.status == 401 || reply.json()["tags"] == json!([tag]), "{row}: {reply:?}");
            return reply.status == 200;
        }
        _ => panic!("{row}"),
    };
    let outcome = broker.login(user, password, vhost).and_then(|mut client| client.attempt(requests));
    outcome.inspect_err(|refusal| assert!(refusal.contains(" 403 ") || refusal.contains(" 530 "), "{refusal}")).is_ok()
}

#[track_caller]
fn assert_verdicts(broker: &Broker, rows: &str) {
    let rows = rows.lines().map(str::trim).filter(|row| !row.starts_with('#')).map(|row| row.split_once(' ').unwrap());
    let wrong = Vec::from_iter(rows.filter(|&(verdict, row)| is_allowed(broker, row) != (verdict == "yes")));
    assert!(wrong.is_empty(), "expected {wrong:#?}");
    assert!(!broker.log().contains("hunter2"));
}

/// Whether the broker answers the last of the frames, which must ask for a receipt, without an error.
fn stomp(broker: &Broker, login: &str, frame: &str) -> bool {
    let mut socket = TcpStream::connect(broker.listener("stomp").unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(format!("CONNECT\n{login}\n\n\0{frame}\nreceipt:r\n\n\0").as_bytes()).unwrap();
    let mut lines = BufReader::new(socket).lines().map(Result::unwrap);
    lines.find(|line| line.ends_with("RECEIPT") || line.ends_with("ERROR")).unwrap().ends_with("RECEIPT")
}

#[test]
fn rabbitmqs_files_give_rabbitmqs_verdicts() {
    let slapd = Slapd::start();
    let conf = format!("{}auth_ldap.port = {}", include_str!("rabbitmq.conf"), slapd.port);
    let broker = Broker::with_rabbitmq_files(&conf, include_str!("advanced.config"));
    broker.script("add_vhost pay");
    assert_verdicts(&broker, include_str!("verdicts.txt"));
    // RabbitMQ 4.2.5 escapes no name, so it refuses this user.
    assert_verdicts(&broker, &format!("yes {ODD} hunter2-odd pay queue {ODD}.q\nno {ODD} hunter2-odd pay queue b,c.q"));
}

#[test]
fn no_spelling_of_a_name_escapes_loopback_users_or_a_limit() {
    let slapd = Slapd::start();
    let rules = "rules = [{vhosts = '*', tags = ['management']}]";
    let settings = config(&[&slapd.url()], &format!("{BY_PATTERN}{rules}"));
    let broker = Broker::with_config(&format!("loopback_users = ['ann']\n{settings}"));
    let status = |http: Http, user, password| http.login(user, password).send("GET whoami", "").status;
    let remote = || broker.anonymous("HTTP").with("X-Forwarded-For", "192.0.2.1");
    assert_eq!(status(remote(), "bob", "hunter2-bob"), 200);
    broker.script("add_user ann local\nset_user_limits ann {\"max-connections\":1}");
    let _first = broker.login("Ann", "hunter2-ann", "/").unwrap();
    // The last starts with a full-width letter.
    for name in ["ANN", " ann ", "\u{ff41}nn"] {
        let statuses = [broker.anonymous("HTTP"), remote()].map(|http| status(http, name, "hunter2-ann"));
        assert_eq!(statuses, [200, 401], "{name}");
        assert_refused(broker.login(name, "hunter2-ann", "/"), "connection 530");
    }
}

#[test]
fn rules_give_groups_their_rights_over_every_protocol() {
    let slapd = Slapd::start();
    let rules = r#"
        group_base = "ou=groups,dc=test"
        nested_groups = true
        [[auth.ldap.rules]]
        group = "admins"
        tags = ["administrator"]
        vhosts = ["*"]
        configure = ".*"
        [[auth.ldap.rules]]
        group = "CN=${vhost}-users, OU=groups, DC=test"
        vhosts = ["pay"]
        configure = '^${username}\.|^mqtt-'
        write = ".*"
        read = '^amq\.topic$|^mqtt-'
        topic_write = '^${username}\.'
        topic_read = '^news$|^${client_id}\.'
        [[auth.ldap.rules]]
        group = "team"
        tags = ["management"]
        [mqtt]
        listen = "127.0.0.1:0"
        [stomp]
        listen = "127.0.0.1:0"
    "#;
    let broker = start(&slapd, &format!("{BY_PATTERN}{}{rules}", SERVICE.replace("lookup", "query")));
    broker.script("add_vhost pay");
    assert_verdicts(
        &broker,
        "yes ann hunter2-ann / queue any
         no ann hunter2-ann / get any
         no bob hunter2-bob /
         no service hunter2-service pay
         yes guest guest / get any
         yes bob hunter2-bob pay queue bob.q
         no bob hunter2-bob pay queue ann.q
         yes bob hunter2-bob pay publish bob.1
         no bob hunter2-bob pay publish ann.1
         yes bob hunter2-bob pay bind bob.q news
         no bob hunter2-bob pay bind bob.q #
         yes ann hunter2-ann / tags administrator
         yes bob hunter2-bob / tags management
         no eve hunter2-eve / tags none",
    );

    let explained = broker.script("explain_access bob -p pay --operation consume --queue q");
    assert!(explained.contains("topic_write") && !explained.contains("admins"), "{explained}");

    assert!(v3("c").login("pay:bob", "").try_to(&broker).is_err());
    assert!(v3("c").login("bob", "hunter2-bob").try_to(&broker).is_err());
    for (id, topic, is_allowed) in [("c", "c/x", true), ("c", "d/x", false), ("#", "#", false)] {
        let mut client = v5(id).login("pay:bob", "hunter2-bob").to(&broker);
        assert_eq!(client.try_subscribe(topic, 0, &[]) == 0, is_allowed, "{id} {topic}");
    }
    let bob = "login:bob\npasscode:hunter2-bob\nhost:pay";
    assert_eq!(
        ["bob.1", "ann.1"].map(|key| stomp(&broker, bob, &format!("SEND\ndestination:/topic/{key}"))),
        [true, false]
    );
    assert!(!stomp(&broker, "login:bob\npasscode:\nhost:pay", "DISCONNECT"));

    // Many messages, and many new routing keys, cost few searches.
    let mut client = broker.login("bob", "hunter2-bob", "pay").unwrap();
    let before = slapd.log().matches(" SRCH base").count();
    client.run((0..2000).map(|number| publish("amq.topic", &format!("bob.{}", number % 500), "")));
    assert!(slapd.log().matches(" SRCH base").count() - before < 100);
}

#[test]
fn a_user_is_found_by_pattern_or_by_lookup_and_no_name_finds_another() {
    let slapd = Slapd::start();
    let by_mail = "yes ann@test hunter2-ann /\nyes *)(odd hunter2-odd /\nno ann@test  /\nno ann* hunter2-ann /\n\
        no twice@test hunter2-bob /\nno uid=ann,ou=people,dc=test hunter2-ann /";
    let as_user = "lookup_base = 'dc=test'\nlookup_attribute = 'mail'\nuser_dn_pattern = '${ad_user}@${ad_domain}'\n\
        user_bind_pattern = 'uid=${ad_user},ou=people,dc=test'\n";
    let posix = "member_attribute = 'memberUid'\nrules = [{group = 'cn=posix,ou=groups,dc=test', vhosts = '/'}]";
    for (settings, rows) in [
        (format!("{BY_LOOKUP}{SERVICE}{ANYONE}"), by_mail),
        (format!("{BY_LOOKUP}lookup_bind = 'anon'\nquery_bind = 'as_user'\n{ADMINS}"), "yes ann@test hunter2-ann /"),
        // Nobody sees the groups without a login, though the connection was just bound as a user.
        (format!("{BY_LOOKUP}lookup_bind = 'anon'\n{ADMINS}"), "no ann@test hunter2-ann /"),
        (
            format!("{as_user}{ADMINS}"),
            "yes test\\ann hunter2-ann /\nno test\\bob hunter2-bob /\nno x\\ann hunter2-ann /",
        ),
        (format!("{BY_PATTERN}{posix}"), "yes bob hunter2-bob /\nno ann hunter2-ann /"),
        (BY_PATTERN.into(), "no ann hunter2-ann /"),
        (format!("user_dn_pattern = 'uid=${{username}},dc=test'\n{ANYONE}"), "no ann,ou=people hunter2-ann /"),
    ] {
        assert_verdicts(&start(&slapd, &settings), rows);
    }

    let broker = start(&slapd, &format!("{BY_PATTERN}rules = [{{tags = 'management'}}]"));
    let status = |user, password| broker.anonymous("HTTP").login(user, password).send("GET whoami", "").status;
    let rows = [("ann", "hunter2-ann"), ("ann\0", "hunter2-ann"), ("ann", "\0"), ("ann", ""), ("", "x")];
    assert_eq!(rows.map(|(user, password)| status(user, password)), [200, 401, 401, 401, 401]);
}

#[test]
fn an_attribute_that_the_server_calls_otherwise_allows_nothing_under_not() {
    let slapd = Slapd::start();
    let query = r#"{'not', {equals, {attribute, "${user_dn}", "rfc822Mailbox"}, "ann@test"}}"#;
    let broker = start(&slapd, &format!("{BY_PATTERN}vhost_query = '''{query}'''"));
    // The second has no such attribute, by any name.
    assert_verdicts(&broker, "no ann hunter2-ann /\nyes service hunter2-service /");
    assert!(broker.log().contains("answers for rfc822Mailbox with mail"));
}

#[test]
fn the_directory_authorises_a_user_whom_something_else_has_authenticated() {
    let slapd = Slapd::start();
    slapd.pki.issue("ann", Recipe { subject: "/CN=ann", ..Recipe::USUAL });
    slapd.pki.issue("gone", Recipe { subject: "/CN=gone", ..Recipe::USUAL });
    let settings = format!("{BY_PATTERN}{}", SERVICE.replace("lookup", "query"));
    let pair = "[{authn = 'internal', authz = 'ldap'}]";
    let broker = Broker::with_config(
        &config(&[&slapd.url()], &format!("{settings}{ADMINS}")).replace("['ldap', 'internal']", pair),
    );
    broker.script("add_user ann local\nadd_user bob local\nset_permissions bob .* .* .*");
    assert_verdicts(&broker, "yes ann local /\nno ann hunter2-ann /\nno bob local /");
    assert!(broker.script("explain_access ann").contains("uid=ann,ou=people,dc=test"));

    let tls = "[tls]\ncertificate = '@/server.pem'\nkey = '@/server.key'\nclient_ca = '@/ca.pem'\n\
        [stomp]\ntls_listen = '127.0.0.1:0'\ncertificate_login = 'common_name'";
    let broker = start(&slapd, &format!("{settings}{ANYONE}{}", slapd.pki.fill(tls)));
    assert_eq!(
        ["ann", "gone"].map(|name| crate::certificates::show(&slapd.pki, &broker, name, "").is_ok()),
        [true, false]
    );
}

#[test]
fn a_password_goes_only_to_a_server_that_tls_has_verified() {
    let slapd = Slapd::start();
    let (plain, secure) = (slapd.url(), format!("ldaps://localhost:{}", slapd.tls_port));
    slapd.pki.issue("other", Recipe { subject: "/CN=other", ..Recipe::AUTHORITY });
    for (url, settings, refusal) in [
        (&secure, "ca = '@/ca.pem'", None),
        (&plain, "starttls = true\nca = '@/ca.pem'", None),
        (&plain, "starttls = true\nca = '@/server.pem'\nserver_name = 'x'", None),
        (&secure, "ca = '@/ca.pem'\nserver_name = 'x'\nverify = 'authority'", None),
        (&secure, "ca = '@/other.pem'\nverify = 'none'", None),
        (&secure, "ca = '@/ca.pem'\nserver_name = 'x'", Some("and not for x")),
        (&secure, "ca = '@/other.pem'\nverify = 'authority'", Some("not a trusted authority")),
        (&plain, "starttls = true\nca = '@/other.pem'", Some("not a trusted authority")),
    ] {
        let broker = Broker::with_config(&config(&[url], &slapd.pki.fill(&format!("{BY_PATTERN}{ANYONE}{settings}"))));
        let before = slapd.log().len();
        assert_eq!(broker.login("ann", "hunter2-ann", "/").is_ok(), refusal.is_none(), "{settings}");
        let seen = || slapd.log().split_off(before);
        match refusal {
            Some(cause) => assert!(broker.log().contains(cause) && !seen().contains("uid=ann"), "{settings}"),
            None => eventually(true, || seen().contains("TLS established")),
        }
    }
}

#[test]
fn groups_are_followed_only_so_deep() {
    let group = |number: u32| {
        let member = if number == 0 { "uid=bob,ou=people".into() } else { format!("cn=g{},ou=groups", number - 1) };
        let second = if number == 10 { "member: uid=ann,ou=people,dc=test\n" } else { "" };
        format!("dn: cn=g{number},ou=groups,dc=test\nobjectClass: groupOfNames\nmember: {member},dc=test\n{second}\n")
    };
    let slapd = Slapd::with_entries(&String::from_iter((0..40).map(group)));
    let query = r#"vhost_query = "{in_group_nested, \"cn=g39,ou=groups,dc=test\"}""#;
    let broker = start(&slapd, &format!("{BY_PATTERN}group_base = 'dc=test'\n{query}"));
    assert_verdicts(&broker, "yes ann hunter2-ann /\nno bob hunter2-bob /");
    assert!(broker.log().contains("nested more than 32 deep"));
}
