//! Every method of AMQP 0-9-1 and of RabbitMQ's extensions, as one table.

use nom::number::complete as number;

use crate::message::{MAX_NESTING, Parsed, RawTable, long, put_long, put_short, short};

/// A class and a method within it, as a close frame names them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId(pub u16, pub u16);

impl MethodId {
    pub const CONNECTION_CLOSE: Self = Self(10, 50);
    pub const CONNECTION_UPDATE_SECRET: Self = Self(10, 70);
    pub const CHANNEL_OPEN: Self = Self(20, 10);
    pub const BASIC_CONSUME: Self = Self(60, 20);
    pub const BASIC_PUBLISH: Self = Self(60, 40);
    pub const BASIC_DELIVER: Self = Self(60, 60);
    pub const BASIC_GET: Self = Self(60, 70);
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MethodError {
    #[error("unknown method {} of class {}", .0.1, .0.0)]
    Unknown(MethodId),
    #[error(
        "cannot decode {1}: it is cut short or too long, a name is not UTF-8, or a table is malformed or nested over {MAX_NESTING} deep"
    )]
    Malformed(MethodId, &'static str),
}

/// A long string. In the table below, plain `&[u8]` is a short string, and `&str` is one that names something.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Long<'a>(pub &'a [u8]);

trait Field<'a>: Sized {
    fn decode(input: &'a [u8]) -> Parsed<'a, Self>;
    fn encode(self, out: &mut Vec<u8>);
}

macro_rules! integer_fields {
    ($($integer:ty: $parser:path),*) => {$(
        impl Field<'_> for $integer {
            #[inline]
            fn decode(input: &[u8]) -> Parsed<'_, Self> {
                $parser(input)
            }
            #[inline]
            fn encode(self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}
integer_fields!(u8: number::u8, u16: number::be_u16, u32: number::be_u32, u64: number::be_u64);

impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn decode(input: &'a [u8]) -> Parsed<'a, Self> {
        short(input)
    }
    #[inline]
    fn encode(self, out: &mut Vec<u8>) {
        put_short(out, self);
    }
}

impl<'a> Field<'a> for &'a str {
    #[inline]
    fn decode(input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, bytes) = short(input)?;
        Ok((rest, str::from_utf8(bytes).map_err(|_| nom::Err::Error(()))?))
    }
    #[inline]
    fn encode(self, out: &mut Vec<u8>) {
        put_short(out, self.as_bytes());
    }
}

impl<'a> Field<'a> for Long<'a> {
    fn decode(input: &'a [u8]) -> Parsed<'a, Self> {
        long(input).map(|(rest, bytes)| (rest, Self(bytes)))
    }
    fn encode(self, out: &mut Vec<u8>) {
        put_long(out, |out| out.extend_from_slice(self.0));
    }
}

impl<'a> Field<'a> for RawTable<'a> {
    fn decode(input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, bytes) = long(input)?;
        Ok((rest, Self::new(bytes).ok_or(nom::Err::Error(()))?))
    }
    fn encode(self, out: &mut Vec<u8>) {
        Long(self.bytes()).encode(out);
    }
}

#[inline]
fn next<'a, T: Field<'a>>(input: &mut &'a [u8]) -> Option<T> {
    let value;
    (*input, value) = T::decode(input).ok()?;
    Some(value)
}

