//! SIGKILL under load, again and again on the same data.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use lapin::{BasicProperties, Channel};

use crate::support::*;

const ROUNDS: u64 = 5;

/// A body that starts with its id, and whose length and bytes follow from it.
fn body(id: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(id);
    let mut body = vec![0; if id.is_multiple_of(97) { 150_000 } else { random.usize(8..2000) }];
    random.fill(&mut body);
    body[..8].copy_from_slice(&id.to_be_bytes());
    body
}

fn id_of(received: &[u8]) -> u64 {
    let id = u64::from_be_bytes(received[..8].try_into().unwrap());
    assert!(received == body(id), "message {id} was altered");
    id
}

/// The ready messages of a queue. They stay in it.
fn look_at(broker: &Broker, queue: &str) -> Vec<Delivery> {
    let mut client = broker.client();
    let count = client.ready(queue) as usize;
    client.run([consume(queue, "c")]);
    let deliveries = client.receive(count);
    client.reopen();
    deliveries
}

/// The ids in a queue that has just been recovered, in order. The messages stay in it.
fn survivors(broker: &Broker, queue: &str) -> Vec<u64> {
    let deliveries = look_at(broker, queue);
    assert!(deliveries.iter().all(|delivery| delivery.redelivered));
    deliveries.iter().map(|delivery| id_of(&delivery.body)).collect()
}

/// Publishes until the connection fails, and returns the ids that were confirmed.
async fn publish_until_killed(channel: Channel, first: u64, progress: &AtomicUsize) -> Vec<u64> {
    channel.confirm_select(Default::default()).await.unwrap();
    let (mut confirmed, mut waiting) = (Vec::new(), FuturesOrdered::new());
    for id in first.. {
        let persistent = BasicProperties::default().with_delivery_mode(2);
        let sent =
            channel.basic_publish("amq.fanout".into(), "".into(), Default::default(), &body(id), persistent).await;
        let Ok(confirm) = sent else { break };
        waiting.push_back(async move { confirm.await.map(|verdict| (id, verdict)) });
        if waiting.len() == 50 {
            let Some(Ok((id, verdict))) = waiting.next().await else { break };
            assert!(verdict.is_ack());
            confirmed.push(id);
            progress.fetch_add(1, Relaxed);
        }
    }
    confirmed
}

/// Acknowledges until the connection fails, and returns the ids that it received.
async fn consume_until_killed(channel: Channel) -> Vec<u64> {
    channel.basic_qos(20, Default::default()).await.unwrap();
    let mut consumer =
        channel.basic_consume("worked".into(), "".into(), Default::default(), Default::default()).await.unwrap();
    let mut received = Vec::new();
    while let Some(Ok(delivery)) = consumer.next().await {
        received.push(id_of(&delivery.data));
        if delivery.ack(Default::default()).await.is_err() {
            break;
        }
    }
    received
}

#[tokio::test]
async fn every_confirmed_message_is_accounted_for() {
    let mut broker = Broker::start();
    broker.client().run(["worked", "backlog"].iter().flat_map(|name| [queue(name), bind(name, "amq.fanout", "")]));
    let mut random = fastrand::Rng::with_seed(1);
    let (mut confirmed, mut worked) = (BTreeSet::new(), BTreeSet::new());
    for round in 0..ROUNDS {
        let (_publishing, publisher) = broker.lapin().await;
        let (_consuming, consumer) = broker.lapin().await;
        let (progress, enough) = (AtomicUsize::new(0), random.usize(200..1200));
        let killer = async {
            while progress.load(Relaxed) < enough {
                tokio::task::yield_now().await;
            }
            broker.kill();
        };
        let load = async {
            tokio::join!(
                publish_until_killed(publisher, round << 32, &progress),
                consume_until_killed(consumer),
                killer
            )
        };
        let (acked, received, ()) = tokio::time::timeout(PATIENCE, load).await.unwrap();
        confirmed.extend(acked);
        worked.extend(received);
        broker.resume();

        let backlog = survivors(&broker, "backlog");
        assert!(backlog.is_sorted_by(|earlier, later| earlier < later), "repeated or out of order");
        assert_eq!(confirmed.difference(&BTreeSet::from_iter(backlog)).next(), None, "lost from the backlog");
        let mut accounted = worked.clone();
        accounted.extend(survivors(&broker, "worked"));
        assert_eq!(confirmed.difference(&accounted).next(), None, "neither delivered nor kept");
    }
}

/// Repeats `work` on a connection of its own, and kills the broker while it is at it.
fn crash_during(broker: &mut Broker, after: usize, mut work: impl FnMut(&mut Client) -> Result<(), String> + Send) {
    let mut client = broker.client();
    let done = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while work(&mut client).is_ok() {
                done.fetch_add(1, Relaxed);
            }
        });
        eventually(true, || done.load(Relaxed) >= after);
        broker.kill();
    });
    broker.resume();
}

#[test]
fn a_dead_letter_is_in_one_queue_or_the_other() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("a").args(dead_letters_to("b", json!({}))), queue("b").args(dead_letters_to("a", json!({})))]);
    client.run([confirm_select()].into_iter().chain((0..200).map(|id| put("a", body(id)))));
    assert_eq!(client.confirms(200), [true; 200]);
    for round in 0..ROUNDS as usize {
        let mut start = Some([qos(7), consume("a", "a"), consume("b", "b")]);
        crash_during(&mut broker, 10 + 7 * round, |client| {
            client.deliveries.clear();
            client.attempt(start.take().into_iter().flatten().chain([nack(0).with(Multiple)]))
        });
        // A dead letter that was pending moves now, and is new to its queue.
        eventually("0\n0\n".to_owned(), || broker.script("list_queues -s messages_dlx"));
        let found = ["a", "b"].into_iter().flat_map(|queue| look_at(&broker, queue));
        let mut ids = Vec::from_iter(found.map(|delivery| id_of(&delivery.body)));
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter(0..200));
    }
}

#[test]
fn a_transaction_is_whole_or_absent() {
    let mut broker = Broker::start();
    broker.client().run([queue("left"), queue("right"), queue("token"), tx_select(), put("token", body(0)), commit()]);
    let mut committed = 0;
    for round in 0..ROUNDS as usize {
        // Each transaction swaps the token for the next, and logs its number in two queues.
        crash_during(&mut broker, 5 + 3 * round, |client| {
            let next = committed + 1;
            let publishes = ["left", "token", "right"].map(|name| put(name, body(next)));
            client.attempt([tx_select(), get("token"), ack(0).with(Multiple)])?;
            client.attempt(publishes.into_iter().chain([commit()]))?;
            committed = next;
            Ok(())
        });
        let [token] = survivors(&broker, "token")[..] else { panic!("not one token") };
        assert!(token == committed || token == committed + 1, "{token} after {committed} commits");
        committed = token;
        for name in ["left", "right"] {
            assert_eq!(survivors(&broker, name), Vec::from_iter(1..=token), "{name}");
        }
    }
}
