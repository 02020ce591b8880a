//! The table of all keys that need no other to be understood, and of those that the other files have left untaken.
//!
//! A row has patterns between spaces. In a pattern `a|b` is either word, `*` is any word, `a*` is any word with that
//! start, and a final `**` is any number of words. The first row that matches decides.

use super::entry::{Entries, Entry};
use super::output::Output;
use crate::config::Error;
use Kind::{Bytes, Count, Flag, Millis, Path, Seconds, Text};
use Rule::{Meaningless, Missing, Refused, Set, Unless};

enum Rule {
    /// It is this setting of leveret's.
    Set(&'static str, Kind),
    /// It tunes something that leveret does not have, or does in its own way.
    Meaningless,
    /// leveret lacks what it asks for, and is as safe without.
    Missing,
    /// leveret lacks it, and ignoring it could let someone in, lift a limit or strand messages.
    Refused(&'static str),
    /// These values ask for what leveret does anyway. Any other falls to the rule.
    Unless(&'static [&'static str], &'static Rule),
}

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Path,
    Flag,
    /// Each of these has what to put for 0, which in RabbitMQ often means no limit.
    Count(&'static str),
    Bytes(&'static str),
    Seconds(&'static str),
    Millis(&'static str),
}

const OFF: &[&str] = &["false", "none", "undefined", "infinity"];
const NO_LIMIT: Rule = Refused("there is no such limit");

const KEYS: &[(&str, Rule)] = &[
    // The first user, and definitions
    ("default_user", Set("default_user", Text)),
    ("default_pass", Set("default_pass", Text)),
    ("default_vhost", Set("default_vhost", Text)),
    ("event_exchange.vhost", Set("events.exchange_vhost", Text)),
    ("event_exchange.protocol", Unless(&["amqp_0_9_1"], &Missing)),
    ("default_permissions.configure", Set("default_permissions.configure", Text)),
    ("default_permissions.write", Set("default_permissions.write", Text)),
    ("default_permissions.read", Set("default_permissions.read", Text)),
    ("default_queue_type", Set("default_queue_type", Text)),
    ("cluster_name", Set("cluster_name", Text)),
    (
        "load_definitions management.load_definitions definitions.local.path",
        Unless(&["none"], &Set("load_definitions", Path)),
    ),
    ("definitions.skip_if_unchanged", Set("skip_unchanged_definitions", Flag)),
    (
        "definitions.import_backend",
        Unless(
            &["local_filesystem", "local", "rabbit_definitions_import_local_filesystem"],
            &Refused("definitions are read from files only"),
        ),
    ),
    ("definitions.https|tls|hashing|hashing_algorithm|url|ssl_options.**", Meaningless),
    ("default_users|default_policies|default_limits.**", Refused("put it in a file for load_definitions")),
    // AMQP
    ("heartbeat", Set("amqp.heartbeat", Seconds("off"))),
    ("handshake_timeout", Set("amqp.handshake_timeout", Millis("0s"))),
    ("consumer_timeout", Set("amqp.consumer_timeout", Millis("off"))),
    ("channel_max", Set("amqp.channel_max", Count("65535"))),
    ("session_max_per_connection", Set("amqp.session_max_per_connection", Count("65535"))),
    ("link_max_per_session", Set("amqp.link_max_per_session", Count("65535"))),
    ("frame_max", Set("amqp.frame_max", Bytes("512MiB"))),
    ("max_message_size", Set("amqp.max_message_size", Bytes("0"))),
    ("connection_max ranch_connection_max", Set("amqp.connection_max", Count("0"))),
    ("consumer_max_per_channel", Set("amqp.consumer_max_per_channel", Count("0"))),
    ("proxy_protocol", Set("amqp.proxy_protocol", Flag)),
    ("vhost_max channel_max_per_node cluster_queue_limit cluster_exchange_limit", Unless(OFF, &NO_LIMIT)),
    ("runtime_parameters.limits.*", NO_LIMIT),
    ("default_consumer_prefetch.**", Unless(&["false", "0"], &Missing)),
    ("queue_types|exchange_types.*.enabled", Unless(&["true"], &Missing)),
    ("quorum_queue.initial_cluster_size quorum_cluster_size", Unless(&["3"], &Missing)),
    ("quorum_queue.property_equivalence.* quorum_relaxed_checks_on_redeclaration", Unless(OFF, &Missing)),
    ("message_interceptors.** mqtt.message_interceptors.** incoming_message_interceptors.**", Unless(OFF, &Missing)),
    ("server_properties|trace_vhosts.** reverse_dns_lookups", Unless(OFF, &Missing)),
    ("prevent_startup_if_node_was_reset", Unless(OFF, &Refused("a node that has lost its data would start"))),
    // Logins
    ("auth_cache.cache_ttl", Set("auth.cache.ttl", Millis("1ms"))),
    ("auth_cache.cache_refusals", Unless(OFF, &Missing)),
    ("auth_cache.cached_backend|cache_module|cache_module_args.**", Meaningless),
    ("auth_http.http_method", Set("auth.http.method", Text)),
    ("auth_http.user_path", Set("auth.http.user_url", Text)),
    ("auth_http.vhost_path", Set("auth.http.vhost_url", Text)),
    ("auth_http.resource_path", Set("auth.http.resource_url", Text)),
    ("auth_http.topic_path", Set("auth.http.topic_url", Text)),
    ("auth_http.request_timeout", Unless(OFF, &Set("auth.http.timeout", Millis("1ms")))),
    ("auth_http.ssl_options.cacertfile", Set("auth.http.ca", Path)),
    ("auth_http.ssl_options.certfile", Set("auth.http.certificate", Path)),
    ("auth_http.ssl_options.keyfile", Set("auth.http.key", Path)),
    ("auth_http.ssl_options.password", Set("auth.http.key_password", Text)),
    ("auth_http.ssl_options.cacerts|cert|key.**", Refused("certificates and keys are read from files")),
    (
        "auth_http.ssl_options.crl_check",
        Unless(OFF, &Refused("a service's certificate is not looked up in revocation lists")),
    ),
    (
        "auth_http.ssl_options.sni|server_name_indication auth_http.authorization_failure_disclosure",
        Unless(OFF, &Missing),
    ),
    (
        "auth_http.connection_timeout|ssl_options|ssl_hostname_verification \
         auth_http.ssl_options.@tls|hostname_verification|customize_hostname_check.**",
        Meaningless,
    ),
    ("auth_ldap.log", Unless(OFF, &Missing)),
    (
        "auth_ldap.ssl_options.crl_check",
        Unless(OFF, &Refused("a directory's certificate is not looked up in revocation lists")),
    ),
    (
        "auth_ldap.ssl_options.cert|key|cacerts|verify_fun.**",
        Refused("certificates and keys are read from files, and Erlang code does not run"),
    ),
    (
        "auth_ldap.ssl_options|ssl_hostname_verification auth_ldap.dn_lookup_bind.** \
         auth_ldap.ssl_options.@tls|sni|hostname_verification|customize_hostname_check.**",
        Meaningless,
    ),
    ("rabbitmq_auth_backend_*.**", Refused("there is no such back end")),
    ("ssl_cert_login_*", Meaningless),
    // OAuth 2. Those that a resource server uses have been taken.
    (
        "auth_oauth2.https.crl_check auth_oauth2.oauth_providers.*.https.crl_check",
        Unless(OFF, &Refused("a provider's certificate is not looked up in revocation lists")),
    ),
    (
        "auth_oauth2.https.@tls|@https.** auth_oauth2.oauth_providers.*.https.@tls|@https.** \
         auth_oauth2.@provider|@claims|default_oauth_provider|use_global_locks.** \
         auth_oauth2.oauth_providers.*.id|@provider.**",
        Meaningless,
    ),
    (
        "management.oauth_response_type management.oauth_resource_servers.*.oauth_response_type",
        Unless(&["code"], &Missing),
    ),
    ("management.enable_uaa|uaa_client_id|uaa_client_secret|uaa_location", Unless(OFF, &Missing)),
    (
        "management.oauth_disable_basic_auth|@console.** management.oauth_resource_servers.*.id|index|label|disabled|@console.**",
        Meaningless,
    ),
    ("password_hashing_module", Unless(&["rabbit_password_hashing_sha256"], &Missing)),
    (
        "credential_validator.**",
        Unless(&["rabbit_credential_validator_accept_everything"], &Refused("new passwords are not checked")),
    ),
    ("trust_store.directory|refresh_interval.**", Meaningless),
    (
        "trust_store.**",
        Unless(&["file", "rabbit_trust_store_file_provider"], &Refused("pinned certificates are read from a folder")),
    ),
    ("mqtt|stomp.ssl_cert_login mqtt.ssl_cert_client_id_from", Unless(OFF, &Meaningless)),
    ("web_stomp.use_http_auth", Unless(OFF, &Refused("the login is that of the CONNECT frame"))),
    ("prometheus.authentication.enabled", Unless(OFF, &Refused("metrics need no login"))),
    ("management.restrictions.**", Unless(OFF, &Refused("administrators cannot be restricted"))),
    // TLS. The files and versions are left only if no listener uses them.
    (
        "ssl_options.crl_check *.ssl.crl_check *.*.ssl_opts.crl_check",
        Unless(OFF, &Refused("no listener with these options has verify = verify_peer")),
    ),
    (
        "ssl_options.verify_fun|sni_fun|sni_hosts.** *.ssl.verify_fun|sni_fun|sni_hosts.** *.*.ssl_opts.verify_fun.**",
        Refused("Erlang code does not run"),
    ),
    ("ssl_options", Unless(&["none"], &Refused("expected none"))),
    ("ssl_options.@tls.** management|prometheus|web_mqtt|web_stomp.ssl.@tls|@http.**", Meaningless),
    ("management.listener.ssl_opts management.listener.ssl_opts.@tls.**", Meaningless),
    ("ssl_handshake_timeout ssl_allow_poodle_attack ssl_apps.**", Meaningless),
    // HTTP
    ("management.path_prefix", Set("http.path_prefix", Text)),
    ("prometheus.return_per_object_metrics", Set("metrics.per_object", Flag)),
    ("prometheus.path", Unless(&["/metrics"], &Missing)),
    ("management.cors*|http_log_dir|login_session_timeout|hsts|strict_transport_security.**", Unless(OFF, &Missing)),
    ("management|prometheus|web_mqtt|web_stomp.tcp.@http.** management.listener.server|cowboy_opts.**", Meaningless),
    (
        "management.csp|content_security_policy|headers|http|max_http_body_size|delegate_count|db_cache_multiplier.** \
         management.management_db_cache_multiplier|disable_stats|disable_management_stats|enable_queue_totals \
         management.rates_mode|sample_retention_policies|require_auth_for_api_reference|process_stats_gc_timeout.** \
         management.stats_event_max_backlog management_agent.** prometheus.filter_aggregated_queue_metrics_pattern",
        Meaningless,
    ),
    // MQTT and STOMP
    ("mqtt.vhost", Set("mqtt.vhost", Text)),
    ("mqtt.exchange", Set("mqtt.exchange", Text)),
    ("mqtt.allow_anonymous", Set("mqtt.allow_anonymous", Flag)),
    ("mqtt.default_user", Set("mqtt.anonymous_user", Text)),
    ("mqtt.default_pass", Set("mqtt.anonymous_pass", Text)),
    ("mqtt.prefetch", Set("mqtt.max_inflight", Count("10000"))),
    ("mqtt.max_session_expiry_interval_seconds", Set("mqtt.max_session_expiry", Seconds("1ms"))),
    ("mqtt.subscription_ttl", Set("mqtt.max_session_expiry", Millis("1ms"))),
    ("mqtt.proxy_protocol", Set("mqtt.proxy_protocol", Flag)),
    ("web_mqtt.proxy_protocol", Set("mqtt.ws_proxy_protocol", Flag)),
    ("web_mqtt.ws_path", Set("mqtt.ws_path", Text)),
    ("stomp.default_vhost", Set("stomp.vhost", Text)),
    ("stomp.default_user", Set("stomp.anonymous_user", Text)),
    ("stomp.default_pass", Set("stomp.anonymous_pass", Text)),
    ("stomp.proxy_protocol", Set("stomp.proxy_protocol", Flag)),
    ("web_stomp.proxy_protocol", Set("stomp.ws_proxy_protocol", Flag)),
    ("web_stomp.ws_path", Set("stomp.ws_path", Text)),
    ("stomp.default_topic_exchange", Unless(&["amq.topic"], &Refused("/topic/ is always amq.topic"))),
    ("stomp.default_nack_requeue|trailing_lf mqtt.disconnect_on_unauthorized", Unless(&["true"], &Missing)),
    (
        "stomp.implicit_connect|hide_server_info mqtt.sparkplug web_mqtt|web_stomp.max_connections",
        Unless(OFF, &Missing),
    ),
    ("mqtt.durable_queue_type", Unless(&["classic"], &Refused("replicate subscriptions with an ha-mode policy"))),
    ("web_stomp.ws_frame", Unless(&["text"], &Missing)),
    ("mqtt.max_packet_size_authenticated stomp.max_frame_size", Missing),
    (
        "mqtt.retained_message_store*|mailbox_soft_limit|max_packet_size_unauthenticated|topic_alias_maximum \
         mqtt.ssl_cert_login_* mqtt|stomp.login_timeout mqtt|stomp|web_mqtt|web_stomp.num_*|tcp_listen_options.** \
         web_mqtt|web_stomp.cowboy_*|ws_opts|sockjs_opts|use_file_handle_cache.**",
        Meaningless,
    ),
    // The stream protocol
    ("stream.advertised_host", Set("stream.advertised_host", Text)),
    ("stream.advertised_port", Set("stream.advertised_port", Count("0"))),
    ("stream.advertised_tls_host", Set("stream.advertised_tls_host", Text)),
    ("stream.advertised_tls_port", Set("stream.advertised_tls_port", Count("0"))),
    ("stream.frame_max", Set("stream.frame_max", Bytes("512MiB"))),
    ("stream.heartbeat", Set("stream.heartbeat", Seconds("off"))),
    ("stream.initial_credits|credits_required_for_unblocking|ssl_cert_login|num_*|tcp_listen_options.**", Meaningless),
    // The log
    ("log.file.rotation.size", Set("log.max_size", Bytes("1TiB"))),
    ("log.file.rotation.count", Set("log.max_files", Count("1"))),
    ("log.syslog|exchange|journald log.syslog|exchange|journald.enabled", Unless(OFF, &Missing)),
    (
        "log.console|file|syslog|exchange|journald|default|connection|channel|queue|mirroring|federation.** \
         log.upgrade|ra|ldap|prelaunch|summarize_process_state|error_logger_format_depth.** log_levels.**",
        Meaningless,
    ),
    // The cluster
    ("cluster_formation.node_cleanup.only_log_warning", Unless(&["true"], &Missing)),
    (
        "cluster_formation.k8s|dns|classic_config|aws|consul|etcd|peer_discovery_*|proxy|node_cleanup.** \
         cluster_formation.randomized_startup_delay_range|registration|perform_registration|internal_lock_retries.** \
         cluster_formation.lock_retry_*|discovery_retry_* cluster_partition_handling.** cluster_keepalive_interval \
         distribution.listener.port_range.max net_ticktime autoheal_state_transition_timeout",
        Meaningless,
    ),
    ("cluster_tags|node_tags.** raft|ra|stream|osiris.data_dir mnesia.dir", Missing),
    // Other plugins
    ("stream.replication.** stream.read_ahead shovel.**", Meaningless),
    ("stream|amqp1_0|event_exchange|tracing|federation|aws|rabbitmq_*.**", Missing),
    // Erlang, and RabbitMQ's own storage and statistics
    (
        "hipe_compile hipe_modules.** erlang.K num_acceptors.tcp|ssl num_tcp_acceptors num_ssl_acceptors \
         tcp_listen_options.** socket_writer.gc_threshold writer_gc_threshold collect_statistics \
         collect_statistics_interval vm_memory_high_watermark_paging_ratio vm_memory_calculation_strategy \
         memory_monitor_interval disk_monitor_* background_gc_* delegate_count default_worker_pool_size \
         mirroring_* mnesia_table_loading_* msg_store_*.** message_store_shutdown_timeout queue_index_* fhc_* \
         lazy_queue_explicit_gc_run_operation_threshold queue_explicit_gc_run_operation_threshold \
         backing_queue_module classic_queue*.** quorum_*.** queue_master_locator queue_leader_locator \
         credit_flow_default_credit.** channel_operation_timeout channel_tick_interval vhost_restart_strategy \
         vhost_process_* dead_letter_worker_* stream_* tracking_execution_timeout track_auth_attempt_source \
         initial_frame_max halt_on_upgrade_failure \
         deprecated_features.permit.* permit_deprecated_features.** forced_feature_flags_on_init.** \
         metadata_store.** khepri*.** raft.** product.name|version product_name product_version license_line motd_file \
         config_entry_decoder.** credentials_obfuscation*.** \
         kernel|sasl|lager|mnesia|os_mon|ra|aten|osiris|ssl|syslog|sysmon_handler|amqp_client.**",
        Meaningless,
    ),
];

/// The words that `@NAME` stands for in a pattern.
const GROUPS: [(&str, &str); 6] = [
    (
        "@tls",
        "certfile|keyfile|cacertfile|password|verify|fail_if_no_peer_cert|versions|depth|ciphers|eccs|dh|dhfile|\
         cert|key|cacerts|honor_*|client_renegotiation|secure_renegotiate|reuse_session*|crl_*|log_*|psk_identity|\
         bypass_pem_cache|signature_algs*|server_name_indication|hibernate_after",
    ),
    ("@https", "peer_verification|hostname_verification"),
    (
        "@provider",
        "issuer|accepted_issuers|jwks_uri|jwks_url|default_key|signing_keys|algorithms|discovery_endpoint_path|\
         discovery_endpoint_params|authorization_endpoint|token_endpoint|end_session_endpoint",
    ),
    (
        "@claims",
        "scope_prefix|scope_aliases|additional_scopes_key|preferred_username_claims|resource_server_type|verify_aud|\
         require_exp",
    ),
    (
        "@console",
        "oauth_client_id|oauth_client_secret|oauth_scopes|oauth_provider_url|oauth_metadata_url|\
         oauth_initiated_logon_type|oauth_authorization_endpoint_params|oauth_token_endpoint_params",
    ),
    ("@http", "backlog|compress|*_timeout|max_keepalive|max_connections|cowboy_opts|nodelay"),
];

pub fn translate(entries: &Entries, out: &mut Output) -> Result<(), Error> {
    for entry in entries.left() {
        let row = KEYS.iter().find(|(patterns, _)| patterns.split(' ').any(|pattern| matches(pattern, &entry.key)));
        let (_, rule) = row.ok_or_else(|| entry.error("there is no such key"))?;
        rule.apply(entry, out)?;
    }
    Ok(())
}

fn matches(pattern: &str, key: &str) -> bool {
    // A name may have a dot in it, after a backslash.
    let key = key.replace(r"\.", "_");
    let mut words = key.split('.');
    for choices in pattern.split('.') {
        if choices == "**" {
            return true;
        } else if !words.next().is_some_and(|word| is_among(word, choices)) {
            return false;
        }
    }
    words.next().is_none()
}

fn is_among(word: &str, choices: &str) -> bool {
    choices.split('|').any(|choice| match (GROUPS.iter().find(|&&(name, _)| name == choice), choice.split_once('*')) {
        (Some((_, group)), _) => is_among(word, group),
        (None, Some((start, end))) => word.starts_with(start) && word.ends_with(end),
        (None, None) => word == choice,
    })
}

impl Rule {
    fn apply(&self, entry: &Entry, out: &mut Output) -> Result<(), Error> {
        match *self {
            Set("load_definitions", _)
                if out.get("load_definitions").is_some_and(|set| *set != entry.path().into()) =>
            {
                return Err(
                    entry.error("another key names other definitions; put both files in a folder, and name that")
                );
            }
            Set(key, kind) => out.set(entry, key, kind.convert(entry)?)?,
            Meaningless => out.note_meaningless(entry),
            Missing => out.note_missing(entry),
            Refused(reason) => return Err(entry.error(format_args!("not supported, and unsafe to ignore: {reason}"))),
            Unless(usual, _) if usual.iter().any(|value| entry.is(value)) => {}
            Unless(_, otherwise) => otherwise.apply(entry, out)?,
        }
        Ok(())
    }
}

impl Kind {
    fn convert(self, entry: &Entry) -> Result<toml::Value, Error> {
        Ok(match self {
            Text => entry.value.as_str().into(),
            Path => entry.path().into(),
            Flag => entry.flag()?.into(),
            Count(zero) | Bytes(zero) | Seconds(zero) | Millis(zero) if entry.is("0") => zero.into(),
            Count(_) | Seconds(_) | Millis(_) if OFF.iter().any(|word| entry.is(word)) => "off".into(),
            Count(_) => entry.number()?.into(),
            Bytes(_) => entry.number().map_or_else(|_| entry.value.as_str().into(), Into::into),
            Seconds(_) => format!("{}s", entry.number()?).into(),
            // People write a very long time for none.
            Millis(_) if entry.number()? > crate::config::values::LONGEST_TIMEOUT.as_millis() as i64 => "365d".into(),
            Millis(_) => format!("{}ms", entry.number()?).into(),
        })
    }
}
