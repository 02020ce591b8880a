//! The names that the program answers to, and the commands that it has under each.

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};

use super::args::Args;
use super::unsupported::{self, Answer};
use crate::protocol::amqp::RABBITMQ_VERSION;

/// The commands that `rabbitmqctl` and `rabbitmq-diagnostics` both have. Of the others, `rabbitmqctl` has those that are
/// in no list below, and so leveret's own too.
const SHARED: &str = "activate_free_disk_space_monitoring autocomplete check_if_any_deprecated_features_are_used \
    cluster_status deactivate_free_disk_space_monitoring doctor environment has_reached_target_cluster_size \
    list_bindings list_channels list_ciphers list_connections list_consumers list_deprecated_features list_exchanges \
    list_feature_flags list_global_parameters list_hashes list_node_auth_attempt_stats list_operator_policies \
    list_parameters list_permissions list_policies list_queues list_topic_permissions list_unresponsive_queues \
    list_user_limits list_user_permissions list_user_topic_permissions list_users list_vhost_limits list_vhosts \
    node_health_check peek ping report federation_status schema_info shovel_status status version wait";
const DIAGNOSTICS: &str = "alarms certificates check_alarms check_certificate_expiration \
    check_for_quorum_queues_without_an_elected_leader check_if_cluster_has_classic_queue_mirroring_policy \
    check_if_metadata_store_is_initialized check_if_metadata_store_is_initialized_with_data \
    check_if_new_quorum_queue_replicas_have_finished_initial_sync check_if_node_is_mirror_sync_critical \
    check_if_node_is_quorum_critical check_local_alarms check_port_connectivity check_port_listener \
    check_protocol_listener check_running check_virtual_hosts cipher_suites command_line_arguments \
    consume_event_stream coordinator_status disable_auth_attempt_source_tracking discover_peers \
    enable_auth_attempt_source_tracking erlang_cookie_hash erlang_cookie_sources erlang_version is_booting is_running \
    list_network_interfaces list_operator_policies_with_classic_queue_mirroring list_policies_that_match \
    list_policies_with_classic_queue_mirroring listeners log_location log_tail log_tail_stream maybe_stuck \
    memory_breakdown message_size_stats metadata_store_status observer os_env quorum_status reclaim_quorum_memory \
    remote_shell reset_node_auth_attempt_metrics resolve_hostname resolver_info runtime_thread_stats server_version \
    tls_versions";
const PLUGINS: &str = "autocomplete directories disable enable is_enabled list set version";
const QUEUES: &str = "add_member autocomplete check_if_cluster_has_classic_queue_mirroring_policy \
    check_if_new_quorum_queue_replicas_have_finished_initial_sync check_if_node_is_mirror_sync_critical \
    check_if_node_is_quorum_critical delete_member force_checkpoint grow \
    list_operator_policies_with_classic_queue_mirroring list_policies_with_classic_queue_mirroring peek quorum_status \
    rebalance reclaim_quorum_memory shrink";
const STREAMS: &str = "add_replica coordinator_status delete_replica grow list_stream_tracking quorum_status \
    reset_offset restart_stream set_stream_retention_policy shrink";
/// `rabbitmqctl` has these too.
const STREAM_CLIENTS: &str = "activate_stream_consumer add_super_stream delete_super_stream list_stream_connections \
    list_stream_consumer_groups list_stream_consumers list_stream_group_consumers list_stream_publishers";
const UPGRADE: &str = "await_online_quorum_plus_one await_online_synchronized_mirror drain \
    has_reached_target_cluster_size post_upgrade revive";

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Leveretctl,
    Ctl,
    Diagnostics,
    Plugins,
    Queues,
    Streams,
    Upgrade,
}

pub enum Request {
    Run(Box<Args>),
    /// A command of RabbitMQ's that does nothing here.
    Answer(Answer),
}

impl Tool {
    const LINKS: [Self; 6] = [Self::Ctl, Self::Diagnostics, Self::Plugins, Self::Queues, Self::Streams, Self::Upgrade];

    pub fn named(program: &str) -> Self {
        Self::LINKS.into_iter().find(|tool| tool.name() == program).unwrap_or(Self::Leveretctl)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Leveretctl => "leveretctl",
            Self::Ctl => "rabbitmqctl",
            Self::Diagnostics => "rabbitmq-diagnostics",
            Self::Plugins => "rabbitmq-plugins",
            Self::Queues => "rabbitmq-queues",
            Self::Streams => "rabbitmq-streams",
            Self::Upgrade => "rabbitmq-upgrade",
        }
    }

    fn has(self, command: &str) -> bool {
        let is_in = |list: &str| list.split(' ').any(|name| name == command);
        match self {
            Self::Leveretctl => is_in(SHARED) || !is_in(PLUGINS),
            Self::Ctl => is_in(SHARED) || ![DIAGNOSTICS, PLUGINS, QUEUES, STREAMS, UPGRADE].into_iter().any(is_in),
            Self::Diagnostics => is_in(SHARED) || is_in(DIAGNOSTICS),
            Self::Plugins => is_in(PLUGINS),
            Self::Queues => is_in(QUEUES),
            Self::Streams => is_in(STREAMS) || is_in(STREAM_CLIENTS),
            Self::Upgrade => is_in(UPGRADE),
        }
    }

    pub fn command_line(self) -> clap::Command {
        let all = Args::command();
        let commands = all.get_subcommands().cloned().chain(unsupported::commands());
        clap::Command::new(self.name())
            .version(if self == Self::Leveretctl { env!("CARGO_PKG_VERSION") } else { RABBITMQ_VERSION })
            .about("Inspects and controls a leveret node")
            .args(all.get_arguments().cloned())
            .subcommands(commands.filter(|command| self.has(command.get_name())))
            .args_override_self(true)
            .subcommand_required(true)
            .arg_required_else_help(true)
    }

    /// Reads the process's arguments.
    pub fn parse(self) -> Result<Request, clap::Error> {
        let matches = self.command_line().try_get_matches()?;
        if let Some(answer) = matches.subcommand_name().and_then(unsupported::answer) {
            return Ok(Request::Answer(answer));
        }
        let mut args = Args::from_arg_matches(&matches)?;
        args.global.has_timeout = matches.value_source("timeout") == Some(ValueSource::CommandLine);
        Ok(Request::Run(args.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_command_exists_and_every_command_line_is_sound() {
        let all = [Tool::Leveretctl, Tool::Plugins].map(Tool::command_line);
        for name in [SHARED, DIAGNOSTICS, PLUGINS, QUEUES, STREAMS, STREAM_CLIENTS, UPGRADE]
            .iter()
            .flat_map(|list| list.split(' '))
        {
            assert!(all.iter().any(|tool| tool.find_subcommand(name).is_some()), "{name}");
        }
        all.into_iter().for_each(clap::Command::debug_assert);
    }
}