/// A row is `Variant "name" class method { fields } [flags] { fields }`. The flags share one octet.
macro_rules! methods {
    ($($variant:ident $name:literal $class:literal $id:literal
        { $($field:ident: $type:ty),* } $([$($flag:ident),+] { $($late:ident: $late_type:ty),* })?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Method<'a> {
            $($variant { $($field: $type,)* $($($flag: bool,)+ $($late: $late_type,)*)? },)*
        }

        impl<'a> Method<'a> {
            #[inline]
            pub fn decode(payload: &'a [u8]) -> Result<Self, MethodError> {
                let (&[c0, c1, m0, m1], mut input) =
                    payload.split_first_chunk().ok_or(MethodError::Malformed(MethodId(0, 0), "a method"))?;
                let id = MethodId(u16::from_be_bytes([c0, c1]), u16::from_be_bytes([m0, m1]));
                let input = &mut input;
                match id {
                    $(MethodId($class, $id) => {
                        let malformed = || MethodError::Malformed(id, $name);
                        $(let $field = next(input).ok_or_else(malformed)?;)*
                        $(
                            let flags: u8 = next(input).ok_or_else(malformed)?;
                            let [$($flag),+] = std::array::from_fn(|bit| flags >> bit & 1 == 1);
                            $(let $late = next(input).ok_or_else(malformed)?;)*
                        )?
                        let method = Self::$variant { $($field,)* $($($flag,)+ $($late,)*)? };
                        if input.is_empty() { Ok(method) } else { Err(malformed()) }
                    })*
                    _ => Err(MethodError::Unknown(id)),
                }
            }

            #[inline(always)]
            pub fn encode(&self, out: &mut Vec<u8>) {
                match *self {
                    $(Self::$variant { $($field,)* $($($flag,)+ $($late,)*)? } => {
                        ($class * 0x1_0000_u32 + $id).encode(out);
                        $($field.encode(out);)*
                        $(
                            out.push([$($flag),+].iter().rev().fold(0, |flags, &flag| flags << 1 | u8::from(flag)));
                            $($late.encode(out);)*
                        )?
                    })*
                }
            }

            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$variant { .. } => MethodId($class, $id),)*
                }
            }

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }
        }
    };
}

type Short<'a> = &'a [u8];

