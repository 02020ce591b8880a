//! A back end that is slow, that changes its mind, or that is down.

use super::*;
use crate::amqp10::raw::{Open, Raw, message, receiver, sender};

#[test]
fn a_check_holds_up_only_its_own_channel_and_keeps_its_order() {
    let (service, broker) = start("auth.http.timeout = '1m'");
    let mut ann = broker.login("ann", PASSWORD, "/").unwrap();
    ann.run([queue("q"), bind("q", "amq.topic", "#"), put("q", "1"), confirm_select()]);
    service.change(|state| state.held = Some("routing_key=slow"));
    // The large one comes in several frames.
    for request in [publish("amq.topic", "slow", "3"), put("q", "4"), publish("amq.topic", "next", [b'5'; 9000])] {
        ann.send(&request);
    }
    eventually(1, || service.count("routing_key=slow"));
    ann.open_channel(2);
    ann.run([put("q", "2")]);
    assert_eq!(broker.client().ready("q"), 2);
    service.change(|state| state.held = None);
    assert_eq!(ann.confirms(3), [true; 3]);
    let bodies = Vec::from_iter(ann.fetch_all("q").iter().map(|one| one.body[0]));
    assert_eq!(bodies, b"12345");
    ann.run((0..200).map(|_| publish("amq.topic", "slow", "")));
    assert_eq!((service.count("routing_key=slow"), service.count("name=amq.default")), (1, 1));
}

#[test]
fn an_answer_is_refreshed_in_the_background_and_does_not_outlast_its_age() {
    let (service, broker) = start("auth.cache.ttl = '4s'\nauth.cache.size = 16\nauth.http.timeout = '1m'");
    let mut ann = broker.login("ann", PASSWORD, "/").unwrap();
    ann.run((0..40).chain(0..40).map(|key| publish("amq.topic", &format!("k{key}"), "")));
    assert_eq!(service.count("routing_key=k"), 80, "the cache has a bound");

    ann.run([publish("amq.direct", "", "")]);
    service.change(|state| state.held = Some("amq.direct"));
    // A message that waited for the refresh would not be answered.
    eventually(true, || {
        ann.run([publish("amq.direct", "", "")]);
        service.count("amq.direct") > 1
    });
    service.change(|state| (state.answers, state.held) = (vec![("amq.direct", 200, "deny")], None));
    eventually(true, || ann.attempt([publish("amq.direct", "", "")]).is_err_and(|why| why.starts_with("channel 403")));

    let mut ann = broker.login("ann", PASSWORD, "/").unwrap();
    let many = Vec::from_iter((0..16).map(|key| key.to_string()));
    let refusal = ann.attempt([publish("amq.topic", "", "").headers(json!({"CC": many}))]);
    assert_refused(refusal, "channel 403 ACCESS_REFUSED - a back end is asked about at most 15 routing keys");
}

#[test]
fn a_silent_back_end_admits_nobody_and_doctor_names_it() {
    let (service, broker) = start("auth.http.timeout = '1500ms'");
    let mut ann = broker.login("ann", PASSWORD, "/").unwrap();
    broker.ctl(&["doctor"]);
    ann.run([queue("q"), put("q", "1")]);
    service.change(|state| state.held = Some("username="));
    let logins = Vec::from_iter((0..40).map(|_| broker.offer_password("bob", PASSWORD)));
    ann.run([put("q", "2")]);
    logins.into_iter().for_each(|mut bob| assert_refused(bob.reply(), REFUSED));
    let refusal = ann.attempt([get("q")]).unwrap_err();
    assert!(refusal.starts_with("channel 403") && refusal.ends_with("the http back end gives no answer"), "{refusal}");

    assert_eq!(broker.client().drain("q"), "1 2");
    assert_eq!(service.count("username=guest"), 0, "a later back end's users do not wait for it");
    let finding = broker.api("GET attention", Value::Null).1[0].take();
    assert_eq!((&finding["kind"], &finding["severity"]), (&json!("login_backend"), &json!("critical")));
    assert!(finding["summary"].as_str().unwrap().contains("back end http is down or slow"), "{finding}");

    service.change(|state| state.held = None);
    broker.login("bob", PASSWORD, "/").unwrap();
    assert_eq!(broker.api("GET attention", Value::Null).1, json!([]));
}

#[test]
fn a_check_holds_up_only_its_own_amqp10_link_and_keeps_its_order() {
    let (service, broker) = start("auth.http.timeout = '1m'");
    broker.client().run([queue("q"), queue("nope"), bind("q", "amq.topic", "#")]);
    let mut ann = Raw::opened(&broker, format!("\0ann\0{PASSWORD}").as_bytes(), Open::default()).begun();
    ann.attach(sender(0, "/exchanges/amq.topic/slow"));
    ann.attach(sender(1, "/queues/q"));
    service.change(|state| state.held = Some("routing_key=slow"));
    ["2", "3"].into_iter().for_each(|body| ann.publish(0, &message(body)));
    eventually(1, || service.count("routing_key=slow"));
    assert_eq!(ann.store(1, "1"), ["accepted"]);
    service.change(|state| state.held = None);
    ann.expect("accepted 0-1");
    ann.attach(receiver(2, "/queues/q"));
    ann.credit(2, (0, 9), "");
    ann.expect("0:1, 1:2, 2:3");
    assert_eq!(ann.refusal(receiver(3, "/queues/nope")), "end unauthorized-access");

    ann.channel = 1;
    ann = ann.begun();
    ann.attach(sender(0, "/exchanges/amq.topic/no"));
    ann.publish(0, &message("4"));
    ann.expect("end unauthorized-access");
}
