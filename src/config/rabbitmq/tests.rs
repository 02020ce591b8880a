use std::fs;

use toml::Table;

use super::*;
use crate::config::Config;

/// What `rabbitmq-server` makes of these files in `/etc/rabbitmq`. Paths are shown without the temporary folder.
fn of_server(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<(Table, String), String> {
    let root = tempfile::tempdir().unwrap();
    let (prefix, etc) = (root.path().to_str().unwrap(), root.path().join("etc/rabbitmq"));
    fs::create_dir_all(etc.join("conf.d")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(etc.join(name), text).unwrap());
    let own = [("SYS_PREFIX", prefix), ("RABBITMQ_NODENAME", "rabbit@mq-1.mq")];
    let environment = Environment::new(own.iter().chain(variables).map(|&(name, value)| (name.into(), value.into())));
    let short = |text: String| text.replace(&format!("{prefix}/etc/rabbitmq/"), "").replace(prefix, "");
    let translation = Translation::of_server(&environment.unwrap(), None).map_err(|error| short(error.to_string()))?;
    translation.table.clone().try_into::<Config>().unwrap().check().unwrap();
    let notes = translation.notes.iter().map(|note| format!("{}\n", note.text)).collect();
    Ok((short(translation.table.to_string()).parse().unwrap(), short(notes)))
}

/// `expected` is TOML with some of the keys.
#[track_caller]
fn assert_has(settings: &Table, expected: &str) {
    for (name, value) in expected.parse::<Table>().unwrap() {
        match value.as_table() {
            Some(keys) => keys.iter().for_each(|(key, value)| {
                assert_eq!(settings.get(&name).and_then(|section| section.get(key)), Some(value), "{name}.{key}");
            }),
            None => assert_eq!(settings.get(&name), Some(&value), "{name}"),
        }
    }
}

#[test]
fn both_syntaxes_give_the_same_settings() {
    for (conf, terms, expected) in [
        (
            "",
            "",
            "amqp.listen = '[::]:5672'\ncluster.listen = '[::]:25672'\nplugins = []\nlog.file = '/var/log/rabbitmq/rabbit@mq-1.mq.log'",
        ),
        (
            "listeners.tcp.a = 1\n  listeners.tcp.b=::1:2 # c\nlisteners.tcp.c = 127.0.0.1:3",
            r#"{rabbit, [{tcp_listeners, [1, {"::1", 2}, {{127,0,0,1}, 3}]}]}"#,
            "amqp.listen = ['[::]:1', '[::1]:2', '127.0.0.1:3']",
        ),
        (
            "listeners.tcp = none\nlisteners.ssl.a = 5671\nssl_options.certfile = /c\nssl_options.keyfile = k\n\
             ssl_options.cacertfile = /a\nssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = false\n\
             ssl_options.password = 'a#b' # c\nssl_options.versions.1 = tlsv1.3",
            r#"{ssl, [{versions, ['tlsv1.3']}]}, {rabbit, [{tcp_listeners, []}, {ssl_listeners, [5671]}, {ssl_options,
               [{certfile, "/c"}, {keyfile, "k"}, {cacertfile, "/a"}, {verify, verify_peer},
                {fail_if_no_peer_cert, false}, {password, "a#b"}]}]}"#,
            "amqp.listen = 'off'\n[tls]\nkey = 'k'\nclient_ca = '/a'\nclient_certificate = 'optional'\n\
             key_password = 'a#b'\nmin_version = '1.3'",
        ),
        (
            "heartbeat = 0\nchannel_max = 0\nconsumer_timeout = 99999999999999\nframe_max = 8192\nconnection_max = infinity",
            "{rabbit, [{heartbeat, 0}, {channel_max, 0}, {consumer_timeout, 99999999999999}, {frame_max, 8192}, \
             {connection_max, infinity}]}",
            "[amqp]\nheartbeat = 'off'\nchannel_max = '65535'\nconsumer_timeout = '365d'\nframe_max = 8192",
        ),
        (
            "listeners.ssl.a = 1\nssl_options.certfile = /c\nssl_options.cacertfile = /a\ntrust_store.directory = /t\n\
             ssl_options.crl_check = peer\nssl_options.crl_sources.1 = dir\nssl_options.crl_sources.1.path = /l",
            r#"{rabbit, [{ssl_listeners, [1]}, {ssl_options, [{certfile, "/c"}, {cacertfile, "/a"}, {crl_check, peer},
               {crl_cache, {ssl_crl_hash_dir, {internal, [{dir, "/l"}]}}}]}]}, {rabbitmq_trust_store, [{directory, "/t"}]}"#,
            "tls = {client_ca = '/a', pinned_clients = '/t', client_certificate = 'required', crl = '/l', crl_check = 'peer'}",
        ),
        (
            "auth_ldap.servers.1 = a\nauth_ldap.servers.2 = ::1\nauth_ldap.use_ssl = true\nauth_ldap.port = 636\n\
             auth_ldap.ssl_options.sni = b\nauth_ldap.dn_lookup_attribute = uid\nauth_ldap.dn_lookup_base = dc=x\n\
             auth_ldap.dn_lookup_bind.user_dn = cn=s\nauth_ldap.dn_lookup_bind.password = p\n\
             auth_ldap.other_bind = anon\nauth_ldap.idle_timeout = 0\nauth_ldap.connection_pool_size = 3",
            r#"{rabbitmq_auth_backend_ldap, [{servers, ["a", "::1"]}, {use_ssl, true}, {port, 636},
               {ssl_options, [{server_name_indication, "b"}]}, {dn_lookup_attribute, "uid"}, {dn_lookup_base, "dc=x"},
               {dn_lookup_bind, {"cn=s", <<"p">>}}, {other_bind, {"", ""}}, {anon_auth, true}, {idle_timeout, 0},
               {pool_size, 3}]}"#,
            "[auth.ldap]\nservers = ['ldaps://a:636', 'ldaps://[::1]:636']\nserver_name = 'b'\nlookup_attribute = 'uid'\n\
             lookup_base = 'dc=x'\ngroup_base = 'dc=x'\nlookup_bind = 'cn=s'\nlookup_password = 'p'\nquery_bind = 'anon'\n\
             idle_timeout = '0ms'\nmax_connections = '3'\nvhost_query = '{constant, true}'\n\
             resource_query = '{constant, true}'\ntopic_query = '{constant, true}'",
        ),
        ("loopback_users.guest = false", "{rabbit, [{loopback_users, []}]}", "loopback_users = []"),
        (
            r"loopback_users.a\.b = true",
            r#"{rabbit, [{loopback_users, [<<"guest">>, <<"a.b">>]}]}"#,
            "loopback_users = ['guest', 'a.b']",
        ),
        (
            "default_user = a\ndefault_user_tags.monitoring = true\ndefault_permissions.configure = ^c\n\
             default_permissions.write = ^w\ndefault_permissions.read = ^r",
            r#"{rabbit, [{default_user, <<"a">>}, {default_user_tags, [monitoring]},
               {default_permissions, [<<"^c">>, <<"^w">>, <<"^r">>]}]}"#,
            "default_user_tags = ['monitoring']\ndefault_permissions = {configure = '^c', write = '^w', read = '^r'}",
        ),
        ("load_definitions = /d", r#"{rabbitmq_management, [{load_definitions, "/d"}]}"#, "load_definitions = '/d'"),
        (
            "definitions.import_backend = local_filesystem\ndefinitions.local.path = /d",
            r#"{rabbit, [{definitions, [{local_path, "/d"}]}]}"#,
            "load_definitions = '/d'",
        ),
        (
            "management.tcp.port = 1\nmanagement.tcp.ip = 127.0.0.1",
            r#"{rabbitmq_management, [{listener, [{port, 1}, {ip, "127.0.0.1"}, {ssl, false}]}]}"#,
            "http.listen = '127.0.0.1:1'",
        ),
        (
            "vm_memory_high_watermark.absolute = 2GiB\ndisk_free_limit.relative = 1.5",
            r#"{rabbit, [{vm_memory_high_watermark, {absolute, "2GiB"}}, {disk_free_limit, {mem_relative, 1.5}}]}"#,
            "alarms = {memory_high_watermark = '2GiB', disk_free_limit = '1.5x memory'}",
        ),
        (
            "vm_memory_high_watermark.relative = 0.5\ntotal_memory_available_override_value = 4GB",
            "{rabbit, [{vm_memory_high_watermark, 0.5}, {total_memory_available_override_value, 4000000000}]}",
            "alarms.memory_high_watermark = 2000000000",
        ),
        (
            "log.console = true\nlog.console.level = warning\nlog.file = a.log\nlog.file.level = error",
            r#"{rabbit, [{log, [{console, [{enabled, true}, {level, warning}]}, {file, [{file, "a.log"}, {level, error}]}]}]}"#,
            "log = {console = 'stdout', level = 'warn', file = '/var/log/rabbitmq/a.log'}",
        ),
        (
            "cluster_formation.classic_config.nodes.1 = rabbit@z\ncluster_formation.classic_config.nodes.2 = rabbit@a\n\
             cluster_formation.node_type = ram",
            "{rabbit, [{cluster_nodes, {['rabbit@z', rabbit@a], ram}}]}",
            "cluster = {peers = ['rabbit@z', 'rabbit@a'], ram = true}",
        ),
        (
            "cluster_formation.peer_discovery_backend = k8s",
            "{rabbit, [{cluster_formation, [{peer_discovery_backend, rabbit_peer_discovery_k8s}]}]}",
            "cluster.peers = ['rabbit@mq-0.mq']",
        ),
        (
            "cluster_formation.peer_discovery_backend = dns\ncluster_formation.dns.hostname = mq\n\
             cluster_formation.target_cluster_size_hint = 3",
            r#"{rabbit, [{cluster_formation, [{peer_discovery_backend, rabbit_peer_discovery_dns},
               {peer_discovery_dns, [{hostname, "mq"}]}, {target_cluster_size_hint, 3}]}]}"#,
            "cluster = {dns = 'mq', target_size = 3}",
        ),
        (
            "stomp.default_user = a\nstomp.default_pass = b\nmqtt.listeners.tcp.1 = 7\nanonymous_login_user = none",
            r#"{rabbitmq_stomp, [{default_user, [{login, "a"}, {passcode, "b"}]}]}, {rabbitmq_mqtt, [{tcp_listeners, [7]}]},
               {rabbit, [{anonymous_login_user, none}]}"#,
            "stomp.anonymous_pass = 'b'\nmqtt = {listen = '[::]:7', allow_anonymous = false}\n\
             amqp.mechanisms = ['PLAIN', 'AMQPLAIN']",
        ),
    ] {
        let windows = format!("\u{feff}{}\r\n", conf.replace('\n', "\r\n"));
        let (settings, notes) = of_server(&[("rabbitmq.conf", &windows)], &[]).unwrap();
        assert_has(&settings, expected);
        assert_eq!(notes, "");
        assert_eq!(of_server(&[("rabbitmq.config", &format!("[{terms}]."))], &[]).unwrap().0, settings, "{terms}");
    }
}

