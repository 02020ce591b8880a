//! Filtered reading of a stream.

use super::*;

#[test]
fn a_subscription_gets_the_values_that_it_lists() {
    const SUBSCRIBE: &str = "SUBSCRIBE|id:1|destination:/amq/queue/s|ack:client|prefetch-count:9|x-stream-offset:first";
    let broker = broker();
    let mut writer = Stomp::connect(&broker);
    for (body, value) in [("a", "eu"), ("b", "us"), ("c", ""), ("d", "asia"), ("e", "eu")] {
        let header = if value.is_empty() { String::new() } else { format!("|x-stream-filter-value:{value}") };
        writer.call(&format!("SEND|destination:/queue/s|x-queue-type:stream{header}"), body);
    }
    for (headers, expected) in [("eu", "a e"), ("us,eu", "a b e"), ("eu|x-stream-match-unfiltered:true", "a c e")] {
        let mut reader = Stomp::connect(&broker);
        reader.call(&format!("{SUBSCRIBE}|x-stream-filter:{headers}"), "");
        reader.messages(expected);
    }
    writer.send(&format!("{SUBSCRIBE}|x-stream-filter:eu|x-stream-match-unfiltered:maybe"), "");
    assert!(writer.expect("ERROR").text().contains("x-stream-match-unfiltered"));
}
