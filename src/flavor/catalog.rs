//! RabbitMQ's plugins, and what each comes to here.

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    /// It can be switched on and off.
    Switchable,
    /// What it does needs no plugin here.
    BuiltIn,
    Lacking,
}

const PREFIX: &str = "rabbitmq_";
const SWITCHABLE: &str = "event_exchange management mqtt prometheus stomp stream web_mqtt web_stomp";
const BUILT_IN: &str = "amqp1_0 auth_backend_cache auth_backend_http auth_backend_ldap auth_backend_oauth2 \
    auth_mechanism_ssl consistent_hash_exchange delayed_message_exchange management_agent peer_discovery_common \
    peer_discovery_k8s random_exchange shovel shovel_management shovel_prometheus stream_common stream_management \
    exchange_federation federation federation_common federation_management federation_prometheus queue_federation \
    trust_store web_dispatch";
const LACKING: &str = "auth_backend_internal_loopback aws jms_topic_exchange peer_discovery_aws \
    peer_discovery_consul peer_discovery_etcd recent_history_exchange sharding \
    top tracing web_mqtt_examples web_stomp_examples";

/// Plugins that bring a switchable one along. Each comes before the row of the one that it needs.
const DEPENDENCIES: [(&str, &str); 12] = [
    ("federation_management", "management"),
    ("shovel_management", "management"),
    ("stream_management", "management"),
    ("stream_management", "stream"),
    ("top", "management"),
    ("tracing", "management"),
    ("federation_prometheus", "prometheus"),
    ("shovel_prometheus", "prometheus"),
    ("web_mqtt_examples", "web_mqtt"),
    ("web_mqtt", "mqtt"),
    ("web_stomp_examples", "web_stomp"),
    ("web_stomp", "stomp"),
];

/// By RabbitMQ's names.
pub fn all() -> impl Iterator<Item = (String, Support)> {
    let kinds = [(SWITCHABLE, Support::Switchable), (BUILT_IN, Support::BuiltIn), (LACKING, Support::Lacking)];
    kinds
        .into_iter()
        .flat_map(|(names, support)| names.split(' ').map(move |name| (format!("{PREFIX}{name}"), support)))
}

/// Those that are always there, without RabbitMQ's prefix.
pub fn built_in() -> impl Iterator<Item = &'static str> {
    BUILT_IN.split(' ')
}

/// `None` if RabbitMQ comes with no such plugin.
pub fn support(name: &str) -> Option<Support> {
    all().find(|(known, _)| known == name).map(|(_, support)| support)
}

/// These plugins, and those that they bring along.
pub fn with_dependencies(listed: &BTreeSet<String>) -> BTreeSet<String> {
    let mut names = listed.clone();
    for (plugin, needed) in DEPENDENCIES {
        if names.contains(&format!("{PREFIX}{plugin}")) {
            names.insert(format!("{PREFIX}{needed}"));
        }
    }
    names
}
