//! A message in the other format, by RabbitMQ's rules. docs/conversions.md has them as tables.
//!
//! What the other format cannot hold is left out, so a conversion never fails.

mod ids;
pub(super) mod to_amqp091;
pub(super) mod to_amqp10;

pub use ids::id_bytes;
