//! Direct reply-to: replies go to a hidden queue, whose name nobody can guess and ends with that of its node.

use std::sync::Arc;

use super::batch::RelayedReply;
use super::vhost::REPLY_TO;
use super::{Batch, Broker, Condition, Envelope, Queue, QueueSpec, Vhost, generated_name};
use super::{ReplyLine, Serving};
use crate::exception::{Exception, Resource};
use crate::message::{Entries, Entry, Message};
use crate::queue::Settings;

impl Broker {
    /// Makes the hidden queue behind one consumer of direct reply-to.
    pub fn open_reply_queue(&self, vhost: &Vhost) -> Result<Arc<Queue>, Exception> {
        let mut name = generated_name(&format!("{REPLY_TO}."))? + "." + &self.node_name;
        name.truncate(255);
        let spec = QueueSpec { name, ..QueueSpec::default() };
        let queue = self.new_queue(self.journal.new_id(), vhost, spec.clone(), Settings::default());
        queue.run(|queue| queue.take_over(Serving::ALONE));
        vhost.reply_queues.insert(spec.name, queue.clone());
        Ok(queue)
    }

    pub fn close_reply_queue(&self, vhost: &Vhost, queue: &Arc<Queue>) {
        vhost.reply_queues.remove(&queue.spec.name);
        if queue.close(Condition::ALWAYS).is_ok() {
            queue.discard();
        }
    }

    /// The way to the other node that a reply queue's name ends with.
    fn line_for_reply(&self, name: &str) -> Option<Box<dyn ReplyLine>> {
        let (_, node) = name.strip_prefix(REPLY_TO)?.strip_prefix('.')?.split_once('.')?;
        self.peers().filter(|_| node != self.node_name)?.line_to(node)
    }

    /// Returns whether the message is a direct reply that another node awaits.
    #[cold]
    pub fn relay_reply(&self, vhost: &Vhost, batch: &mut Batch, message: &Message<'_>) -> bool {
        let Some(line) = str::from_utf8(message.routing_key).ok().and_then(|key| self.line_for_reply(key)) else {
            return false;
        };
        let mut bytes = Vec::new();
        let large_body = Entry::encode(message, &mut bytes);
        batch.relay(RelayedReply { line, vhost: vhost.name.clone(), entries: Entries::new(bytes.into(), large_body) });
        true
    }

    /// Publishes direct replies that have come from another node.
    pub fn publish_replies(&self, vhost: &str, entries: &Entries) {
        let (Ok(vhost), mut batch) = (self.vhost(vhost), Batch::default()) else { return };
        batch.route.start_at(vhost.exchange("").ok());
        entries.iter().for_each(|entry| _ = batch.publish(&vhost, &Envelope::stored(entry.message()), |_| true));
        batch.flush();
    }

    /// Lets a server ask whether the client that awaits its reply is still there.
    pub fn find_reply_queue(&self, vhost: &Vhost, name: &str) -> Result<(), Exception> {
        let found = name == REPLY_TO || vhost.reply_queues.contains_key(name) || self.line_for_reply(name).is_some();
        if found { Ok(()) } else { Err(Resource::queue(&vhost.name, name).not_found()) }
    }
}
