//! Shovels and federation upstreams in a restore.

use super::*;

const STATIC: &str = "[shovels.s]\nsrc-uri = 'amqp://'\nsrc-queue = 'log'\nsrc-consumer-args.x-stream-offset = 'first'
    dest-uri = 'amqp://'\ndest-queue = 'to'\nsrc-queue-args.x-queue-type = 'stream'\n";

fn set_shovel(broker: &Broker) {
    set_shovel_with(broker, "amqp://", "/");
}

fn set_shovel_with(broker: &Broker, uri: &str, vhost: &str) {
    let shovel = json!({
        "src-uri": uri, "src-queue": "log", "src-consumer-args": {"x-stream-offset": "first"},
        "src-queue-args": {"x-queue-type": "stream"}, "dest-uri": uri, "dest-queue": "to",
    });
    broker.ctl(&["set_parameter", "-p", vhost, "shovel", "s", &shovel.to_string()]);
}

fn await_forwarded(broker: &Broker, count: u32) {
    let status = || ["state", "forwarded"].map(|field| broker.http().get("shovels")[0][field].clone());
    eventually([json!("running"), json!(count)], status);
}

/// Returns a backup from after the shovel has moved three messages. A stop saves its place.
fn back_up_shovelled(source: &mut Broker) -> PathBuf {
    await_forwarded(source, 0);
    fill(source, "log", 0..3, 1);
    await_forwarded(source, 3);
    source.terminate();
    back_up(source)
}

fn assert_refused_for_shovel(target: &Broker, file: &Path, options: &[&str]) {
    await_forwarded(target, 0);
    restore(target, file, options).assert_fails(70, "shovel 's' in vhost '/' would miss its position in queue 'log'");
}

#[track_caller]
fn assert_resumes(target: &Broker) {
    fill(target, "log", 3..4, 1);
    let mut client = target.client();
    client.run([consume("to", "all")]);
    assert_eq!(numbers(&client.receive(4)), [0, 1, 2, 3]);
}

#[test]
fn a_shovel_resumes_at_its_place_in_a_restored_stream() {
    let (mut source, new) = (Broker::start(), Broker::start());
    set_shovel(&source);
    let file = back_up_shovelled(&mut source);
    restore(&new, &file, &[]).output();
    assert_resumes(&new);

    for options in [&[][..], &["--queue", "log", "--queue", "to"]] {
        let used = Broker::start();
        set_shovel(&used);
        assert_refused_for_shovel(&used, &file, options);
        used.script("delete_shovel s");
        eventually(String::new(), || used.script("list_connections -s"));
        restore(&used, &file, options).output();
        set_shovel(&used);
        assert_resumes(&used);
    }
}

#[test]
fn a_static_shovel_resumes_at_its_place_in_a_restored_stream() {
    let (mut source, mut target) = (Broker::with_config(STATIC), Broker::with_config(STATIC));
    let file = back_up_shovelled(&mut source);
    assert_refused_for_shovel(&target, &file, &[]);
    target.edit_config(|config| config.replace(STATIC, ""));
    target.crash();
    restore(&target, &file, &[]).output();
    target.edit_config(|config| format!("{config}\n{STATIC}"));
    target.crash();
    assert_resumes(&target);
}

#[test]
fn a_restored_stream_replaces_the_position_that_a_static_shovel_has_left() {
    let at_next = STATIC.replace("'first'", "'next'");
    let declared = STATIC.replace("'log'", "''").replace(
        "src-queue-args.x-queue-type = 'stream'",
        "src-declarations = [{method = 'queue.declare', queue = 'log', durable = true, \
         arguments.x-queue-type = 'stream'}]",
    );
    for shovel in [at_next, declared] {
        let mut broker = Broker::with_config(&shovel);
        let file = back_up_shovelled(&mut broker);
        broker.resume();
        fill(&broker, "log", 7..9, 1);
        await_forwarded(&broker, 2);
        broker.edit_config(|config| config.replace(&shovel, ""));
        broker.restart();
        broker.script("delete_queue log\ndelete_queue to");
        restore(&broker, &file, &["--queue", "log", "--queue", "to"]).output();
        broker.edit_config(|config| format!("{config}\n{shovel}"));
        broker.crash();
        assert_resumes(&broker);
    }
}

#[test]
fn a_shovel_is_in_the_way_on_any_node_and_with_any_uri() {
    let (mut source, cluster) = (Broker::with_config(STATIC), Cluster::empty().grown(1, STATIC).grown(1, ""));
    assert_refused_for_shovel(&cluster[1], &back_up_shovelled(&mut source), &[]);

    let mut source = Broker::start();
    set_shovel(&source);
    let (file, target) = (back_up_shovelled(&mut source), Broker::start());
    set_shovel_with(&target, &format!("amqp://{}", target.address), "/");
    assert_refused_for_shovel(&target, &file, &[]);
}

#[test]
fn a_position_that_has_no_vhost_to_go_to_is_named() {
    let mut source = Broker::start();
    source.script("add_vhost other");
    set_shovel_with(&source, "amqp:///%2f", "other");
    let file = back_up_shovelled(&mut source);
    let Ended { code, stderr, .. } = restore(&Broker::start(), &file, &["--queue", "log"]);
    assert!(code == Some(0) && stderr.contains("no vhost 'other', so the position of its shovel 's'"), "{stderr}");
}

#[test]
fn links_start_after_the_messages_and_are_named_if_they_reach_out() {
    let (source, target, upstream) = (Broker::start(), Broker::start(), Broker::start());
    let uri = format!("amqp://{}", upstream.address);
    let shovel = json!({"src-uri": uri, "src-queue": "q", "dest-uri": "amqp://", "dest-queue": "q"});
    source.ctl(&["set_parameter", "shovel", "s", &shovel.to_string()]);
    source.ctl(&["set_parameter", "federation-upstream", "u", &json!({"uri": uri}).to_string()]);
    let file = back_up(&source);
    for options in [&["--dry-run"][..], &[]] {
        let Ended { code, stderr, .. } = restore(&target, &file, options);
        assert!(code == Some(0) && stderr.contains("from or to other brokers (2 of them, such as the "), "{stderr}");
    }
    eventually(true, || target.log().contains("set shovel"));
    let log = target.log();
    assert!(log.split_once("set shovel").unwrap().0.contains("restored a backup"), "{log}");
}
