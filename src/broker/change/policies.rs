//! Brings a vhost's queues and exchanges into line with its policies.
//!
//! That may take long, with many names and costly patterns. So a change only replaces the set of policies, and the
//! names are matched afterwards, under no lock that another vhost or a client needs.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::broker::{AppliedEvent, Broker, Queue, Vhost};

impl Broker {
    /// Blocks until the vhost follows the policies that it has now, or later ones.
    pub(in crate::broker) fn apply_policies(&self, vhost: &Vhost) {
        let (wanted, progress) = (vhost.policies().version(), &vhost.policy_progress);
        let _matching = progress.matching.lock();
        while *progress.applied.borrow() < wanted && !self.closed.load(Relaxed) {
            self.try_to_apply_policies(vhost);
        }
    }

    pub(super) fn apply_policies_soon(self: &Arc<Self>, vhost: Arc<Vhost>) {
        if vhost.policy_progress.is_queued.swap(true, SeqCst) {
            return;
        }
        let broker = self.clone();
        crate::host::spawn_blocking(&self.runtime, move || {
            drop(vhost.policy_progress.matching.lock());
            vhost.policy_progress.is_queued.store(false, SeqCst);
            broker.apply_policies(&vhost);
        });
    }

    /// `None` if the policies change meanwhile, since the old ones must not drop messages, or if the node stops.
    fn try_to_apply_policies(&self, vhost: &Vhost) -> Option<()> {
        // Whatever is declared later is matched then.
        let definitions = self.definitions.lock();
        let (policies, exchanges, queues) = (vhost.policies(), vhost.exchanges(), vhost.queues());
        drop(definitions);
        // Compiles them all, so that no declare has to.
        policies.check_patterns();
        let is_current = || vhost.policies.read().version() == policies.version() && !self.closed.load(Relaxed);
        let choose = |name: &str, kind| is_current().then(|| policies.choose(name, kind));
        let for_exchanges: Vec<_> = exchanges.iter().map(|one| choose(&one.spec.name, None)).collect::<Option<_>>()?;
        let for_queues: Vec<_> =
            queues.iter().map(|one| choose(&one.spec.name, Some(one.kind))).collect::<Option<_>>()?;

        let _definitions = self.definitions.lock();
        is_current().then_some(())?;
        exchanges.iter().zip(for_exchanges).for_each(|(exchange, choice)| exchange.follow(choice.effective()));
        for (queue, choice) in queues.iter().zip(for_queues) {
            if vhost.queue(&queue.spec.name).is_ok_and(|now| Arc::ptr_eq(&now, queue)) {
                queue.follow(choice.effective());
            }
        }
        vhost.policy_progress.applied.send_replace(policies.version());
        self.policies_applied.notify_one();
        self.observers.notify(AppliedEvent::PoliciesApplied);
        Some(())
    }

    /// Has one queue follow its vhost's policies now, ahead of the others. The policies must not change meanwhile.
    pub fn apply_policies_to(&self, queue: &Arc<Queue>) {
        let Ok(vhost) = self.vhost(&queue.vhost) else { return };
        let policy = vhost.policies().effective(&queue.spec.name, Some(queue.kind));
        let _definitions = self.definitions.lock();
        queue.follow(policy);
    }

    /// Resolves once the vhost follows the policies that it has now, or later ones.
    pub async fn await_policies(&self, vhost: &str) {
        let Ok(vhost) = self.vhost(vhost) else { return };
        let wanted = vhost.policies().version();
        // It fails only without a sender, which the vhost holds.
        _ = vhost.policy_progress.applied.subscribe().wait_for(|&applied| applied >= wanted).await;
    }
}
