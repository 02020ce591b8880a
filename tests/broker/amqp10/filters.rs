//! The filter set of a link that reads a stream.

use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::ReceiverAttachError;
use fe2o3_amqp::types::messaging::{ApplicationProperties, Data, FilterSet, MessageAnnotations, Properties, Source};
use fe2o3_amqp::types::primitives::{OrderedMap, Symbol, Timestamp, Value as Item};
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use super::client::{Peer, durable, in_time};
use super::raw::{self, Attach, Fields, Raw};
use super::*;

const OFFSET: &str = "rabbitmq:stream-offset-spec";
const VALUES: &str = "rabbitmq:stream-filter";
const UNFILTERED: &str = "rabbitmq:stream-match-unfiltered";
const PROPERTIES: &str = "amqp:properties-filter";
const APPLICATION: &str = "amqp:application-properties-filter";
const SQL: &str = "amqp:sql-filter";

fn map(key: impl Into<Item>, value: impl Into<Item>) -> Item {
    Item::Map(OrderedMap::from_iter([(key.into(), value.into())]))
}

/// From the first message, unless the filters say otherwise. Each is named after its descriptor's last part.
async fn attach(peer: &mut Peer, queue: &str, filters: &[(&str, Item)]) -> Result<Receiver, ReceiverAttachError> {
    let mut set = FilterSet::new();
    for (descriptor, value) in [(OFFSET, Item::from("first"))].iter().chain(filters) {
        let described = Described { descriptor: Descriptor::Name(Symbol::from(*descriptor)), value: value.clone() };
        set.insert(descriptor.rsplit(':').next().unwrap().into(), described.into());
    }
    let source = Source::builder().address(format!("/queues/{queue}")).filter(set).build();
    in_time(Receiver::builder().name(peer.link_name()).source(source).attach(&mut peer.session)).await
}

#[tokio::test]
async fn each_filter_selects_among_the_messages_of_both_protocols() {
    let broker = Broker::start();
    let mut other = broker.client();
    other.run([typed("s", "stream", json!({})), confirm_select()]);
    let mut peer = Peer::connect(&broker).await;
    let mut sender = peer.sender("/queues/s").await;
    let mut publish = async |body: &str, subject: &str, size: i32, value: Option<&str>| {
        let mut message = durable(body);
        message.properties = Some(Properties::builder().subject(subject).group_id("shop".to_owned()).build());
        message.application_properties = Some(ApplicationProperties::builder().insert("size", size).build());
        message.message_annotations =
            value.map(|value| MessageAnnotations::builder().insert("x-stream-filter-value", value).build());
        assert!(in_time(sender.send(message)).await.unwrap().is_accepted());
    };
    publish("a", "order.new", 1, Some("eu")).await;
    publish("b", "order.paid", 2, Some("us")).await;
    publish("c", "refund", 3, None).await;
    let converted = put("s", "d").headers(json!({"size": 2, "x-stream-filter-value": "eu"}));
    other.send(&converted.properties(|all| all.with_app_id("till".into())));
    other.confirms(1);

    let subject = |wanted| map(Symbol::from("subject"), wanted);
    let mut readers = Vec::new();
    for (filters, expected) in [
        (vec![], "abcdz"),
        (vec![(OFFSET, 2_u64.into())], "cdz"),
        (vec![(OFFSET, Symbol::from("last").into())], "dz"),
        (vec![(OFFSET, "next".into())], "z"),
        (vec![(OFFSET, Timestamp::from_milliseconds(5000).into())], "abcdz"),
        (vec![(VALUES, "eu".into())], "adz"),
        (vec![(VALUES, Item::List(vec!["us".into(), "eu".into()]))], "abdz"),
        (vec![(VALUES, "eu".into()), (UNFILTERED, true.into())], "acdz"),
        (vec![(PROPERTIES, subject("&p:order."))], "abz"),
        (vec![(APPLICATION, map("size", 2_u8))], "bdz"),
        (vec![(PROPERTIES, subject("&s:paid")), (APPLICATION, map("size", 2.0))], "bz"),
        (vec![(SQL, "size > 1 AND p.subject LIKE '%d'".into())], "bcz"),
        (vec![(SQL, "p.group_id = 'till' OR size = 2".into()), (VALUES, "eu".into())], "dz"),
    ] {
        readers.push((attach(&mut peer, "s", &filters).await.unwrap(), filters, expected));
    }
    let listed = broker.http().get("consumers").to_string();
    for filter in [
        "p.group_id = 'till' OR size = 2",
        r#""x-stream-properties-filter":{"subject":"&p:order."}"#,
        r#""x-stream-application-properties-filter":{"size":2}"#,
    ] {
        assert!(listed.contains(filter), "{listed}");
    }
    // It passes all of them.
    publish("z", "order.paid", 2, Some("eu")).await;
    for (mut reader, filters, expected) in readers {
        let mut bodies = Vec::new();
        while bodies.last() != Some(&b'z') {
            bodies.extend_from_slice(&in_time(reader.recv::<Data>()).await.unwrap().body().0);
        }
        assert_eq!(String::from_utf8_lossy(&bodies), expected, "{filters:?}");
    }
}

