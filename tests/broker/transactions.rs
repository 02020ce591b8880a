//! Transactions.

use crate::support::*;

#[test]
fn publishes_and_returns_wait_for_the_commit() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), tx_select(), put("q", "undone"), put("none", "undone").with(Mandatory), rollback()]);
    client.run([put("q", "a"), tx_select(), put("none", "returned").with(Mandatory), put("q", "b")]);
    assert_eq!((client.ready("q"), client.returns.len()), (0, 0));
    client.run([commit()]);
    assert_eq!(summary(&client.returns), "returned");
    client.run([commit(), put("q", "abandoned")]);
    client.reopen();
    assert_eq!(client.drain("q"), "a b");
}

#[test]
fn acknowledgements_wait_for_the_commit() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q")]);
    for (requests, ready, left) in [
        (vec![ack(1)], 0, "a* b*"),
        (vec![ack(1), commit()], 0, "b*"),
        (vec![ack(1), reject(2), rollback(), commit()], 0, "a* b*"),
        (vec![ack(2), rollback(), ack(2).with(Multiple), commit()], 0, ""),
        (vec![reject(1).with(Requeue)], 0, "a* b*"),
        (vec![reject(1).with(Requeue), nack(2), commit()], 1, "a*"),
    ] {
        client.reopen();
        client.fill("q", "a b");
        client.run([get("q"), get("q"), tx_select()].into_iter().chain(requests));
        assert_eq!(client.ready("q"), ready, "{left}");
        client.reopen();
        client.await_ready("q", left.split_whitespace().count() as u32);
        assert_eq!(client.drain("q"), left);
    }
}

#[test]
fn an_uncommitted_acknowledgement_frees_no_prefetch() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q"), put("q", "a"), put("q", "b"), tx_select(), qos(1), consume("q", "c")]);
    client.expect("a");
    client.run([ack(1)]);
    assert_eq!(client.ready("q"), 1);
    client.run([commit()]);
    client.expect("b");
}

#[test]
fn a_commit_publishes_before_it_requeues() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").args(json!({"x-max-length": 1, "x-overflow": "reject-publish"})), put("q", "a"), get("q")]);
    client.run([tx_select(), reject(1).with(Requeue), put("q", "b"), commit()]);
    assert_eq!(client.drain("q"), "a* b");
}

#[test]
fn misuse_is_refused_in_rabbitmqs_words() {
    let full = || queue("full").args(json!({"x-max-length": 0, "x-overflow": "reject-publish"}));
    Broker::start().assert_refuses([
        (vec![commit()], "channel 406 PRECONDITION_FAILED - channel is not transactional"),
        (vec![rollback()], "channel 406 PRECONDITION_FAILED - channel is not transactional"),
        (
            vec![tx_select(), confirm_select()],
            "channel 406 PRECONDITION_FAILED - cannot switch from tx to confirm mode",
        ),
        (
            vec![confirm_select(), tx_select()],
            "channel 406 PRECONDITION_FAILED - cannot switch from confirm to tx mode",
        ),
        (vec![tx_select(), ack(7)], "channel 406 PRECONDITION_FAILED - unknown delivery tag 7"),
        (vec![tx_select(), publish("none", "", "m")], "channel 404 NOT_FOUND - no exchange 'none'"),
        (
            vec![full(), tx_select(), put("full", "m"), commit()],
            "channel 406 PRECONDITION_FAILED - partial tx completion",
        ),
    ]);
}

#[test]
fn a_commit_that_has_a_message_refused_requeues_what_it_acked() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("full").args(json!({"x-max-length": 0, "x-overflow": "reject-publish"})), queue("q")]);
    client.run([put("q", "acked"), put("q", "rejected"), get("q"), get("q")]);
    assert_refused(client.attempt([tx_select(), ack(1), reject(2), put("full", "m"), commit()]), "channel 406");
    assert_eq!(broker.client().drain("q"), "acked* rejected*");
}
