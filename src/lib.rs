//! leveret, an AMQP 0-9-1 message broker.
