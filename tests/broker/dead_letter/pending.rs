//! Dead letters that cannot leave their queue.

use crate::sifting::peeked;
use crate::support::*;

const COUNTS: &str =
    "messages messages_ready messages_unacknowledged messages_dlx message_bytes_ready message_bytes_dlx";

/// Arguments for a queue that keeps its dead letters until the exchange `late` routes them.
pub fn insisting(mut others: Value) -> Value {
    others["x-queue-type"] = json!("quorum");
    others["x-dead-letter-strategy"] = json!("at-least-once");
    others["x-dead-letter-exchange"] = json!("late");
    others
}

/// These fields of the queue in the API, with spaces between.
pub fn figures(broker: &Broker, queue: &str, fields: &str) -> String {
    let (_, queue) = broker.api(&format!("GET queues/%2F/{queue}"), Value::Null);
    Vec::from_iter(fields.split(' ').map(|field| queue[field].to_string())).join(" ")
}

pub fn open_route(client: &mut Client) {
    client.run([queue("dead"), exchange("late", "fanout"), bind("dead", "late", "")]);
}

/// Each dead letter's body and reason.
pub fn deaths(client: &mut Client, count: u32) -> String {
    client.await_ready("dead", count);
    let reason =
        |dead: &Delivery| format!("{}:{}", dead.text(), dead.headers()["x-death"][0]["reason"].as_str().unwrap());
    Vec::from_iter(client.fetch_all("dead").iter().map(reason)).join(" ")
}

/// The queue `q` has room for four, and holds three dead letters and the ready message `z`.
pub fn with_stuck_letters(broker: &Broker) -> Client {
    let mut client = broker.client();
    let limits = json!({"x-max-length": 4, "x-overflow": "reject-publish", "x-delivery-limit": 0});
    client.run([queue("q").args(insisting(limits)), confirm_select(), put("q", "stale").expiration("0")]);
    client.fill("q", "unwanted poison");
    let [unwanted, poison] = [(); 2].map(|()| client.fetch("q").tag);
    client.run([reject(unwanted), reject(poison).with(Requeue), put("q", "z")]);
    assert_eq!(client.confirms(4), [true; 4]);
    client
}

pub fn assert_stuck(broker: &Broker) {
    eventually("4 1 0 3 1 19".to_owned(), || figures(broker, "q", COUNTS));
    assert_eq!(peeked(broker, "q"), "stale unwanted poison z");
    let mut client = broker.client();
    client.run([confirm_select(), put("q", "excess")]);
    assert_eq!(client.confirms(1), [false]);
    let warning = "warning: 3 dead letters cannot leave: the dead-letter exchange is missing";
    eventually(true, || broker.try_ctl(&["doctor"]).stdout.contains(warning));
}

pub const STUCK_DEATHS: &str = "stale:expired unwanted:rejected poison:delivery_limit";

#[test]
fn they_are_counted_and_shown_until_they_have_a_route() {
    let broker = Broker::start();
    let mut client = with_stuck_letters(&broker);
    assert_stuck(&broker);
    assert_eq!(broker.script("list_queues -s messages messages_dlx"), "4\t3\n");
    assert_eq!(broker.http().get("overview")["queue_totals"]["messages"], 4);
    assert_eq!(broker.http().get("vhosts/%2F")["messages"], 4);
    crate::metrics::assert_has(&broker, "", "queue_messages 4\nqueue_messages_dlx 3\nqueue_messages_unacked 0");
    assert!(broker.script("peek q --limit 1").contains(", pending dead letter (expired)\n"));
    assert_eq!(client.drain("q"), "z");
    broker.assert_refuses([(
        vec![delete("q").with(IfEmpty)],
        "channel 406 PRECONDITION_FAILED - queue 'q' in vhost '/' not empty",
    )]);

    open_route(&mut client);
    assert_eq!(deaths(&mut client, 3), STUCK_DEATHS);
    assert_eq!(client.count(delete("q").with(IfEmpty)), 0);
    assert_eq!(broker.script("doctor -q"), "");
}

