//! Ordinary applications, written with lapin.

use futures_util::StreamExt;
use lapin::options::*;
use lapin::types::{AMQPValue, DecimalValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Consumer, PublisherConfirm};

use crate::support::{Broker, PATIENCE, json, table};

async fn declare_and_consume(channel: &Channel, queue: &str) -> Consumer {
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare(queue.into(), durable, FieldTable::default()).await.unwrap();
    channel.basic_consume(queue.into(), "".into(), Default::default(), FieldTable::default()).await.unwrap()
}

async fn send(channel: &Channel, queue: &str, body: &[u8], properties: BasicProperties) -> PublisherConfirm {
    let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
    channel.basic_publish("".into(), queue.into(), mandatory, body, properties).await.unwrap()
}

async fn next(consumer: &mut Consumer) -> lapin::message::Delivery {
    tokio::time::timeout(PATIENCE, consumer.next()).await.unwrap().unwrap().unwrap()
}

#[tokio::test]
async fn a_work_queue_passes_confirmed_messages_in_order() {
    let broker = Broker::start();
    let (_publishing, publisher) = broker.lapin().await;
    let (connection, worker) = broker.lapin().await;
    worker.basic_qos(50, Default::default()).await.unwrap();
    let mut jobs = declare_and_consume(&worker, "jobs").await;
    publisher.confirm_select(Default::default()).await.unwrap();
    let mut confirms = Vec::new();
    for job in 0..1000u32 {
        let persistent = BasicProperties::default().with_delivery_mode(2);
        confirms.push(send(&publisher, "jobs", &job.to_be_bytes(), persistent).await);
    }
    for (job, confirm) in (0u32..).zip(confirms) {
        assert_eq!(confirm.await.unwrap(), Confirmation::Ack(None));
        let delivery = next(&mut jobs).await;
        assert_eq!(delivery.data, job.to_be_bytes());
        delivery.ack(Default::default()).await.unwrap();
    }
    let unroutable = send(&publisher, "nowhere", b"lost", Default::default()).await;
    assert_eq!(unroutable.await.unwrap().take_message().unwrap().data, b"lost");
    connection.close(200, "done".into()).await.unwrap();
    assert_eq!(broker.client().ready("jobs"), 0);
}

#[tokio::test]
async fn bodies_of_every_size_arrive_whole() {
    let broker = Broker::start();
    let (_connection, channel) = broker.lapin().await;
    let mut consumer = declare_and_consume(&channel, "q").await;
    let mut random = fastrand::Rng::with_seed(1);
    for size in [0, 1, 4096, 65_536, 131_063, 131_064, 131_065, 262_128, 16 << 20] {
        let mut body = vec![0; size];
        random.fill(&mut body);
        send(&channel, "q", &body, BasicProperties::default().with_delivery_mode(2)).await;
        assert!(next(&mut consumer).await.data == body, "{size} bytes");
    }
}

#[tokio::test]
async fn properties_and_every_field_type_arrive_as_sent() {
    let mut headers = table(&json!({"bool": true, "void": null, "array": [1, "two", [3.5]], "table": {"a": {}}}));
    for value in [
        AMQPValue::ShortShortInt(-1),
        AMQPValue::ShortShortUInt(255),
        AMQPValue::ShortInt(-2),
        AMQPValue::ShortUInt(65_535),
        AMQPValue::LongInt(-3),
        AMQPValue::LongUInt(u32::MAX),
        AMQPValue::LongLongInt(i64::MIN),
        AMQPValue::Float(1.5),
        AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 314 }),
        AMQPValue::Timestamp(1_700_000_000),
        AMQPValue::LongString(b"\xFF\0".into()),
        AMQPValue::ByteArray(vec![0, 255].into()),
    ] {
        headers.insert(format!("{:?}", value.get_type()).into(), value);
    }
    let full = BasicProperties::default()
        .with_content_type("text/plain".into())
        .with_content_encoding("gzip".into())
        .with_headers(headers)
        .with_delivery_mode(2)
        .with_priority(7)
        .with_correlation_id("correlation".into())
        .with_reply_to("replies".into())
        .with_expiration("600000".into())
        .with_message_id("ünïcode".into())
        .with_timestamp(42)
        .with_type("type".into())
        .with_user_id("guest".into())
        .with_app_id("app".into())
        .with_cluster_id("cluster".into());
    let empty = BasicProperties::default().with_headers(FieldTable::default()).with_app_id("".into());

    let broker = Broker::start();
    let (_connection, channel) = broker.lapin().await;
    let mut consumer = declare_and_consume(&channel, "q").await;
    for properties in [full, empty, BasicProperties::default()] {
        send(&channel, "q", b"", properties.clone()).await;
        assert_eq!(next(&mut consumer).await.properties, properties);
    }
}

#[tokio::test]
async fn a_connection_can_update_its_secret() {
    let broker = Broker::start();
    let (connection, _channel) = broker.lapin().await;
    connection.update_secret("guest".into(), "refresh".into()).await.unwrap();
    connection.create_channel().await.unwrap();
}
