//! The directory's logins and rights over AMQP 1.0.

use super::*;
use crate::amqp10::client::Peer;
use crate::amqp10::raw::{Open, Raw, receiver, sender};

#[tokio::test]
async fn a_link_has_the_rights_that_the_rules_give() {
    let slapd = Slapd::start();
    let broker = start(&slapd, &format!("{BY_PATTERN}rules = [{{vhosts = '*', write = '.*', read = '^open$'}}]"));
    broker.client().run([queue("open"), queue("shut")]);
    assert!(Peer::log_in(&broker, "ann", "wrong", "/").await.is_err());

    let mut raw = Raw::opened(&broker, b"\0ann\0hunter2-ann", Open::default()).begun();
    raw.attach(sender(0, "/queues/open"));
    assert_eq!(raw.store(0, "a"), ["accepted"]);
    raw.attach(receiver(1, "/queues/open"));
    raw.credit(1, (0, 1), "");
    raw.expect("0:a");
    assert_eq!(raw.refusal(receiver(2, "/queues/shut")), "end unauthorized-access");
}
