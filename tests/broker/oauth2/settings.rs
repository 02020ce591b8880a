//! The same set-up by RabbitMQ's keys and by its terms, and set-ups that are refused.

use std::fs;

use super::*;

const CONF: &str = "
    auth_backends.1 = oauth2
    auth_oauth2.resource_server_id = mq
    auth_oauth2.issuer = ISSUER
    auth_oauth2.discovery_endpoint_path = /about
    auth_oauth2.discovery_endpoint_params.appid = a b
    auth_oauth2.https.cacertfile = @/ca.pem
    auth_oauth2.https.depth = 3
    auth_oauth2.signing_keys.file = @/file.pem
    auth_oauth2.default_key = file
    auth_oauth2.additional_scopes_key = roles
    auth_oauth2.preferred_username_claims.1 = upn
    auth_oauth2.scope_aliases.admin = mq.read:*/* mq.tag:management
    auth_oauth2.scope_aliases.1.alias = api://a.b
    auth_oauth2.scope_aliases.1.scope = mq.tag:management
    auth_oauth2.resource_servers.2.id = api://two.example
    auth_oauth2.resource_servers.2.scope_prefix = ''
    auth_oauth2.resource_servers.2.oauth_provider_id = other
    auth_oauth2.resource_servers.2.require_exp = true
    auth_oauth2.oauth_providers.other.signing_keys.own = @/own.pem
    auth_oauth2.oauth_providers.other.algorithms.1 = RS512
    management.oauth_enabled = true
    management.oauth_client_id = console
    management.oauth_client_secret = hunter2
    management.oauth_resource_servers.mq.label = Staff
    management.oauth_resource_servers.2.id = api://two.example
    management.oauth_resource_servers.2.disabled = true
    management.disable_basic_auth = true";

const TERMS: &str = r#"[
    {rabbit, [{auth_backends, [rabbit_auth_backend_oauth2]}]},
    {rabbitmq_auth_backend_oauth2, [
        {resource_server_id, <<"mq">>}, {issuer, "ISSUER"},
        {discovery_endpoint_path, "about"}, {discovery_endpoint_params, [{<<"appid">>, <<"a b">>}]},
        {key_config, [{cacertfile, "@/ca.pem"}, {depth, 3}, {default_key, <<"file">>},
                      {signing_keys, #{<<"file">> => {pem, <<"PEM">>},
                                       <<"a.b">> => {map, #{<<"kty">> => <<"MAC">>, <<"value">> => <<"hunter2">>}}}}]},
        {extra_scopes_source, <<"roles">>}, {preferred_username_claims, [<<"upn">>]},
        {scope_aliases, #{<<"admin">> => [<<"mq.read:*/*">>, <<"mq.tag:management">>],
                          <<"api://a.b">> => <<"mq.tag:management">>}},
        {resource_servers, #{<<"api://two.example">> =>
            [{scope_prefix, <<>>}, {oauth_provider_id, <<"other">>}, {require_exp, true}]}},
        {oauth_providers, #{<<"other">> =>
            [{signing_keys, #{<<"own">> => {pem_file, "@/own.pem"}}}, {algorithms, [<<"RS512">>]}]}}]},
    {rabbitmq_management, [
        {oauth_enabled, true}, {oauth_client_id, "console"}, {oauth_client_secret, "hunter2"}, {disable_basic_auth, true},
        {oauth_resource_servers, #{<<"mq">> => [{label, "Staff"}], <<"api://two.example">> => [{disabled, true}]}}]}]."#;

#[test]
fn rabbitmqs_keys_and_terms_mean_the_same() {
    let provider = Provider::start();
    let (pki, key) = (&provider.pki, &provider.key);
    provider.serve("/realm/about?appid=a+b", provider.metadata());
    provider.reply(DISCOVERY, Some((404, String::new())));
    let (file, own) = (Signer::new(pki, "file", "ES256"), Signer::new(pki, "own", "RS512"));
    let pem = fs::read_to_string(pki.path("file.pem")).unwrap();
    let fill = |text: &str| pki.fill(text).replace("ISSUER", &provider.issuer).replace("PEM", &pem);
    let second = json!({"aud": "api://two.example", "iss": "any", "scope": "tag:management", "upn": "inherited"});
    let second = provider.claims(second);

    // As in RabbitMQ, `key_config` takes the place of these keys.
    let replaced = "auth_oauth2.signing_keys.own = @/own.pem";
    for (conf, terms) in [(CONF, "[]."), (replaced, TERMS)] {
        let broker = Broker::with_rabbitmq_files(&fill(conf), &fill(terms));
        for (row, (token, expected)) in [
            (provider.token(json!({"scope": "admin", "upn": "zoë"})), Some("zoë")),
            (provider.token(json!({"scope": null, "roles": ["api://a.b"]})), Some("ann")),
            (file.sign_under(json!({"kid": null}), &provider.claims(json!({}))), Some("ann")),
            (own.sign(&second), Some("inherited")),
            (own.sign(&changed(second.clone(), json!({"exp": null}))), None),
            (own.sign(&changed(second.clone(), json!({"aud": ["mq", "api://two.example"]}))), None),
            (own.with("own", "RS256").sign(&second), None),
            (own.sign(&provider.claims(json!({}))), None),
            (key.sign(&second), None),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(whoami(&broker, &token).as_deref(), expected, "row {row} of {conf}");
        }
        let server = json!({
            "id": "mq",
            "label": "Staff",
            "oauth_client_id": "console",
            "oauth_scopes": "openid profile",
            "oauth_provider_url": provider.issuer,
            "oauth_metadata_url": format!("{}/about?appid=a+b", provider.issuer),
        });
        let methods = json!({
            "oauth_enabled": true,
            "oauth_disable_basic_auth": true,
            "oauth_client_id": "console",
            "oauth_scopes": "openid profile",
            "oauth_resource_servers": {"mq": server},
        });
        assert_eq!(broker.anonymous("HTTP").get("auth"), methods);
        let by_password = broker.anonymous("HTTP").login("any", &provider.token(json!({})));
        assert_eq!(by_password.status("GET whoami", Value::Null), 401);
        assert!(broker.log().contains("auth_oauth2.https.depth has no meaning here"));
        assert!(!(broker.ctl(&["environment"]) + &broker.log()).contains("hunter2"));
    }
}

#[test]
fn a_set_up_that_cannot_work_stops_the_start() {
    let pki = Pki::new();
    let toml = |keys: &str| ("a.toml", format!("auth.backends = ['oauth2']\n[auth.oauth2.mq]\n{keys}"));
    let conf =
        |keys: &str| ("a.conf", format!("auth_backends.1 = oauth2\nauth_oauth2.resource_server_id = mq\n{keys}"));
    for ((name, text), expected) in [
        (("a.toml", "auth.backends = ['oauth2']".into()), "there is no resource server"),
        (toml(""), "needs an https issuer, a jwks_uri or keys"),
        (toml("issuer = 'http://idp.invalid'"), "needs an https issuer"),
        (toml("jwks_uri = 'http://idp.invalid'"), "line 3: auth.oauth2.mq.jwks_uri: expected an https URL"),
        (toml("jwks_uri = 'https://a:hunter2@localhost'"), "without a login"),
        (toml("algorithms = ['none']"), "unknown variant `none`"),
        (toml("keys.a = 'hunter2'"), "the key 'a' cannot be used"),
        (toml("key_files.a = 'ca.key'"), "it is a private key"),
        (toml("key_files.a = 'ca.pem'\ndefault_key = 'b'"), "default_key names none"),
        (toml("key_files.a = 'ca.pem'\nconsole.client_id = 'c'"), "the console needs an https issuer"),
        (toml("issuer = 'https://localhost'\nca = 'missing.pem'"), "missing.pem"),
        (conf("auth_oauth2.isuer = a"), "line 3: auth_oauth2.isuer: there is no such key"),
        (conf("auth_oauth2.resource_servers.a.scope_prefx = a"), "there is no such key"),
        (conf("management.oauth_clientid = a"), "there is no such key"),
        (conf("auth_oauth2.algorithms.1 = ES512"), "line 3: auth_oauth2.algorithms.1: unknown variant"),
        (conf("auth_oauth2.default_oauth_provider = a"), "there is no such provider"),
        (conf("auth_oauth2.scope_aliases.1.alias = a"), "it needs both .alias and .scope"),
        (conf("auth_oauth2.https.crl_check = true"), "unsafe to ignore"),
    ] {
        fs::write(pki.path(name), &text).unwrap();
        let ended = Ended::run(leveret(pki.folder()).args(["--check-config", "--config"]).arg(pki.path(name)));
        assert!(ended.code != Some(0) && ended.stderr.contains(expected), "{text}: {ended:?}");
        assert!(!ended.stderr.contains("hunter2"), "{ended:?}");
    }
}