#[test]
fn later_sources_win() {
    let files = [
        ("rabbitmq.conf", "heartbeat = 1\nchannel_max = 1\nlisteners.tcp.a = 1\ndefault_user = a\ninclude more"),
        ("more", "default_vhost = /$(STAGE)-$(heartbeat)"),
        ("conf.d/20-b.conf", "channel_max = 3"),
        ("conf.d/10-a.conf", "channel_max = 2\nheartbeat = 2"),
        ("conf.d/30-c.conf.orig", "channel_max = 4"),
        ("advanced.config", "[{rabbit, [{tcp_listeners, [2]}]}]."),
        ("enabled_plugins", "[rabbitmq_web_stomp_examples, rabbitmq_shovel_management]."),
    ];
    let variables = [
        ("STAGE", "test"),
        ("RABBITMQ_DEFAULT_USER", "guest"),
        ("RABBITMQ_NODE_PORT", "9"),
        ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "+S 2:2 -rabbit heartbeat 9 consumer_timeout 5 -setcookie c"),
    ];
    let expected = "default_user = 'guest'\nloopback_users = []\ndefault_vhost = '/test-1'\n\
        plugins = ['management', 'stomp', 'web_stomp']\ncluster = {listen = '[::]:20009', cookie = 'c'}\n\
        amqp = {heartbeat = '2s', channel_max = 3, listen = '[::]:2', consumer_timeout = '5ms'}";
    assert_has(&of_server(&files, &variables).unwrap().0, expected);
}

