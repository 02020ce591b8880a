//! One login's rights, and a cache of what its back end has allowed. A refusal is never kept.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;

use super::backend::{Question, Refusal, Rights};
use super::guarded::Guarded;
use super::question::OwnedQuestion;

#[derive(Clone, Copy, Debug)]
pub struct CacheLimits {
    /// No older answer lets an operation begin.
    pub ttl: Duration,
    /// How many answers each login keeps.
    pub size: NonZeroUsize,
}

impl Default for CacheLimits {
    fn default() -> Self {
        Self { ttl: Duration::from_secs(60), size: const { NonZeroUsize::new(1024).unwrap() } }
    }
}

pub(super) struct Answers {
    pub rights: Arc<dyn Rights>,
    backend: Arc<Guarded>,
    pub limits: CacheLimits,
    cache: Mutex<Cache>,
}

struct Cache {
    allowed: LruCache<Box<[u8]>, Allowed>,
    /// Room for the key of a lookup.
    key: Vec<u8>,
}

struct Allowed {
    since: Instant,
    refresh_at: Instant,
}

impl Cache {
    fn find(&mut self, question: Question<'_>) -> Option<&mut Allowed> {
        question.write_key(&mut self.key);
        self.allowed.get_mut(&self.key[..])
    }
}

impl Answers {
    pub fn new(rights: Arc<dyn Rights>, backend: Arc<Guarded>, limits: CacheLimits) -> Self {
        Self {
            rights,
            backend,
            limits,
            cache: Cache { allowed: LruCache::sparse(limits.size), key: Vec::new() }.into(),
        }
    }

    /// An answer's age is left to [`Self::must_ask`], which comes first, so that none can lapse between the two.
    pub fn allows(&self, question: Question<'_>) -> bool {
        self.rights.decide(question).unwrap_or_else(|| self.cache.lock().find(question).is_some())
    }

    /// An answer that is used in the second half of its life is refreshed in the background.
    pub fn must_ask(self: &Arc<Self>, question: Question<'_>) -> bool {
        if self.rights.decide(question).is_some() {
            return false;
        }
        let (mut cache, now, ttl) = (self.cache.lock(), Instant::now(), self.limits.ttl);
        let Some(allowed) = cache.find(question).filter(|allowed| now < allowed.since + ttl) else { return true };
        if allowed.refresh_at <= now {
            allowed.refresh_at = now + ttl / 8;
            let (answers, owned) = (self.clone(), OwnedQuestion::from(question));
            tokio::spawn(async move { _ = answers.ask(owned.question()).await });
        }
        false
    }

    pub async fn describe(&self, vhost: &str) -> Vec<String> {
        let in_vhost = self.backend.call(self.rights.describe_in(vhost)).await;
        [self.rights.describe(), in_vhost.unwrap_or_else(|refusal| vec![format!("vhost '{vhost}': {refusal}")])]
            .concat()
    }

    pub async fn ask(&self, question: Question<'_>) -> Result<String, Refusal> {
        let answer = self.backend.call(self.rights.ask(question)).await;
        let (cache, now, ttl) = (&mut *self.cache.lock(), Instant::now(), self.limits.ttl);
        let is_fresh = cache.find(question).is_some_and(|allowed| now < allowed.since + ttl);
        match answer {
            Ok(_) => _ = cache.allowed.put(cache.key[..].into(), Allowed { since: now, refresh_at: now + ttl / 2 }),
            Err(Refusal::Unavailable(_)) if is_fresh => {}
            Err(_) => _ = cache.allowed.pop(&cache.key[..]),
        }
        answer
    }
}
