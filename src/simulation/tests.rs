//! The scenarios.

use std::time::Duration;

use super::ledger::now;
use super::topology::Route;
use super::world::World;
use super::{audit, schedule, seeds};

const SECOND: Duration = Duration::from_secs(1);

fn faults(seed: u64) {
    let mut world = World::new(seed);
    schedule::run(&mut world);
    audit::run(&mut world);
}

#[test]
fn no_fault_breaks_a_promise() {
    seeds::run("no_fault_breaks_a_promise", seeds::chosen(0..36), faults);
}

#[test]
fn a_seed_replays() {
    for seed in seeds::chosen(0..3) {
        let logs = seeds::run("a_seed_replays", [seed; 2].into_iter(), faults);
        let difference = logs[0].lines().zip(logs[1].lines()).find(|(first, second)| first != second);
        assert_eq!(difference, None, "seed {seed}");
    }
}

/// Even seeds are slow from the start, and odd ones become so all at once.
#[test]
fn slow_links_and_disks_cost_no_leader_and_no_publish() {
    let logs = seeds::run("slow_links_and_disks_cost_no_leader_and_no_publish", seeds::chosen(0..8), |seed| {
        let (round_trip, sync_time) = [(500, 5000), (500, 0), (0, 5000), (230, 600)][seed as usize / 2 % 4];
        let (delay, sync_time) = (Duration::from_millis(round_trip / 2), Duration::from_millis(sync_time));
        let (mut world, from_the_start) = (World::new(seed), seed % 2 == 0);
        if from_the_start {
            world.network.lock().delay = delay;
        }
        world.form(3, if from_the_start { sync_time } else { Duration::ZERO });
        world.network.lock().delay = delay;
        world.nodes.iter_mut().for_each(|node| node.disk.sync_time = sync_time);
        world.run_for(30 * SECOND);
        world.await_flow(&[0, 1, 2], &Route::ALL);

        // The one node of the classic queue stays, so that nothing has a reason to be refused.
        tracing::warn!("FAULT");
        world.nodes[1].cut_power();
        world.await_flow(&[0, 2], &Route::ALL);
        world.start(1);
        world.await_flow(&[1], &Route::ALL);
        // Or consumers that wait for a commit of each message would take long over the backlog.
        world.network.lock().delay = Duration::ZERO;
        world.nodes.iter_mut().for_each(|node| node.disk.sync_time = Duration::ZERO);
        audit::run(&mut world);
        assert_eq!(world.clients.ledger.lock().nacks, 0, "publishes have been refused");
    });
    for before_the_fault in logs.iter().filter_map(|log| log.split("FAULT").next()) {
        assert!(!before_the_fault.contains("lost a group's majority"), "{before_the_fault}");
    }
}

#[test]
fn a_leader_is_replaced_within_three_seconds_where_all_is_fast() {
    seeds::run("a_leader_is_replaced_within_three_seconds_where_all_is_fast", seeds::chosen(0..6), |seed| {
        let mut world = World::new(seed);
        world.form(3, Duration::from_millis(5));
        let pause = Duration::from_millis(world.random.u64(1000..2000));
        world.run_for(pause);
        let (leader, began) = (world.leader_of("unique").unwrap(), now());
        let others = Vec::from_iter((0..3).filter(|&node| node != leader));
        match seed % 6 {
            0 => world.nodes[leader].kill(),
            1 => world.nodes[leader].cut_power(),
            2 => world.nodes[leader].process.iter_mut().for_each(|process| process.is_frozen = true),
            3 => world.separate(&[leader], &others),
            4 => world.network.lock().stalled.extend(others.iter().map(|&other| (leader, other))),
            _ => world.network.lock().stalled.extend(others.iter().map(|&other| (other, leader))),
        }
        world.await_flow(&others, &[Route::Deduplicated]);
        world.run_for(3 * SECOND);
        let ledger = world.clients.ledger.lock();
        let waits = ledger.confirmed().filter(|(_, sent)| sent.route == Route::Deduplicated && sent.node != leader);
        let longest = waits.filter_map(|(_, sent)| Some(sent.confirmed?.saturating_sub(sent.at.max(began)))).max();
        assert!(longest.unwrap() < 3 * SECOND, "a confirm took {longest:?}");
    });
}

#[test]
fn a_handover_repeats_no_message() {
    seeds::run("a_handover_repeats_no_message", seeds::chosen(0..4), |seed| {
        let mut world = World::new(seed);
        world.network.lock().delay = Duration::from_millis([0, 100][seed as usize % 2]);
        world.form(3, Duration::from_millis([10, 700][seed as usize / 2 % 2]));
        for (node, drained) in [(1, true), (1, false), (2, true), (2, false)] {
            let cluster = world.process(node).cluster.clone();
            let drain = world.process(node).runtime.spawn(async move { cluster.set_drained(drained).await });
            world.finish(drain).unwrap();
            world.run_for(3 * SECOND);
        }
        for (queue, ids) in audit::run(&mut world) {
            assert_eq!(audit::repeats(&ids), [0; 0], "in {queue}");
        }
    });
}