#[test]
fn no_file_and_no_restriction_is_passed_over_in_silence() {
    let tls = "listeners.ssl.a = 1\nssl_options.certfile = c\nssl_options.versions.1 = tlsv1.3";
    let files = [("rabbitmq.conf", tls), ("advanced.config", "[{ssl, [{versions, ['tlsv1.3', 'tlsv1.2']}]}].")];
    assert_has(&of_server(&files, &[]).unwrap().0, "tls.min_version = '1.3'");
    let files = [("rabbitmq.conf", "# a\rprometheus.tcp.ip = 127.0.0.1\rprometheus.tcp.listener = 1")];
    assert_has(&of_server(&files, &[]).unwrap().0, "metrics.listen = '127.0.0.1:1'");

    let (none, long) = (("A", ""), format!("[{{rabbit, [{{{}, [1, 2]}}]}}].", "a".repeat(256)));
    for (files, variable, expected) in [
        (&[("rabbitmq.conf", ""), ("rabbitmq.config", "[].")][..], none, "rabbitmq.conf is not read"),
        (&[("rabbitmq.conf", "listeners.tcp.a = 1")], ("RABBITMQ_NODE_IP_ADDRESS", "::1"), "has no effect"),
        (&[], ("RABBITMQ_ADVANCED_CONFIG_FILE", "/no/such.config"), "cannot read /no/such.config"),
        (&[("advanced.config", "[{rabbit, [{auth_mechanisms, []}]}].")], none, "expected at least one"),
        (&[("advanced.config", &long)], none, "line 1: an atom has more than 255"),
    ] {
        let said = of_server(files, &[variable]).map_or_else(|error| error, |(_, notes)| notes);
        assert!(said.contains(expected), "{expected}: {said}");
    }
}

