//! Tokens over AMQP 1.0, which renews them on the management link.

use super::*;
use crate::amqp10::client::Peer;
use crate::amqp10::management::Manager;
use crate::amqp10::raw::receiver;

fn renew(manager: &mut Manager, token: &str) -> (u16, Value) {
    manager.ask_with("PUT /auth/tokens", |body| _ = body.binary(token.as_bytes()))
}

#[tokio::test]
async fn a_connection_ends_with_its_token_unless_that_is_renewed() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config(""));
    let mut owner = broker.client();
    owner.run([queue("q")]);
    let brief = provider.token(json!({"exp": from_now(6)}));
    let [mut expiring, mut renewing] = [(); 2].map(|()| Manager::log_in(&broker, "any", &brief));
    renewing.raw.attach(receiver(2, "/queues/q"));
    assert_eq!(renew(&mut renewing, &provider.token(json!({}))).0, 204);

    expiring.raw.expect("close unauthorized-access");
    assert!(Peer::log_in(&broker, "any", &brief, "/").await.is_err());
    owner.fill("q", "later");
    renewing.raw.credit(2, (0, 1), "");
    renewing.raw.expect("1:later");
}

#[test]
fn a_new_token_ends_what_it_does_not_allow() {
    let provider = Provider::start();
    let broker = Broker::with_config(&provider.config(""));
    broker.client().run([queue("q")]);
    let mut manager = Manager::log_in(&broker, "any", &provider.token(json!({})));
    manager.raw.attach(receiver(2, "/queues/q"));
    assert_eq!(renew(&mut manager, &provider.token(json!({"scope": "mq.read:*/other"}))).0, 204);
    manager.raw.expect("end unauthorized-access");

    let mut manager = Manager::log_in(&broker, "any", &provider.token(json!({})));
    assert_eq!(renew(&mut manager, &provider.token(json!({"sub": "bob"}))), (0, json!("close unauthorized-access")));
}
