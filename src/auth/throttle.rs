//! Slows down the guessing of passwords, for each address and over all connections and protocols.
//!
//! An address may fail `burst` times, and then once in each `interval`. Beyond that it is throttled: its refusals come
//! late, and its logins queue before they are checked, so that haste tells a guesser nothing. No login is refused
//! unchecked, and credentials that have been right from that address pass the queue.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::backend::{Credentials, Digest};

/// Of addresses, and of right credentials.
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
/// How late a refusal comes.
const MIN_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(5);
/// After this a login is checked whatever the queue, or a flood could outlast the right user's handshake. With the
/// longest delay it fits the usual timeout of one.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// A throttled login holds a place for this long.
const PAUSE: Duration = Duration::from_millis(500);
const PLACES_OF_AN_ADDRESS: usize = 32;
/// Fewer, so that a flood against one user leaves places for the others.
const PLACES_OF_A_USER: usize = 16;
/// Users are spread over this many queues by a hash of their names.
const USER_QUEUES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct ThrottleLimits {
    /// `None` switches the throttle off.
    pub burst: Option<usize>,
    pub interval: Duration,
}

impl Default for ThrottleLimits {
    fn default() -> Self {
        Self { burst: Some(10), interval: Duration::from_secs(1) }
    }
}

pub struct LoginThrottle {
    limits: ThrottleLimits,
    hasher: RandomState,
    failing: Mutex<LruCache<IpAddr, Failing>>,
    right: Mutex<LruCache<(IpAddr, Digest), ()>>,
}

struct Failing {
    /// When its failures will all have been forgiven.
    clear_at: Instant,
    queues: Option<Arc<Queues>>,
}

struct Queues {
    address: Semaphore,
    users: [Semaphore; USER_QUEUES],
}

impl Default for Queues {
    fn default() -> Self {
        let users = std::array::from_fn(|_| Semaphore::new(PLACES_OF_A_USER));
        Self { address: Semaphore::new(PLACES_OF_AN_ADDRESS), users }
    }
}

/// A machine usually has a whole /64 of IPv6 to itself.
fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Default for LoginThrottle {
    fn default() -> Self {
        Self::new(ThrottleLimits::default())
    }
}

impl LoginThrottle {
    pub fn new(limits: ThrottleLimits) -> Self {
        let (failing, right) = (LruCache::sparse(MAX_REMEMBERED).into(), LruCache::sparse(MAX_REMEMBERED).into());
        Self { limits, hasher: RandomState::new(), failing, right }
    }

    /// How far an address may be from forgiven before it is throttled.
    fn allowance(&self) -> Option<Duration> {
        let free = self.limits.burst?.saturating_sub(1);
        Some(self.limits.interval.saturating_mul(free.try_into().unwrap_or(u32::MAX)))
    }

    /// Comes before a login is checked. Returns whether it had to wait.
    pub async fn take_turn(&self, address: IpAddr, credentials: Credentials<'_>) -> bool {
        let Some(queues) = self.queues(source(address)) else { return false };
        if self.right.lock().contains(&(source(address), credentials.digest())) {
            return false;
        }
        let of_user = &queues.users[self.hasher.hash_one(credentials.user) as usize % USER_QUEUES];
        let queueing = async {
            let _places = (of_user.acquire().await, queues.address.acquire().await);
            sleep(PAUSE).await;
        };
        _ = timeout(MAX_WAIT, queueing).await;
        true
    }

    fn queues(&self, source: IpAddr) -> Option<Arc<Queues>> {
        let (allowance, mut all) = (self.allowance()?, self.failing.lock());
        let failing = all.peek_mut(&source)?;
        let is_throttled = failing.clear_at.saturating_duration_since(Instant::now()) > allowance;
        is_throttled.then(|| failing.queues.get_or_insert_default().clone())
    }

    pub fn succeeded(&self, address: IpAddr, credentials: Credentials<'_>) {
        let key = (source(address), credentials.digest());
        self.right.lock().put(key, ());
    }

    /// Returns how long the refusal is to wait. It counts against the address only if the login `is_wrong`, and not
    /// for want of a back end.
    pub fn failed(&self, address: IpAddr, credentials: Credentials<'_>, is_wrong: bool) -> Duration {
        let Some(allowance) = self.allowance().filter(|_| is_wrong) else { return MIN_DELAY };
        let (key, now) = ((source(address), credentials.digest()), Instant::now());
        self.right.lock().pop(&key);
        let mut all = self.failing.lock();
        let failing = all.get_or_insert_mut(key.0, || Failing { clear_at: now, queues: None });
        let excess = failing.clear_at.saturating_duration_since(now).saturating_sub(allowance).min(MAX_DELAY);
        // The debt has a bound, so the throttle ends soon after a flood does.
        let debt = failing.clear_at.saturating_duration_since(now).min(allowance.saturating_add(MAX_DELAY));
        failing.clear_at = now + debt + self.limits.interval;
        excess.max(MIN_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::auth::Proof;

    fn login<'a>(user: &'a str, password: &'a str) -> Credentials<'a> {
        Credentials::new(user, Proof::Password(password.as_bytes()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_slowed_and_holds_up_nobody_else_for_long() {
        let throttle = LoginThrottle::default();
        let [here, neighbour, elsewhere] = ["2001:db8::1", "2001:db8::2", "192.0.2.1"].map(|ip| ip.parse().unwrap());
        throttle.succeeded(here, login("ann", "right"));
        let delays = Vec::from_iter((0..20).map(|_| throttle.failed(here, login("ann", "wrong"), true)));
        assert_eq!((delays[9], delays[11], delays[19]), (MIN_DELAY, Duration::from_secs(2), MAX_DELAY));

        let (began, throttle) = (Instant::now(), &throttle);
        let wait = async |address, credentials| {
            throttle.take_turn(address, credentials).await;
            began.elapsed()
        };
        let queue = |user| throttle.hasher.hash_one(user) as usize % USER_QUEUES;
        let names = Vec::from_iter((0..100).map(|number| format!("user{number}")));
        let other = names.iter().find(|name| queue(name.as_str()) != queue("ann")).unwrap();
        let flood = join_all((0..160).map(|_| wait(neighbour, login("ann", "guess"))));
        let right = [(here, login("ann", "right")), (here, login(other, "new")), (elsewhere, login("ann", "guess"))];
        let (flood, right) = tokio::join!(flood, join_all(right.map(|(address, login)| wait(address, login))));
        assert_eq!([flood[15], flood[16], flood[159]], [PAUSE, PAUSE * 2, MAX_WAIT]);
        assert_eq!(right, [Duration::ZERO, PAUSE, Duration::ZERO]);

        sleep(Duration::from_secs(4)).await;
        assert!(!throttle.take_turn(here, login("ann", "guess")).await);
    }
}
