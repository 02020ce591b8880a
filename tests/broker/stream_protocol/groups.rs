//! Single active consumers and super streams.

use super::*;

const GROUP: [(&str, &str); 2] = [("single-active-consumer", "true"), ("name", "billing")];

fn member(broker: &Broker, stream: &str, more: &[(&str, &str)]) -> StreamClient {
    let mut client = StreamClient::connect(broker);
    assert_eq!(client.subscribe(0, stream, (First, 99), &[&GROUP, more].concat()), OK);
    client
}

#[test]
fn one_member_reads_from_where_it_answers_and_the_next_takes_over() {
    let broker = start();
    let mut writer = StreamClient::writer(&broker, "", "s");
    ["a", "b", "c"].into_iter().for_each(|word| writer.store(0, word));
    assert_eq!(writer.subscribe(0, "s", (First, 9), &GROUP[..1]), PRECONDITION);
    let [mut first, mut second] = [(); 2].map(|()| member(&broker, "s", &[]));
    first.expect("start 0");
    first.expect_nothing();
    first.answer_update(Offset(1));
    first.expect_messages("1:b 2:c");
    second.expect_nothing();
    assert_eq!(broker.script("list_stream_consumer_groups -s"), "s\tbilling\t-1\t2\n");
    let states = broker.script("list_stream_group_consumers --stream s --reference billing -s state");
    assert!(states.contains("active (connected)") && states.contains("waiting (connected)"), "{states}");

    drop(first);
    second.expect("start 0");
    second.answer_update(Offset(2));
    second.expect_messages("2:c");
}

#[test]
fn a_partition_moves_to_its_member_once_the_old_one_has_stopped() {
    let broker = start();
    broker.script("add_super_stream orders --partitions 2");
    let of_orders = [("super-stream", "orders")];
    let [mut even, mut odd] = ["orders-0", "orders-1"].map(|partition| member(&broker, partition, &of_orders));
    for first in [&mut even, &mut odd] {
        first.expect("start 0");
        first.answer_update(Next);
    }
    let [mut spare, mut heir] = ["orders-0", "orders-1"].map(|partition| member(&broker, partition, &of_orders));
    odd.expect("stop 0");
    heir.expect_nothing();
    odd.answer_update(Next);
    heir.expect("start 0");
    heir.answer_update(First);
    StreamClient::writer(&broker, "", "orders-1").store(0, "a");
    heir.expect_messages("0:a");
    [&mut even, &mut odd, &mut spare].into_iter().for_each(StreamClient::expect_nothing);
}

#[test]
fn a_group_spans_the_cluster_and_outlives_its_leader() {
    let mut cluster = Cluster::empty().grown(3, STREAM);
    StreamClient::writer(&cluster[0], "", "s").store(0, "a");
    let mut first = member(&cluster[0], "s", &[]);
    first.expect("start 0");
    first.answer_update(First);
    first.expect_messages("0:a");
    let mut second = member(&cluster[1], "s", &[]);
    second.expect_nothing();
    cluster[0].kill();
    second.expect("start 0");
    second.answer_update(First);
    second.expect_messages("0:a");
}

#[test]
fn a_super_stream_is_created_routed_and_deleted_whole() {
    let broker = start();
    let mut client = StreamClient::connect(&broker);
    let mut create =
        |name, partitions, keys| client.code(0x1d, fields().text(name).texts(partitions).texts(keys).pairs(&[]));
    assert_eq!(create("shop", &["shop-us", "shop-eu"], &["us", "eu"]), OK);
    assert_eq!(create("shop", &["other"], &["k"]), EXISTS);
    assert_eq!(create("new", &["new-1", "shop-eu"], &["1", "2"]), EXISTS);
    assert_eq!(create("new", &["new-1"], &[]), PRECONDITION);
    assert_eq!(create("new", &["new\n1"], &["1"]), PRECONDITION);
    assert_eq!(create("new\n", &["new-1"], &["1"]), PRECONDITION);
    assert_eq!(broker.script("list_queues -s name"), "shop-eu\nshop-us\n");

    assert_eq!(client.streams(0x19, fields().text("shop")), Ok("shop-us shop-eu".into()));
    assert_eq!(client.streams(0x18, fields().text("eu").text("shop")), Ok("shop-eu".into()));
    assert_eq!(client.streams(0x18, fields().text("uk").text("shop")), Ok("".into()));
    assert_eq!(client.streams(0x19, fields().text("absent")), Err(NO_STREAM));
    broker.client().run([publish("shop", "eu", "routed")]);
    StreamClient::reader(&broker, "shop-eu", First).expect_messages("0:routed");

    assert_eq!([(); 2].map(|()| client.code(0x1e, fields().text("shop"))), [OK, NO_STREAM]);
    assert_eq!(broker.script("list_queues -s name"), "");
}

#[test]
fn a_queue_that_is_bound_to_a_super_stream_is_no_partition() {
    let broker = start();
    broker.script("add_super_stream orders --partitions 2");
    broker.client().run([queue("audit"), bind("audit", "orders", "0")]);
    let mut client = StreamClient::connect(&broker);
    assert_eq!(client.streams(0x19, fields().text("orders")), Ok("orders-0 orders-1".into()));
    assert_eq!(client.streams(0x18, fields().text("0").text("orders")), Ok("orders-0".into()));
    assert_eq!(client.code(0x1e, fields().text("orders")), OK);
    assert_eq!(broker.script("list_queues -s name"), "audit\n");
}
