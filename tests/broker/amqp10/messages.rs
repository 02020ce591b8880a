//! Sending and receiving, and what `accepted` promises.

use std::collections::BTreeSet;

use fe2o3_amqp::types::messaging::Data;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;

use super::client::{Peer, durable, in_time};
use super::raw::*;
use super::*;

#[tokio::test]
async fn messages_of_any_size_pass_through_each_type_of_queue() {
    let broker = Broker::start();
    let (mut peer, mut random) = (Peer::connect(&broker).await, fastrand::Rng::with_seed(1));
    let sizes = [0, 1, 1024, 40_000, 131_072, 3_000_000].into_iter().chain([10; 600]);
    let bodies = Vec::from_iter(sizes.map(|size| Vec::from_iter((0..size).map(|_| random.u8(..)))));
    for kind in ["classic", "quorum", "stream"] {
        broker.client().run([typed(kind, kind, json!({}))]);
        let address = format!("/queues/{kind}");
        let (mut sender, mut receiver) = (peer.sender(&address).await, peer.receiver(&address).await);
        let mut outcomes = Vec::new();
        for body in &bodies {
            outcomes.push(in_time(sender.send_batchable(durable(body.clone()))).await.unwrap());
        }
        for (body, outcome) in bodies.iter().zip(outcomes) {
            assert!(in_time(outcome).await.unwrap().is_accepted());
            let delivery = in_time(receiver.recv::<Data>()).await.unwrap();
            assert!(delivery.body().0[..] == body[..], "{kind}: a body of {} bytes", body.len());
            receiver.accept(&delivery).await.unwrap();
        }
        in_time(receiver.close()).await.unwrap();
        in_time(sender.close()).await.unwrap();
    }
    in_time(peer.session.end()).await.unwrap();
    in_time(peer.connection.close()).await.unwrap();
    assert_eq!(["classic", "quorum", "stream"].map(|name| broker.client().ready(name)), [0, 0, 606]);
}

/// Sends numbers as fast as it can, calls `strike` once `before` are accepted, and goes on until `after` are or the
/// connection is lost. Returns those that were accepted.
pub async fn flood(
    peer: &mut Peer,
    address: &str,
    (before, after): (usize, usize),
    strike: impl FnOnce(),
) -> BTreeSet<u32> {
    let (mut sender, mut strike) = (peer.sender(address).await, Some(strike));
    let (mut outcomes, mut accepted) = (FuturesOrdered::new(), BTreeSet::new());
    for number in 0_u32.. {
        let Ok(outcome) = in_time(sender.send_batchable(durable(format!("{number:<1024}")))).await else { break };
        outcomes.push_back(async move { (number, outcome.await) });
        if outcomes.len() >= 300 {
            let Some((number, Ok(outcome))) = in_time(outcomes.next()).await else { break };
            accepted.extend(outcome.is_accepted().then_some(number));
        }
        strike.take_if(|_| accepted.len() >= before).into_iter().for_each(|strike| strike());
        if accepted.len() >= after {
            break;
        } else if strike.is_none() && after == usize::MAX {
            // The client may never resolve a send that races the end of its connection.
            while let Ok(Some((number, Ok(outcome)))) = tokio::time::timeout(PATIENCE / 20, outcomes.next()).await {
                accepted.extend(outcome.is_accepted().then_some(number));
            }
            break;
        }
    }
    assert!(strike.is_none(), "only {} were accepted", accepted.len());
    accepted
}

/// Takes messages until it has had each of `numbers`.
pub async fn account_for(broker: &Broker, address: &str, mut numbers: BTreeSet<u32>) {
    let mut peer = Peer::connect(broker).await;
    let mut receiver = peer.receiver(address).await;
    while !numbers.is_empty() {
        let next = tokio::time::timeout(PATIENCE, receiver.recv::<Data>()).await;
        let delivery = next.unwrap_or_else(|_| panic!("these are lost: {numbers:?}")).unwrap();
        assert_eq!(delivery.body().0.len(), 1024);
        numbers.remove(&str::from_utf8(&delivery.body().0).unwrap().trim().parse().unwrap());
        receiver.accept(&delivery).await.unwrap();
    }
}

#[tokio::test]
async fn every_accepted_message_outlives_a_kill() {
    let mut broker = Broker::start();
    for kind in ["classic", "quorum"] {
        broker.client().run([typed(kind, kind, json!({}))]);
        let (address, mut peer) = (format!("/queues/{kind}"), Peer::connect(&broker).await);
        let accepted = flood(&mut peer, &address, (1500, usize::MAX), || broker.kill()).await;
        broker.resume();
        account_for(&broker, &address, accepted).await;
    }
}

#[test]
fn a_sender_hears_each_outcome_in_ranges_that_stop_at_the_wrap() {
    let broker = Broker::start();
    let full = json!({"x-max-length": 3, "x-overflow": "reject-publish"});
    broker.client().run([queue("q"), queue("full").args(full)]);
    let mut raw = Raw::opened(&broker, b"\0guest\0guest", Open::default());
    (raw.next_outgoing_id, raw.next_delivery_id) = (u32::MAX - 1, u32::MAX - 1);
    raw = raw.begun();
    raw.attach(Attach { initial_delivery_count: Some(u32::MAX - 2), ..sender(0, "/queues/q") });
    assert_eq!(raw.store(0, "a b c d"), ["accepted"; 4]);
    raw.flow(Flow { handle: Some(0), echo: true, ..Flow::default() });
    raw.expect("flow 0 count=1 credit=166");
    raw.attach(sender(1, "/queues/full"));
    assert_eq!(raw.store(1, "a b c d e"), ["accepted", "accepted", "accepted", "rejected", "rejected"]);
    raw.attach(sender(2, "/exchanges/amq.direct/nowhere"));
    assert_eq!(raw.store(2, "a b"), ["released"; 2]);

    // In the mode `mixed` a settled message gets no answer, and a link's detach follows its outcomes.
    let transfer = Transfer { settled: true, ..raw.delivery(0) };
    raw.transfer(transfer, &message("e"));
    raw.publish(0, &message("f"));
    raw.detach(0);
    raw.expect("accepted 10, detach 0");
    assert_eq!(broker.client().drain("q"), "a b c d e f");
}

#[test]
fn transfers_of_many_frames_may_be_interleaved_and_aborted() {
    let broker = Broker::start();
    broker.client().run([queue("q")]);
    let mut raw = Raw::connect(&broker);
    raw.attach(sender(0, "/queues/q"));
    raw.attach(sender(1, "/queues/q"));
    let (kept, aborted) = (message("kept"), message("aborted"));
    let firsts = [0, 1].map(|handle| Transfer { more: true, ..raw.delivery(handle) });
    raw.transfer(firsts[0], &kept[..3]);
    raw.transfer(firsts[1], &aborted[..5]);
    raw.transfer(Transfer { handle: 0, more: true, ..Transfer::default() }, &[]);
    raw.transfer(Transfer { handle: 1, aborted: true, ..Transfer::default() }, &aborted[5..]);
    raw.transfer(Transfer { handle: 0, ..Transfer::default() }, &kept[3..]);
    raw.expect("accepted 0");
    assert_eq!(raw.store(1, "next"), ["accepted"]);
    assert_eq!(broker.client().drain("q"), "kept next");
}
