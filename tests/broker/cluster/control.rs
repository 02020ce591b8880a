//! Changes of definitions that meet each other, or meet traffic, on different nodes.

use std::thread;
use std::time::{Duration, Instant};

use super::*;

const TRIES: u64 = 45;

/// The gap between the two requests of a try, so that the tries cover each order of their steps.
fn stagger(number: u64) {
    thread::sleep(Duration::from_micros(number % 15 * 700));
}

fn deleted(client: &mut Client) -> bool {
    client.reply().is_ok()
}

#[test]
fn a_delete_if_empty_destroys_no_confirmed_message() {
    let cluster = Cluster::start(3);
    for (number, kind) in (0..TRIES).flat_map(|number| [(number, "classic"), (number, "quorum")]) {
        let (name, [mut publisher, mut deleter]) =
            (format!("{kind}{number}"), [number as usize % 3, 1].map(|node| cluster[node].client()));
        cluster[0].client().run([replicated(&name, kind, json!({}))]);
        publisher.run([confirm_select()]);
        deleter.send(&delete(&name).with(IfEmpty));
        stagger(number);
        publisher.send(&put(&name, "precious").with(Mandatory));
        let is_stored = publisher.confirms(1) == [true] && publisher.returns.is_empty();
        assert_eq!(deleted(&mut deleter), !is_stored, "{name}");
    }
}

#[test]
fn a_queue_that_has_admitted_a_consumer_is_not_deleted_as_unused() {
    let cluster = Cluster::start(3);
    for number in 0..TRIES {
        let [mut consumer, mut other] = [number as usize % 3, 1].map(|node| cluster[node].client());
        let (asked, auto) = (format!("asked{number}"), format!("auto{number}"));
        cluster[0].client().run([quorum(&asked), queue(&auto).with(AutoDelete)]);
        other.run([consume(&auto, "last")]);

        other.send(&cancel("last").with(NoWait));
        stagger(number);
        let is_admitted = consumer.attempt([consume(&auto, "c")]).is_ok();
        eventually(is_admitted, || other.exists(queue(&auto)));

        let mut consumer = cluster[number as usize % 3].client();
        other.send(&delete(&asked).with(IfUnused));
        stagger(number);
        let is_admitted = consumer.attempt([consume(&asked, "c")]).is_ok();
        assert_eq!(deleted(&mut other), !is_admitted, "{asked}");
    }
}

#[test]
fn updates_of_one_user_on_two_nodes_undo_nothing() {
    let cluster = Cluster::start(3);
    let [first, second] = [1, 2].map(|node| cluster[node].http().with("If-Match", "*"));
    for number in 0..20 {
        let (name, tags) = (format!("ann{number}"), json!({"tags": "monitoring"}));
        let put = format!("PUT users/{name}");
        cluster[0].http().ok(&put, json!({"password": "old", "tags": ""}));
        thread::scope(|scope| {
            scope.spawn(|| first.ok(&put, json!({"password": "new"})));
            second.ok(&put, tags.clone());
        });
        // The tag lets the user ask, and the password is the new one.
        assert_eq!(cluster[0].http().login(&name, "new").send("GET whoami", "").status, 200);

        thread::scope(|scope| {
            scope.spawn(|| cluster[1].http().send(&format!("DELETE users/{name}"), ""));
            second.status(&put, json!({"tags": "management"}));
        });
        assert_eq!(cluster[0].http().send(&format!("GET users/{name}"), "").status, 404);
    }
}

#[test]
fn declares_that_wait_for_a_majority_hold_no_thread() {
    let mut cluster = Cluster::start(3);
    let mut client = cluster[0].client();
    (2..700).for_each(|channel| client.open_channel(channel));
    [1, 2].into_iter().for_each(|node| cluster[node].kill());
    let before = cluster[0].status("Threads:");
    (2..700).for_each(|channel| client.write(&queue(format!("q{channel}")).frame(channel)));
    // A channel that opens after them shows that they have been read.
    client.open_channel(700);
    let asked = Instant::now();
    assert_eq!(cluster[0].http().get("queues"), json!([]));
    assert!(asked.elapsed() < Duration::from_secs(10) && cluster[0].status("Threads:") < before + 20);
}

#[test]
fn direct_replies_for_another_node_hold_their_publisher_back() {
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    let cluster = Cluster::start(2);
    let [mut server, mut asker] = [0, 1].map(|node| cluster[node].client());
    server.run([queue("rpc")]);
    let question = put("rpc", "question").properties(|properties| properties.with_reply_to(REPLY_TO.into()));
    asker.run([consume(REPLY_TO, "replies").with(NoAck), question]);
    let address = server.fetch("rpc").properties.reply_to().clone().unwrap();

    let (before, reply) = (cluster[0].status("RssAnon:"), put(address.as_str(), vec![0; 100_000]).frames(1, 131_072));
    cluster[1].freeze();
    server.write_until_unread(&reply);
    let grown = cluster[0].status("RssAnon:").saturating_sub(before) / 1024;
    cluster[1].thaw();
    assert!(grown < 32, "{grown} MiB");
}