#[test]
fn they_stay_dead_after_a_restart_a_crash_and_a_restore() {
    let mut broker = Broker::start();
    with_stuck_letters(&broker);
    broker.crash();
    assert_stuck(&broker);
    broker.restart();
    assert_stuck(&broker);
    let file = broker.data().with_file_name("stuck.backup");
    assert!(broker.ctl(&["backup", file.to_str().unwrap()]).contains("Messages: 4,"));
    let restored = Broker::start();
    assert_eq!(restored.try_ctl(&["restore", file.to_str().unwrap()]).code, Some(0));
    assert_stuck(&restored);
    for broker in [broker, restored] {
        let mut client = broker.client();
        open_route(&mut client);
        assert_eq!(deaths(&mut client, 3), STUCK_DEATHS);
        assert_eq!(client.drain("q"), "z*");
    }
}

#[test]
fn an_operator_can_delete_redrive_and_purge_them() {
    let broker = Broker::start();
    let mut client = with_stuck_letters(&broker);
    client.run([queue("full").args(json!({"x-max-length": 0}))]);
    broker.assert_ctl_fails(&[("redrive q --to full --contains poison", 69, "is full")]);
    assert_stuck(&broker);
    assert!(broker.script("delete_messages q --contains poison").starts_with("Deleted 1 message "));
    assert_eq!(broker.script("redrive q --contains unwanted"), "Moved 1 message to 'q'\n");
    assert_eq!(client.drain("q"), "z unwanted");
    assert_eq!(client.count(purge("q")), 1);
    assert_eq!(figures(&broker, "q", COUNTS), "0 0 0 0 0 0");

    open_route(&mut client);
    client.run([put("q", "later").expiration("0")]);
    assert_eq!(deaths(&mut client, 1), "later:expired");
    client.run([delete_exchange("late"), put("q", "last").expiration("0")]);
    assert!(broker.script("delete_queue q").ends_with("with 0 ready messages and 1 pending dead letters\n"));
}