methods! {
    ConnectionStart "connection.start" 10 10
        { major: u8, minor: u8, properties: RawTable<'a>, mechanisms: Long<'a>, locales: Long<'a> };
    ConnectionStartOk "connection.start_ok" 10 11
        { properties: RawTable<'a>, mechanism: &'a str, response: Long<'a>, locale: Short<'a> };
    ConnectionSecure "connection.secure" 10 20 { challenge: Long<'a> };
    ConnectionSecureOk "connection.secure_ok" 10 21 { response: Long<'a> };
    ConnectionTune "connection.tune" 10 30 { channel_max: u16, frame_max: u32, heartbeat: u16 };
    ConnectionTuneOk "connection.tune_ok" 10 31 { channel_max: u16, frame_max: u32, heartbeat: u16 };
    ConnectionOpen "connection.open" 10 40 { vhost: &'a str, reserved: Short<'a> } [insist] {};
    ConnectionOpenOk "connection.open_ok" 10 41 { reserved: Short<'a> };
    ConnectionClose "connection.close" 10 50 { code: u16, text: Short<'a>, class: u16, method: u16 };
    ConnectionCloseOk "connection.close_ok" 10 51 {};
    ConnectionBlocked "connection.blocked" 10 60 { reason: &'a str };
    ConnectionUnblocked "connection.unblocked" 10 61 {};
    ConnectionUpdateSecret "connection.update_secret" 10 70 { secret: Long<'a>, reason: Short<'a> };
    ConnectionUpdateSecretOk "connection.update_secret_ok" 10 71 {};

    ChannelOpen "channel.open" 20 10 { reserved: Short<'a> };
    ChannelOpenOk "channel.open_ok" 20 11 { reserved: Long<'a> };
    ChannelFlow "channel.flow" 20 20 {} [active] {};
    ChannelFlowOk "channel.flow_ok" 20 21 {} [active] {};
    ChannelClose "channel.close" 20 40 { code: u16, text: Short<'a>, class: u16, method: u16 };
    ChannelCloseOk "channel.close_ok" 20 41 {};

    AccessRequest "access.request" 30 10 { realm: Short<'a> } [exclusive, passive, active, write, read] {};
    AccessRequestOk "access.request_ok" 30 11 { ticket: u16 };

    ExchangeDeclare "exchange.declare" 40 10 { ticket: u16, exchange: &'a str, kind: &'a str }
        [passive, durable, auto_delete, internal, no_wait] { arguments: RawTable<'a> };
    ExchangeDeclareOk "exchange.declare_ok" 40 11 {};
    ExchangeDelete "exchange.delete" 40 20 { ticket: u16, exchange: &'a str } [if_unused, no_wait] {};
    ExchangeDeleteOk "exchange.delete_ok" 40 21 {};
    ExchangeBind "exchange.bind" 40 30 { ticket: u16, destination: &'a str, source: &'a str, routing_key: &'a str }
        [no_wait] { arguments: RawTable<'a> };
    ExchangeBindOk "exchange.bind_ok" 40 31 {};
    ExchangeUnbind "exchange.unbind" 40 40
        { ticket: u16, destination: &'a str, source: &'a str, routing_key: &'a str }
        [no_wait] { arguments: RawTable<'a> };
    ExchangeUnbindOk "exchange.unbind_ok" 40 51 {};

    QueueDeclare "queue.declare" 50 10 { ticket: u16, queue: &'a str }
        [passive, durable, exclusive, auto_delete, no_wait] { arguments: RawTable<'a> };
    QueueDeclareOk "queue.declare_ok" 50 11 { queue: &'a str, messages: u32, consumers: u32 };
    QueueBind "queue.bind" 50 20 { ticket: u16, queue: &'a str, exchange: &'a str, routing_key: &'a str }
        [no_wait] { arguments: RawTable<'a> };
    QueueBindOk "queue.bind_ok" 50 21 {};
    QueuePurge "queue.purge" 50 30 { ticket: u16, queue: &'a str } [no_wait] {};
    QueuePurgeOk "queue.purge_ok" 50 31 { messages: u32 };
    QueueDelete "queue.delete" 50 40 { ticket: u16, queue: &'a str } [if_unused, if_empty, no_wait] {};
    QueueDeleteOk "queue.delete_ok" 50 41 { messages: u32 };
    QueueUnbind "queue.unbind" 50 50
        { ticket: u16, queue: &'a str, exchange: &'a str, routing_key: &'a str, arguments: RawTable<'a> };
    QueueUnbindOk "queue.unbind_ok" 50 51 {};

    BasicQos "basic.qos" 60 10 { prefetch_size: u32, prefetch_count: u16 } [global] {};
    BasicQosOk "basic.qos_ok" 60 11 {};
    BasicConsume "basic.consume" 60 20 { ticket: u16, queue: &'a str, consumer_tag: &'a str }
        [no_local, no_ack, exclusive, no_wait] { arguments: RawTable<'a> };
    BasicConsumeOk "basic.consume_ok" 60 21 { consumer_tag: &'a str };
    BasicCancel "basic.cancel" 60 30 { consumer_tag: &'a str } [no_wait] {};
    BasicCancelOk "basic.cancel_ok" 60 31 { consumer_tag: &'a str };
    BasicPublish "basic.publish" 60 40 { ticket: u16, exchange: Short<'a>, routing_key: Short<'a> }
        [mandatory, immediate] {};
    BasicReturn "basic.return" 60 50 { code: u16, text: &'a str, exchange: Short<'a>, routing_key: Short<'a> };
    BasicDeliver "basic.deliver" 60 60 { consumer_tag: &'a str, delivery_tag: u64 }
        [redelivered] { exchange: Short<'a>, routing_key: Short<'a> };
    BasicGet "basic.get" 60 70 { ticket: u16, queue: &'a str } [no_ack] {};
    BasicGetOk "basic.get_ok" 60 71 { delivery_tag: u64 }
        [redelivered] { exchange: Short<'a>, routing_key: Short<'a>, messages: u32 };
    BasicGetEmpty "basic.get_empty" 60 72 { reserved: Short<'a> };
    BasicAck "basic.ack" 60 80 { delivery_tag: u64 } [multiple] {};
    BasicReject "basic.reject" 60 90 { delivery_tag: u64 } [requeue] {};
    BasicRecoverAsync "basic.recover_async" 60 100 {} [requeue] {};
    BasicRecover "basic.recover" 60 110 {} [requeue] {};
    BasicRecoverOk "basic.recover_ok" 60 111 {};
    BasicNack "basic.nack" 60 120 { delivery_tag: u64 } [multiple, requeue] {};

    ConfirmSelect "confirm.select" 85 10 {} [no_wait] {};
    ConfirmSelectOk "confirm.select_ok" 85 11 {};

    TxSelect "tx.select" 90 10 {};
    TxSelectOk "tx.select_ok" 90 11 {};
    TxCommit "tx.commit" 90 20 {};
    TxCommitOk "tx.commit_ok" 90 21 {};
    TxRollback "tx.rollback" 90 30 {};
    TxRollbackOk "tx.rollback_ok" 90 31 {};
}
