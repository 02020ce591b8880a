//! Shovels and federation upstreams in a restore.

use super::*;

#[test]
fn a_shovel_resumes_at_its_place_in_a_restored_stream() {
    let (mut source, new, used) = (Broker::start(), Broker::start(), Broker::start());
    let shovel = json!({
        "src-uri": "amqp://", "src-queue": "log", "src-consumer-args": {"x-stream-offset": "first"},
        "dest-uri": "amqp://", "dest-queue": "to",
    });
    for broker in [&source, &used] {
        broker.client().run([typed("log", "stream"), queue("to")]);
        broker.ctl(&["set_parameter", "shovel", "s", &shovel.to_string()]);
    }
    fill(&source, "log", 0..3, 1);
    eventually(json!(3), || source.http().get("shovels")[0]["forwarded"].clone());
    // A stop saves the shovel's place.
    source.terminate();
    let file = back_up(&source);

    restore(&used, &file, &[]).assert_fails(70, "shovel 's' in vhost '/' would move the messages of queue 'log'");
    used.script("delete_shovel s");
    for target in [new, used] {
        assert_eq!(restore(&target, &file, &["--with-access"]).stderr, "");
        fill(&target, "log", 3..4, 1);
        let mut client = target.client();
        client.run([consume("to", "all")]);
        assert_eq!(numbers(&client.receive(4)), [0, 1, 2, 3]);
    }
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
