//! What happens to a connection when its token expires, or is replaced.

use super::*;
use crate::amqp10::management::Manager;
use crate::amqp10::raw::receiver;
use crate::stream_protocol::STREAM;
use crate::stream_protocol::client::{OK, StreamClient};

fn update_secret(token: &str) -> Request {
    Request::new(10, 70).text(token.as_bytes()).name("renewal")
}

#[test]
fn an_expired_token_can_do_nothing_more_unless_it_is_renewed() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config(""));
    let mut owner = broker.client();
    owner.run([queue("expiring"), queue("renewed"), queue("stomp"), put("expiring", "held")]);
    let brief = provider.token(json!({"exp": from_now(6)}));

    let [mut consumer, mut publisher, mut renewing] = [(); 3].map(|()| broker.login("any", &brief, "/").unwrap());
    renewing.run([consume("renewed", "c")]);
    renewing.channel = 0;
    renewing.call(update_secret(&provider.token(json!({})))).unwrap();
    renewing.channel = 1;
    consumer.run([consume("expiring", "c")]);
    consumer.expect("held");
    publisher.run([put("none", "in time")]);
    let mut mqtt = v5("c").login("any", &brief).to(&broker).subscribed("a", 1);
    let mut stomp = Stomp::log_in(&broker, &brief).unwrap();
    assert!(stomp.call("SUBSCRIBE\nid:1\ndestination:/amq/queue/stomp\nreceipt:r").starts_with("RECEIPT"));

    assert_refused(consumer.reply(), "channel 403");
    assert!(mqtt.end().is_some_and(|reason| reason >= 0x80));
    assert!(stomp.frame().starts_with("ERROR"));
    assert_refused(publisher.attempt([put("none", "too late")]), "channel 403");
    assert_eq!(verdicts(&broker, &brief), [false; 5]);
    owner.await_ready("expiring", 1);
    owner.fill("renewed", "later");
    renewing.expect("later");
}

#[test]
fn an_amqp10_connection_ends_with_its_token_unless_it_is_renewed() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config(""));
    let mut owner = broker.client();
    owner.run([queue("expiring"), queue("renewed"), put("expiring", "held")]);
    let brief = provider.token(json!({"exp": from_now(6)}));
    let [mut expiring, mut renewing, mut other] = [(); 3].map(|()| Manager::log_in(&broker, "", &brief));
    let renew = |manager: &mut Manager, changes| {
        manager.ask_with("PUT /auth/tokens", |body| _ = body.binary(provider.token(changes).as_bytes()))
    };
    assert_eq!(renew(&mut renewing, json!({})).0, 204);
    assert_eq!(renew(&mut other, json!({"sub": "bob"})).1, "close unauthorized-access");
    for (raw, address) in [(&mut expiring.raw, "/queues/expiring"), (&mut renewing.raw, "/queues/renewed")] {
        raw.attach(receiver(2, address));
        raw.credit(2, (0, 9), "");
    }
    expiring.raw.expect("0:held, close unauthorized-access");
    owner.await_ready("expiring", 1);
    owner.fill("renewed", "later");
    renewing.raw.expect("1:later");
}

#[test]
fn a_stream_connection_ends_with_its_token_and_a_new_one_brings_its_own_rights() {
    let provider = Provider::start();
    let broker = Broker::with_config(&format!("{STREAM}{}", provider.config("")));
    let brief = provider.token(json!({"exp": from_now(6)}));
    let [mut expiring, mut renewing] = [(); 2].map(|()| StreamClient::log_in(&broker, "any", &brief, "/").unwrap());
    assert_eq!(renewing.authenticate("any", &provider.token(json!({}))), Ok(()));
    assert_eq!([renewing.create("s", &[]), renewing.declare(0, "", "s")], [OK; 2]);

    expiring.expect("close 0x08");
    renewing.store(0, "later");
    assert_eq!(renewing.authenticate("any", &provider.token(json!({"scope": "mq.read:*/*"}))), Ok(()));
    renewing.expect("lost s");
    assert_eq!(renewing.authenticate("any", &provider.token(json!({"sub": "bob"}))), Err(0x08));
    renewing.expect("close 0x08");
}

#[test]
fn a_new_token_brings_its_own_rights_and_must_be_the_same_users() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config(""));
    let renewed = |changes: Value| {
        let mut client = broker.login("any", &provider.token(json!({"scope": "mq.configure:*/old"})), "/").unwrap();
        client.run([queue("old")]);
        client.channel = 0;
        client.call(update_secret(&provider.token(changes)))?;
        client.channel = 1;
        Ok::<_, String>(client)
    };
    let mut client = renewed(json!({"scope": "mq.configure:*/new"})).unwrap();
    client.run([queue("new")]);
    assert_refused(client.attempt([queue("old")]), "channel 403");
    for changes in
        [json!({"sub": "bob"}), json!({"exp": 1}), json!({"aud": "other"}), json!({"scope": "mq.read:other/*"})]
    {
        assert_refused(renewed(changes), "connection 530");
    }
}

#[test]
fn a_renewal_keeps_the_answers_of_another_back_end_even_those_under_way() {
    let (provider, service) = (Provider::start(), crate::logins::service::Service::start());
    let urls = service.config("").replace("auth.backends = []\n", "");
    let config = provider.config("").replace("['oauth2',", "[{authn = 'oauth2', authz = 'http'},");
    let broker = Broker::with_config(&config.replace("[auth]\n", &format!("[auth]\n{}", urls.replace("auth.", ""))));
    service.change(|state| (state.answers, state.held) = (vec![("/user", 200, "allow")], Some("routing_key=slow")));
    let mut client = broker.login("any", &provider.token(json!({})), "/").unwrap();
    client.send(&publish("amq.topic", "slow", ""));
    eventually(1, || service.count("routing_key=slow"));
    client.channel = 0;
    client.call(update_secret(&provider.token(json!({})))).unwrap();
    service.change(|state| state.held = None);
    client.channel = 1;
    client.run([queue("q"), publish("amq.topic", "slow", "")]);
    assert_eq!(service.count("routing_key=slow"), 1);
}
