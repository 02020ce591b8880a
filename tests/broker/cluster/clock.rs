//! One node's wall clock is wrong, and leadership moves.

use super::*;
use crate::clock::{DAY, assert_nothing_is_early_or_stuck, set_deadlines};

/// Node 1 has `clock` from its first start on, and leads the queues.
fn start(clock: &WallClock) -> Cluster {
    let mut cluster = Cluster::start(1);
    cluster.add("");
    cluster[1].terminate();
    cluster[1].wipe();
    cluster[1].resume_wrapped(&clock.wrapper());
    cluster.join(1, 0);
    let cluster = cluster.grown(1, "");
    set_deadlines(&cluster[1], |name, arguments| replicated(name, "quorum", arguments));
    cluster
}

#[test]
fn a_step_on_the_leader_reaches_neither_it_nor_its_successor() {
    let clock = WallClock::new();
    let mut cluster = start(&clock);
    for step in [-DAY, DAY] {
        clock.set(step);
        assert_nothing_is_early_or_stuck(&cluster[1]);
    }
    cluster[1].terminate();
    assert_nothing_is_early_or_stuck(&cluster[2]);
}

#[test]
fn a_node_that_joins_under_a_wrong_clock_takes_the_time_of_the_cluster() {
    let clock = WallClock::new();
    clock.set(-DAY);
    let mut cluster = start(&clock);
    cluster[1].terminate();
    assert_nothing_is_early_or_stuck(&cluster[0]);
}

#[test]
fn so_does_one_that_reboots_under_a_wrong_clock() {
    let clock = WallClock::new();
    let mut cluster = start(&clock);
    cluster[1].terminate();
    cluster[1].forget_boot();
    clock.set(DAY);
    cluster[1].resume_wrapped(&clock.wrapper());
    await_log(&cluster[1], "the broker clock is set to that of the cluster");
    for node in [0, 2] {
        cluster[node].ctl(&["drain"]);
    }
    eventually(json!("n1"), || cluster[1].api("GET queues/%2F/hour", Value::Null).1["leader"].take());
    assert_nothing_is_early_or_stuck(&cluster[1]);
}
