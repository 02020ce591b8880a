//! What operators are told of queues that nobody serves.

use std::time::Duration;

use super::*;

/// By then a node has told the others its queues' depths. Only a listing would show that, and it would fetch them itself.
pub const TOLD: Duration = Duration::from_secs(2);

/// The series of these metrics on the nodes, sorted.
fn series(nodes: &[&Broker], path: &str, names: &[&str]) -> Vec<String> {
    let pages =
        String::from_iter(nodes.iter().map(|node| node.anonymous("metrics").send(&format!("GET {path}"), "").text));
    let lines = pages.lines().filter_map(|line| line.strip_prefix("rabbitmq_"));
    let wanted = lines.filter(|line| names.contains(&line.split(['{', ' ']).next().unwrap()));
    let mut all = Vec::from_iter(wanted.map(|line| line.replace(r#"vhost="/",queue="#, "")));
    all.sort();
    all
}

#[test]
fn the_last_known_figures_need_no_listing_and_outlast_a_restart() {
    let mut cluster = Cluster::start(3);
    let single = replicated("single", "quorum", json!({"x-quorum-initial-group-size": 1}));
    cluster[0].client().run([queue("classic"), quorum("quorum"), single]);
    store(&cluster[0], "classic", "a b");
    store(&cluster[0], "single", "a b c");
    store(&cluster[0], "quorum", "a b c d");
    std::thread::sleep(TOLD);
    let depths = ["queue_messages", "queue_stale"];
    cluster[0].kill();
    let expected = [
        r#"queue_messages{"classic"} 2"#,
        r#"queue_messages{"quorum"} 4"#,
        r#"queue_messages{"single"} 3"#,
        r#"queue_stale{"classic"} 1"#,
        r#"queue_stale{"quorum"} 0"#,
        r#"queue_stale{"single"} 1"#,
    ];
    eventually(expected.join("\n"), || series(&[&cluster[1], &cluster[2]], "/metrics/per-object", &depths).join("\n"));
    store(&cluster[2], "quorum", "e");
    std::thread::sleep(TOLD);
    cluster[1].kill();

    for restart in [|_: &mut Broker| (), Broker::restart, Broker::crash] {
        restart(&mut cluster[2]);
        let (node, http) = (&cluster[2], cluster[2].http());
        let expected = "classic\t2\t2\ttrue\nquorum\t5\t5\ttrue\nsingle\t3\t3\ttrue\n";
        eventually(expected.into(), || node.script("list_queues -s name messages messages_ready stale"));
        assert!(node.script("list_queues").contains("Queues with stale figures, the last known or else empty: 3."));
        for totals in [&http.get("overview")["queue_totals"], &http.get("vhosts")[0]] {
            assert_eq!((&totals["messages"], &totals["stale"]), (&json!(10), &json!(true)));
        }
        assert_eq!(http.get("queues/%2F/classic")["message_bytes"], 2);
        assert_eq!(series(&[node], "/metrics", &depths), ["queue_messages 10", "queue_stale 3"]);
    }

    (0..2).for_each(|node| cluster.resume(node));
    eventually("2\tfalse\n5\tfalse\n3\tfalse\n".into(), || cluster[2].script("list_queues -s messages stale"));
    assert_eq!(cluster[2].http().get("overview")["queue_totals"].get("stale"), None);
}

#[test]
fn what_was_never_heard_of_is_unknown_and_the_doctor_names_the_cause_first() {
    let mut cluster = Cluster::start(2);
    let names = Vec::from_iter((0..8).map(|number| format!("q{number}")));
    cluster[0].client().run(names.iter().map(|name| quorum(name)));
    let lost = cluster.add("");
    cluster.join(lost, 0);
    cluster[lost].client().run([queue("q")]);
    store(&cluster[lost], "q", "a");
    cluster[lost].kill();
    let newcomer = cluster.add("");
    cluster.join(newcomer, 0);

    let (node, marks) = (&cluster[newcomer], ["queue_messages", "queue_unknown"]);
    let queue = node.http().get("queues/%2F/q");
    assert_eq!((&queue["stale"], queue.get("messages"), queue.get("consumers")), (&json!(true), None, None));
    assert_eq!(node.http().get("overview")["queue_totals"]["queues_unknown"], 1);
    assert!(node.script("list_queues -s").starts_with("q\t\nq0\t0\n"));
    (0..2).for_each(|node| cluster[node].kill());
    let node = &cluster[newcomer];
    let of_q = || series(&[node], "/metrics/per-object", &marks).into_iter().filter(|line| line.contains(r#""q""#));
    eventually(vec![r#"queue_unknown{"q"} 1"#.to_owned()], || of_q().collect());

    node.script("set_disk_free_limit 1PiB");
    eventually(true, || node.try_ctl(&["doctor"]).stdout.matches("Node n").count() == 3);
    let doctor = node.try_ctl(&["doctor", "-q"]);
    let lines = doctor.stdout.lines().filter(|line| !line.starts_with("  ") || line.starts_with("  - "));
    let starts = [
        &["critical: Node n"; 3][..],
        &["  - This node reaches no majority"],
        &["  - No majority, with 0 of 3 replicas"; 4],
        &["  - 4 more queues without a leader", "  - Its only node, n2,", "critical: The node is low on disk"],
    ];
    let (lines, starts) = (Vec::from_iter(lines), starts.concat());
    assert!(
        lines.len() == starts.len() && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{doctor:?}"
    );
    assert!(doctor.code == Some(2) && doctor.stdout.contains("force_new_cluster"));
}
