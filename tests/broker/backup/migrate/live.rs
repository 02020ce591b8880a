//! A move with no stop.

use super::*;

#[test]
fn consumers_move_first_and_finish_brings_the_rest() {
    let (source, mut target) = (Broker::start(), Broker::start());
    source.ctl(&["set_policy", "limit", "^jobs$", r#"{"max-length": 1000}"#]);
    let mut publisher = source.client();
    publisher.run([queue("jobs"), queue("idle"), typed("log", "stream"), queue("brief").with(AutoDelete)]);
    ["jobs", "idle", "log", "brief"].into_iter().for_each(|name| fill(&source, name, 0..3, 1));
    let links = |broker: &Broker| broker.script("federation_status -s").matches("\trunning\t").count();
    assert!(migrate(&source, &target, &["--live", "--dry-run"]).stdout.contains("jobs\t3\t0\t3\twould be federated"));
    assert_eq!(target.script("list_parameters -s"), "");

    let ended = migrate(&source, &target, &["--live"]);
    assert!(ended.stderr.contains("still connected to the source: 1\n  /\tguest\t127.0.0.1:"), "{ended:?}");
    assert_eq!(
        ended.stdout,
        "/\tbrief\t3\t0\t3\twaits for --finish\n/\tidle\t3\t0\t3\tfederated\n/\tjobs\t3\t0\t3\tfederated\n/\tlog\t3\t0\t\twaits for --finish\n"
    );
    target.crash();
    eventually(2, || links(&target));
    assert_eq!(target.http().get("queues/%2F/jobs")["policy"], "limit");
    let mut consumer = target.client();
    consumer.run([consume("jobs", "c").with(NoAck)]);
    fill(&source, "jobs", 3..5, 1);
    assert_eq!(numbers(&consumer.receive(5)), [0, 1, 2, 3, 4]);

    // What a client still holds there keeps the links.
    publisher.run([get("idle")]);
    migrate(&source, &target, &["--finish"]).assert_fails(75, "not shown to be empty");
    eventually(2, || links(&target));
    drop(publisher);
    source.client().await_ready("idle", 1);
    migrate(&source, &target, &["--live", "--finish"]).assert_fails(0, "still connected to the source: 0");
    assert_eq!((target.script("list_parameters -s"), links(&target)), (String::new(), 0));
    assert_eq!(
        [take_all(&target, "idle"), take_all(&target, "brief"), numbers(&read_stream(&target, "log"))],
        [[1, 2, 0], [0, 1, 2], [0, 1, 2]]
    );
}
