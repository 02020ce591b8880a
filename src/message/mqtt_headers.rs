//! The headers in which a message from MQTT keeps what AMQP 0-9-1 has no property for.

/// The response topic, as a routing key.
pub const REPLY_TO_TOPIC: &str = "x-reply-to-topic";
/// For correlation data that is no `correlation_id`: binary, or too long.
pub const CORRELATION: &str = "x-correlation-id";
/// What the names of the others begin with.
pub const OWN: &str = "x-mqtt-";
pub const QOS: &str = "x-mqtt-publish-qos";
pub const RETAIN: &str = "x-mqtt-retain";
pub const UTF8_PAYLOAD: &str = "x-mqtt-utf8-payload";
pub const PUBLISHER: &str = "x-mqtt-publisher";
/// The MQTT publisher's own properties have characters that are left out of those of other protocols.
pub const VERBATIM: &str = "x-mqtt-verbatim";
/// The name and value of a user property whose name no header can have.
pub const USER_PROPERTY: &str = "x-mqtt-user-property";
