//! RabbitMQ's commands that do nothing here, and why. Those whose purpose is met all the same succeed.

use std::io::{self, Write};

use clap::Arg;

use super::failure::{Exit, Failure};

/// Names with spaces between them, and what they answer.
type Row = (&'static str, &'static str);

const NEEDLESS: &[Row] = &[
    ("force_gc reclaim_quorum_memory", "leveret has no garbage collector, and frees memory at once"),
    ("force_checkpoint", "leveret takes checkpoints and cuts its logs by itself"),
    ("force_boot", "nodes start in any order; for a majority that is gone for good, see force_new_cluster"),
    ("activate_stream_consumer", "a group always has an active member, and one that does not answer is closed"),
    ("reconcile_vhosts", "every vhost runs on every node"),
    (
        "await_online_synchronized_mirror check_if_node_is_mirror_sync_critical",
        "RabbitMQ 4 does nothing either; use check_if_node_is_quorum_critical or await_online_quorum_plus_one",
    ),
];

const UNSUPPORTED: &[Row] = &[
    (
        "erlang_version eval eval_file exec maybe_stuck observer remote_shell resolver_info runtime_thread_stats",
        "leveret does not run on Erlang",
    ),
    ("schema_info force_standalone_khepri_boot", "leveret has neither Mnesia nor Khepri; see force_new_cluster"),
    (
        "decode decrypt_conf_value encode encrypt_conf_value list_ciphers list_hashes",
        "leveret reads no encrypted settings; pass a secret in a variable",
    ),
    (
        "add_member add_replica delete_member delete_replica grow shrink",
        "replicas follow each queue's policy, such as target-group-size, and forget_cluster_node replaces a node's",
    ),
    ("remove_classic_queue_mirroring_from_policies", "those keys replicate queues here; remove them with set_policy"),
    ("change_cluster_node_type rename_cluster_node", "reset the node, and have it join again"),
    ("update_cluster_nodes discover_peers", "a node finds its peers by itself; see environment and cluster_status"),
    ("coordinator_status restart_stream", "a stream is replicated as any queue is; see stream_status"),
    ("set_stream_retention_policy", "set max-age or max-length-bytes with set_policy or alter_queue"),
    (
        "activate_free_disk_space_monitoring deactivate_free_disk_space_monitoring",
        "the disk is always watched; move its alarm with set_disk_free_limit",
    ),
    (
        "disable_auth_attempt_source_tracking enable_auth_attempt_source_tracking list_node_auth_attempt_stats \
         reset_node_auth_attempt_metrics",
        "the counts are in the metrics and at /api/auth/attempts/NODE, and the log has each refused login's address",
    ),
    ("consume_event_stream", "use events --follow, or bind a queue to amq.rabbitmq.event"),
    ("erlang_cookie_hash", "a hash would help to guess the cookie; compare the files"),
    ("erlang_cookie_sources", "the tools use --erlang-cookie, RABBITMQ_ERLANG_COOKIE or else ~/.erlang.cookie"),
    (
        "list_amqp10_connections list_mqtt_connections list_stomp_connections",
        "list_connections has them all, with the column protocol",
    ),
    ("list_network_interfaces", "ask the system, as with `ip address`"),
    ("rotate_logs", "the log rotates by size, and SIGHUP reopens its file"),
    ("autocomplete", "the package has completions for bash, zsh and fish"),
];

pub struct Answer {
    succeeds: bool,
    text: String,
}

fn all() -> impl Iterator<Item = (&'static str, Answer)> {
    let of = |rows: &'static [Row], succeeds: bool, verdict: &'static str| {
        rows.iter().flat_map(move |(names, why)| {
            names.split(' ').map(move |name| (name, Answer { succeeds, text: format!("{name} {verdict}: {why}") }))
        })
    };
    of(NEEDLESS, true, "has nothing to do").chain(of(UNSUPPORTED, false, "is not supported"))
}

/// They take any arguments, and the list of commands leaves them out.
pub fn commands() -> impl Iterator<Item = clap::Command> {
    let rest = Arg::new("arguments").num_args(0..).allow_hyphen_values(true).trailing_var_arg(true);
    all().map(move |(name, answer)| clap::Command::new(name).about(answer.text).hide(true).arg(rest.clone()))
}

pub fn answer(command: &str) -> Option<Answer> {
    all().find(|(name, _)| *name == command).map(|(_, answer)| answer)
}

impl Answer {
    pub fn give(self) -> Result<(), Failure> {
        if !self.succeeds {
            return Err(Exit::Usage.because(self.text));
        }
        _ = writeln!(io::stderr(), "{}", self.text);
        Ok(())
    }
}
