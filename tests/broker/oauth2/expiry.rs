//! What happens to a connection when its token expires, or is replaced.

use super::*;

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
    assert_eq!(verdicts(&broker, &brief), [false; 4]);
    owner.await_ready("expiring", 1);
    owner.fill("renewed", "later");
    renewing.expect("later");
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
