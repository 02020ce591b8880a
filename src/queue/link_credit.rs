//! AMQP 1.0's link credit. Unlike a prefetch count it is used up by deliveries, and no settlement gives it back.

use serde::{Deserialize, Serialize};

/// Its numbers count from the consumer's start, so that they mean the same on any node that comes to serve it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LinkCredit {
    /// How many messages the consumer has been given.
    pub taken: u64,
    pub flow: Flow,
}

/// What a consumer has last said about its credit.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Flow {
    /// How many messages it may be given in all.
    pub limit: u64,
    /// The consumer sends no other flow until this is answered.
    pub asks: Option<Ask>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ask {
    /// To be answered behind all that was delivered under the earlier limit.
    Echo,
    /// To be answered once the credit or the messages have run out. The credit that is left then is gone.
    Drain,
}

impl LinkCredit {
    #[inline]
    pub fn is_left(&self) -> bool {
        self.taken < self.flow.limit
    }

    /// Notes that what was asked has been answered.
    pub fn answer(&mut self) {
        if self.flow.asks.take() == Some(Ask::Drain) {
            self.flow.limit = self.taken;
        }
    }
}

/// What a queue says to an [`Ask`].
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    /// About how many more messages there are for the consumer.
    pub available: u64,
    /// Whether it has ended a drain for lack of messages.
    pub ran_dry: bool,
}
