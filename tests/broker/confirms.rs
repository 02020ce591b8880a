//! Publisher confirms.

use crate::support::*;

#[test]
fn every_publish_gets_one_verdict_counted_from_the_first_select() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("durable"), queue("transient").without(Durable)]);
    client.run([bind("durable", "amq.fanout", ""), bind("transient", "amq.fanout", "")]);
    client.run([put("durable", "not counted"), confirm_select()]);
    for _ in 0..2 {
        let kinds = [
            put("durable", "m"),
            put("durable", "m").transient(),
            put("transient", "m"),
            put("nowhere", "m"),
            publish("amq.fanout", "", "m"),
        ];
        client.run(kinds.into_iter().cycle().take(500).chain([confirm_select()]));
    }
    assert_eq!(client.confirms(1000), [true; 1000]);
    assert_eq!((client.ready("durable"), client.ready("transient")), (601, 400));
}

#[test]
fn a_return_comes_before_its_confirm() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([confirm_select()]);
    client.send(&put("nowhere", "m").with(Mandatory));
    assert_eq!(client.confirms(1), [true]);
    assert_eq!(summary(&client.returns), "m");
}

#[test]
fn a_publish_is_confirmed_even_if_its_queue_goes_at_once() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), confirm_select()]);
    client.write(&[put("q", "m").frames(1, 4096), delete("q").with(NoWait).frame(1)].concat());
    assert_eq!(client.confirms(1), [true]);
}

#[test]
fn a_reopened_channel_gets_no_verdict_of_the_old_one() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), confirm_select()]);
    client.write(&[put("q", "m").frames(1, 4096).repeat(50), channel_close().frame(1)].concat());
    client.reply().unwrap();
    client.verdicts.clear();
    client.run([channel_open(), confirm_select(), put("q", "m"), queue("synced")]);
    assert_eq!(client.confirms(1), [true]);
}