#[test]
fn a_file_that_is_there_but_cannot_be_read_is_refused() {
    type Make = fn(&Path) -> std::io::Result<()>;
    let ways: [(Make, _); 3] = [
        (|file| fs::create_dir(file), "Is a directory"),
        (|file| std::os::unix::fs::symlink("nowhere", file), "No such file"),
        (|file| fs::write(file, b"\n# \xE9"), "line 2: this is not UTF-8"),
    ];
    for name in ["rabbitmq.conf", "conf.d/a.conf", "advanced.config"] {
        for (make, expected) in ways {
            let root = tempfile::tempdir().unwrap();
            fs::create_dir_all(root.path().join("etc/rabbitmq/conf.d")).unwrap();
            make(&root.path().join("etc/rabbitmq").join(name)).unwrap();
            let environment = Environment::new([("SYS_PREFIX".into(), root.path().into())]).unwrap();
            let error = Translation::of_server(&environment, None).err().expect(name).to_string();
            assert!(error.contains(name) && error.contains(expected), "{error}");
        }
    }
}

#[test]
fn a_chain_of_back_ends_is_read_in_either_syntax() {
    let conf = "auth_backends.10 = internal\nauth_backends.2 = cache\nauth_cache.cached_backend.authn = http\n\
        auth_cache.cached_backend.authz = internal\nauth_backends.1.authn = internal\nauth_backends.1.authz = http\n\
        http_dispatch.auth_backends.1 = internal\nauth_http.ssl_options.verify = verify_none";
    let terms = "[{rabbit, [{auth_backends, [{rabbit_auth_backend_internal, [rabbit_auth_backend_http]}, \
        rabbit_auth_backend_cache, rabbit_auth_backend_internal]}]}, \
        {rabbitmq_auth_backend_cache, [{cached_backend, {rabbit_auth_backend_http, rabbit_auth_backend_internal}}]}, \
        {rabbitmq_web_dispatch, [{auth_backends, [rabbit_auth_backend_internal]}]}, \
        {rabbitmq_auth_backend_http, [{ssl_options, [{verify, verify_none}]}]}].";
    let expected = "[auth]\napi_backends = ['internal']\ncache.ttl = '15s'\n\
        backends = [{ authn = 'internal', authz = 'http' }, { authn = 'http', authz = 'internal', cached = true }, 'internal']";
    let plugins = ("enabled_plugins", "[rabbitmq_auth_backend_http, rabbitmq_auth_backend_cache].");
    for file in [("rabbitmq.conf", conf), ("advanced.config", terms)] {
        let (settings, notes) = of_server(&[file, plugins], &[]).unwrap();
        assert_has(&settings, expected);
        assert_eq!((&settings["auth"]["http"]["verify"], notes.as_str()), (&false.into(), ""));
    }
}