#[test]
fn no_kind_of_overflow_lets_them_pass_a_limit() {
    let broker = Broker::start();
    for overflow in ["drop-head", "reject-publish", "reject-publish-dlx"] {
        for (limit, most) in [("x-max-length", 3), ("x-max-length-bytes", 6)] {
            let mut client = broker.client();
            client.run([queue("q").args(insisting(json!({"x-overflow": overflow, limit: most}))), confirm_select()]);
            client.run([put("q", "aa").expiration("0"), queue("q").with(Passive)]);
            client.fill("q", "bb cc dd ee");
            assert_eq!(client.confirms(5), [true, true, true, false, false], "{overflow}, {limit}");
            let seen = figures(&broker, "q", "messages messages_dlx messages_dropped_by_reason");
            assert_eq!(seen, r#"3 1 {"refused":2}"#, "{overflow}, {limit}");
            assert_eq!(client.count(delete("q")), 3);
        }
    }
}

#[test]
fn a_full_target_gets_each_once_and_dead_letters_none_of_the_attempts() {
    let broker = Broker::start();
    let mut client = broker.client();
    let small = dead_letters_to("refused", json!({"x-max-length": 1, "x-overflow": "reject-publish-dlx"}));
    client.run([queue("refused"), queue("small").args(small), exchange("late", "fanout"), bind("small", "late", "")]);
    client.run([queue("q").args(insisting(json!({"x-message-ttl": 0})))]);
    client.fill("q", "a b c");
    assert_eq!((client.ready("q"), figures(&broker, "q", "messages_dlx")), (0, "2".into()));
    for body in ["a", "b", "c"] {
        assert_eq!(client.fetch("small").text(), body);
    }
    assert_eq!([client.ready("refused"), client.count(delete("q"))], [0, 0]);
}

#[test]
fn they_outlast_the_policy_that_named_their_exchange() {
    let broker = Broker::start();
    broker.script(r#"set_policy keep ^q$ {"dead-letter-exchange":"late","dead-letter-strategy":"at-least-once"}"#);
    let mut client = broker.client();
    client.run([queue("q").args(json!({"x-queue-type": "quorum"})), put("q", "m").expiration("0")]);
    broker.script("clear_policy keep");
    eventually(true, || broker.try_ctl(&["doctor"]).stdout.contains("no longer has a dead-letter exchange"));
    open_route(&mut client);
    broker.script(r#"set_policy other ^q$ {"dead-letter-exchange":"late"}"#);
    assert_eq!(deaths(&mut client, 1), "m:expired");
}

#[test]
fn an_unused_queue_expires_only_once_they_have_left() {
    let broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").args(insisting(json!({}))), put("q", "m").expiration("0")]);
    broker.script("alter_queue q x-expires=1");
    client.outlast(50);
    assert_eq!(figures(&broker, "q", "messages_dlx"), "1");
    open_route(&mut client);
    assert_eq!(deaths(&mut client, 1), "m:expired");
    eventually(404, || broker.api("GET queues/%2F/q", Value::Null).0);
}

#[test]
fn a_restart_tells_their_bytes_from_those_of_ready_messages() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    client.run([queue("q").args(insisting(json!({}))), confirm_select()]);
    client.run((1..=1500).map(|size| put("q", vec![0; size]).expiration("0")).chain([put("q", "small")]));
    client.confirms(1501);
    broker.script("alter_queue q x-max-length-bytes=100");
    broker.crash();
    assert_eq!(figures(&broker, "q", COUNTS), "1501 1 0 1500 5 1125750");
}

#[test]
fn their_bytes_are_exact_after_some_have_left_and_a_restart() {
    let mut broker = Broker::start();
    let mut client = broker.client();
    let small = queue("dead").args(json!({"x-max-length": 9, "x-overflow": "reject-publish"}));
    client.run([small, exchange("late", "fanout"), bind("dead", "late", "")]);
    client.run([queue("q").args(insisting(json!({"x-max-length-bytes": 1_100_000})))]);
    client.run([10; 9].into_iter().chain([1_000_000]).map(|size| put("q", vec![0; size]).expiration("0")));
    client.fill("q", "a b c");
    eventually("4 3 0 1 3 1000000".to_owned(), || figures(&broker, "q", COUNTS));
    broker.restart();
    eventually("4 3 0 1 3 1000000".to_owned(), || figures(&broker, "q", COUNTS));
    let mut client = broker.client();
    client.run([purge("dead")]);
    client.await_ready("dead", 1);
    client.run([put("q", vec![0; 300_000])]);
    eventually("4 4 0 0 300003 0".to_owned(), || figures(&broker, "q", COUNTS));
}

#[test]
fn without_a_route_no_batch_passes_the_limit_and_with_one_none_is_refused() {
    const BURST: usize = 2000;
    let broker = Broker::start();
    let burst = put("q", "m").frames(1, 4096).repeat(BURST);
    let mut client = broker.client();
    client.run([queue("q").args(insisting(json!({"x-max-length": 10})))]);

    let mut transaction = broker.client();
    transaction.run([tx_select()]);
    transaction.write(&burst);
    assert!(transaction.attempt([commit()]).is_err());
    assert_eq!(figures(&broker, "q", "messages messages_dlx"), "10 0");

    client.run([purge("q"), exchange("late", "fanout"), confirm_select()]);
    client.write(&burst);
    assert_eq!(client.confirms(BURST).iter().filter(|&&taken| taken).count(), 10);

    open_route(&mut client);
    client.write(&burst);
    assert_eq!(client.confirms(2 * BURST)[BURST..], [true; BURST]);
    client.await_ready("dead", BURST as u32);
}
