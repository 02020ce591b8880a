//! What the sessions of one connection share.

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

use crate::client::OpenConnection;
use crate::protocol::driver::Output;

pub struct Shared {
    pub client: OpenConnection,
    pub container_id: String,
    pub output: Output,
    /// The largest frame that is sent.
    pub max_frame_size: usize,
    pub max_message_size: usize,
    /// What is left of the current read, which the batch makes room for.
    pub unread: usize,
    /// The size of the transfers that all links hold back.
    pub held_bytes: usize,
    /// Whether a management request may have given the session a new token, with fewer rights.
    pub may_have_renewed: bool,
    /// Each resolves to a link's channel and handle, when its queue is deleted or the link has gone.
    pub deletions: FuturesUnordered<BoxFuture<'static, (u16, u32)>>,
}