#[test]
fn what_is_not_honoured_is_noted_once() {
    let files = [
        ("rabbitmq.conf", "hipe_compile = true\nhipe_compile = false\nauth_backends.1 = internal\nlog.syslog = true"),
        ("advanced.config", "[{lager, [{handlers, [{a, [{b, 1}, {c, 2}]}]}]}, {rabbitmq_shovel, [{shovels, []}]}]."),
        ("enabled_plugins", "[rabbitmq_management_visualiser]."),
    ];
    assert_eq!(
        of_server(&files, &[]).unwrap().1,
        "enabled_plugins: there is no plugin rabbitmq_management_visualiser here, so it is left out\n\
         rabbitmq.conf, line 2: hipe_compile has no meaning here\n\
         rabbitmq.conf, line 4: log.syslog is not supported, and is ignored\n\
         advanced.config, line 1: lager.handlers has no meaning here\n"
    );
}

#[test]
fn a_mistake_or_an_unsafe_key_is_refused_with_its_place() {
    let tls = "listeners.ssl.a = 1\nssl_options.certfile = c\n";
    for (name, text, expected) in [
        ("rabbitmq.conf", "\nhartbeat = 1", "line 2: hartbeat: there is no such key"),
        ("rabbitmq.conf", "heartbeat = soon", "line 1: heartbeat: expected a whole number"),
        ("rabbitmq.conf", "frame_max = 12", "line 1: frame_max: must be from 4 KiB"),
        ("rabbitmq.conf", "default_pass hunter2", "line 1: expected KEY = VALUE"),
        ("rabbitmq.conf", "default_pass =", "line 1: default_pass: the value is missing"),
        ("rabbitmq.conf", "default_pass = $(PASS)", "line 1: default_pass: the variable PASS is not set"),
        ("rabbitmq.conf", "default_pass = a$(hunter2)", "the variable in $(...) is not set"),
        ("rabbitmq.conf", "default_pass = encrypted:hunter2", "line 1: default_pass: encrypted values"),
        ("rabbitmq.conf", "default_permissions.read = (", "line 1: default_permissions.read: expected a regular"),
        ("rabbitmq.conf", "listeners.tcp.a = 70000", "line 1: listeners.tcp.a: expected PORT or ADDRESS:PORT"),
        ("rabbitmq.conf", "listeners.ssl.a = 1", "line 1: listeners.ssl.a: it needs ssl_options.certfile"),
        ("rabbitmq.conf", "loopback_users.guest = maybe", "line 1: loopback_users.guest: expected true or false"),
        ("rabbitmq.conf", "include rabbitmq.conf", "line 1: more than 100 files are included"),
        ("rabbitmq.conf", "auth_backends.1 = dummy", "line 1: auth_backends.1: not supported, and unsafe to ignore"),
        ("rabbitmq.conf", "auth_oauth2.https.crl_check = true", "unsafe to ignore"),
        ("rabbitmq.conf", "cluster_formation.peer_discovery_backend = consul", "only classic_config, dns and k8s"),
        (
            "rabbitmq.conf",
            &format!("{tls}ssl_options.crl_check = true"),
            "line 3: ssl_options.crl_check: not supported",
        ),
        (
            "rabbitmq.conf",
            &format!("{tls}ssl_options.verfy = verify_peer"),
            "line 3: ssl_options.verfy: there is no such",
        ),
        ("rabbitmq.conf", &format!("{tls}ssl_options.verify = verify_peer"), "it needs ssl_options.cacertfile"),
        ("advanced.config", "[{rabbit,\n[{heartbeat 1}]}].", "line 2: expected a comma or }"),
        ("advanced.config", "[{rabbit,\n[heartbeat]}].", "line 2: expected a list of {Key, Value}"),
        ("advanced.config", "[{rabit, [{heartbeat, 1}]}].", "line 1: rabit.heartbeat: there is no such key"),
        ("advanced.config", "[{rabbit, [{default_pass, {encrypted, <<\"hunter2\">>}}]}].", "encrypted values"),
        (
            "advanced.config",
            "[{rabbit, [{auth_backends, [{rabbit_auth_backend_dummy, internal}]}]}].",
            "unsafe to ignore",
        ),
        ("advanced.config", "[{rabbitmq_shovel, [{shovels, [{a, [{queue, <<>>}]}]}]}].", "src-uri is missing"),
    ] {
        let error = of_server(&[(name, text)], &[]).unwrap_err();
        assert!(error.starts_with(name) && error.contains(expected) && !error.contains("hunter"), "{error}");
    }
    for variable in
        [("RABBITMQ_SSL_KEYFILE", "a"), ("RABBITMQ_NODE_PORT", "a"), ("RABBITMQ_SERVER_START_ARGS", "-rabbit a")]
    {
        assert!(of_server(&[], &[variable]).unwrap_err().starts_with(variable.0));
    }
}