#[tokio::test]
async fn a_client_can_see_which_filters_are_not_in_force() {
    let broker = Broker::start();
    broker.client().run([typed("s", "stream", json!({})), queue("q")]);
    let (sql, size) = ((SQL, Item::from("size = 1")), (APPLICATION, map("size", 1)));
    for (queue, filters, missing) in [
        ("s", vec![(SQL, "size =".into())], "sql-filter"),
        ("s", vec![(SQL, 1.into())], "sql-filter"),
        ("s", vec![(PROPERTIES, map(Symbol::from("colour"), "red"))], "properties-filter"),
        ("s", vec![(APPLICATION, map("name", "&x"))], "application-properties-filter"),
        ("s", vec![(VALUES, 1.into()), (UNFILTERED, "yes".into())], "stream-filter stream-match-unfiltered"),
        ("s", vec![(OFFSET, Item::Long(-1))], "stream-offset-spec"),
        ("s", vec![("apache.org:selector-filter:string", "size = 1".into())], "string"),
        ("s", vec![sql.clone(), size.clone()], "sql-filter"),
        ("s", vec![size, sql.clone()], "application-properties-filter"),
        ("q", vec![sql], "stream-offset-spec sql-filter"),
    ] {
        let attached = attach(&mut Peer::connect(&broker).await, queue, &filters).await;
        let Err(ReceiverAttachError::DesiredFilterNotSupported(refused)) = attached else { panic!("{attached:?}") };
        assert_eq!(Vec::from_iter(refused.not_supported.iter().map(|name| name.as_str())).join(" "), missing);
    }
    eventually(true, || broker.log().contains("'sql-filter' is not in force: the SQL filter is invalid: expected"));
}

fn sql_from(offset: &str, sql: &str) -> Fields {
    Fields::new(|set| {
        set.symbol(OFFSET).put(offset);
        set.symbol("sql-filter").described(0x120).put(sql);
    })
}

fn filtered(handle: u32, set: &Fields) -> Attach<'_> {
    let source = raw::Source { address: Some("/queues/s"), filter: set.map(), ..raw::Source::default() };
    Attach { source: Some(source), ..raw::receiver(handle, "") }
}

#[test]
fn a_filter_past_its_limits_ends_only_its_link() {
    let broker = Broker::start();
    broker.client().run([typed("s", "stream", json!({}))]);
    let mut client = Raw::connect(&broker);
    let (long, deep) = (format!("a = '{}'", "x".repeat(4096)), "(".repeat(2000));
    for (handle, (offset, sql)) in (0..).zip([("first", &*long), ("first", &deep), ("middle", "TRUE")]) {
        let refusal = client.refusal(filtered(handle, &sql_from(offset, sql)));
        assert_eq!(refusal, format!("detach {handle} precondition-failed"));
    }
    client.attach(filtered(9, &sql_from("first", "TRUE")));
}

#[test]
fn a_drain_ends_when_the_filter_has_seen_all_through_any_node_and_after_a_failover() {
    const SKIPPED: usize = 5000;
    let mut cluster = Cluster::start(3);
    cluster[0].client().run([typed("s", "stream", json!({}))]);
    let append = |node: &Broker, wanted: &str| {
        let mut writer = node.client();
        writer.run([confirm_select()]);
        for word in wanted.split(' ') {
            writer.send(&put("s", word).headers(json!({"wanted": true})));
            (0..SKIPPED).for_each(|_| writer.send(&put("s", "skipped")));
        }
        assert!(!writer.confirms(wanted.split(' ').count() * (SKIPPED + 1)).contains(&false));
    };
    append(&cluster[1], "a b c");
    let [_, mut remote] = [0, 1].map(|node| {
        let mut client = Raw::connect(&cluster[node]);
        client.attach(filtered(0, &sql_from("first", "wanted")));
        client.credit(0, (0, 2), "drain");
        client.expect("0:a, 1:b, flow 0 count=2 credit=0 drain");
        client.credit(0, (2, 8), "drain");
        client.expect("2:c, flow 0 count=10 credit=0 drain");
        client
    });
    cluster[0].kill();
    append(&cluster[1], "d");
    remote.credit(0, (10, 5), "drain");
    remote.expect("3:d, flow 0 count=15 credit=0 drain");
}
