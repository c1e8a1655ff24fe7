//! Decides when a login is checked. It slows guessing, shares out the slow hash, and never refuses a right login.
//!
//! A delay of the refusal alone would not help, since a guesser takes silence for a no. So once failures pile up, the
//! check itself waits.

use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::password::{Hasher, Secret};
use super::turns::{Turn, Turns};
use crate::types::peer::Peer;

/// What one failure costs its user and its source, in milliseconds. That allows 50 and 100 a second.
const FAILURE_COSTS: [u64; 2] = [20, 10];

/// Checks wait while a debt is above this. They form a line from half of it on, so that none can overtake the line.
const MAX_DEBT: u64 = 1000;

/// A password that is known to be wrong is no guess, and needs no turn. This only slows a client that retries at once.
const REPEAT_DELAY: Duration = Duration::from_millis(20);

const DEBT_SLOTS: usize = 4096;
const MEMO_SLOTS: usize = 16_384;

/// Who tries to log in.
#[derive(Clone, Copy, Hash)]
pub(super) struct Attempt<'a> {
    user: &'a str,
    source: IpAddr,
    /// The listener's port, which stands for the protocol.
    port: u16,
}

impl<'a> Attempt<'a> {
    pub(super) fn new(user: &'a str, peer: &Peer) -> Self {
        let source = match peer.address.ip().to_canonical() {
            // One machine commonly has a whole /64.
            IpAddr::V6(address) => IpAddr::V6((address.to_bits() & (u128::MAX << 64)).into()),
            address => address,
        };
        Self { user, source, port: peer.local_address.port() }
    }
}

/// The lines in which an attempt waits, in the order in which it joins them.
#[derive(Hash)]
enum Line<'a> {
    Same(Attempt<'a>),
    Listener(IpAddr, u16),
    Source(IpAddr),
    User(&'a str),
    /// Users, or sources, that share a slot share its line.
    Debt(usize, usize),
}

/// Its tables have fixed sizes, and are indexed by a hash with a secret key.
pub(crate) struct Gate {
    pub hasher: Hasher,
    keys: RandomState,
    started: Instant,
    /// For users and for sources: when their failures are paid off, in milliseconds since the start.
    paid_at: [Box<[AtomicU64]>; 2],
    /// The users and sources whose last check passed. Guessing elsewhere does not delay them.
    trusted: Memo,
    wrong_passwords: Arc<Memo>,
    quick_checks: Turns,
    slow_checks: Turns,
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            hasher: Hasher::default(),
            keys: RandomState::new(),
            started: Instant::now(),
            paid_at: [zeros(DEBT_SLOTS), zeros(DEBT_SLOTS)],
            trusted: Memo(zeros(MEMO_SLOTS)),
            wrong_passwords: Arc::new(Memo(zeros(MEMO_SLOTS))),
            quick_checks: Turns::default(),
            slow_checks: Turns::default(),
        }
    }
}

impl Gate {
    /// `secret` is `None` for an unknown user, who is treated like one with another password.
    pub(super) async fn check_password(
        &self,
        attempt: Attempt<'_>,
        secret: Option<&Arc<Secret>>,
        given: &[u8],
    ) -> bool {
        let guess = self.keys.hash_one((attempt.user, secret.map(|secret| secret.id), given));
        let mut answer = None;
        if let Some(secret) = secret.filter(|secret| secret.needs_slow_hash()) {
            answer = Box::pin(self.check_slowly(attempt, secret, given, guess)).await;
        }
        if answer.is_none() {
            let is_right = || secret.is_some_and(|secret| secret.verify(given));
            answer = self.check_quickly(attempt, Some(guess), is_right).await;
        }
        if answer.is_none() {
            sleep(REPEAT_DELAY).await;
        }
        answer.unwrap_or(false)
    }

    pub(super) async fn check_signature(&self, attempt: Attempt<'_>, is_right: impl FnOnce() -> bool) -> bool {
        self.check_quickly(attempt, None, is_right).await.unwrap_or(false)
    }

    /// The hash's own cost limits guessing here. Returns `None` if an earlier attempt has made the hash needless.
    async fn check_slowly(&self, attempt: Attempt<'_>, secret: &Arc<Secret>, given: &[u8], guess: u64) -> Option<bool> {
        let is_needed = || (secret.needs_slow_hash() && !self.wrong_passwords.contains(guess)).then_some(());
        is_needed()?;
        let _same = self.slow_checks.take(Line::Same(attempt)).await;
        is_needed()?;
        let listener = self.slow_checks.take(Line::Listener(attempt.source, attempt.port)).await;
        let source = self.slow_checks.take(Line::Source(attempt.source)).await;
        let _user = self.slow_checks.take(Line::User(attempt.user)).await;
        is_needed()?;
        let permit = self.hasher.permit().await;
        // A source may use all threads if nobody else wants them.
        drop((listener, source));
        let (secret, given, wrong_passwords) = (secret.clone(), given.to_vec(), self.wrong_passwords.clone());
        let verify = move || secret.verify(&given) || (wrong_passwords.insert(guess), false).1;
        let is_right = Hasher::run(permit, verify).await.unwrap_or(false);
        self.trusted.set(self.keys.hash_one((attempt.user, attempt.source)), is_right);
        Some(is_right)
    }

    /// Returns `None` if the guess is known to be wrong.
    async fn check_quickly(
        &self,
        attempt: Attempt<'_>,
        guess: Option<u64>,
        is_right: impl FnOnce() -> bool,
    ) -> Option<bool> {
        let is_new = || guess.is_none_or(|guess| !self.wrong_passwords.contains(guess)).then_some(());
        is_new()?;
        let _turns = self.await_turn_while(attempt, || is_new().is_some()).await?;
        let is_right = is_right();
        self.record(attempt, is_right);
        if !is_right {
            guess.inspect(|&guess| self.wrong_passwords.insert(guess));
        }
        Some(is_right)
    }

    /// For a check that is made elsewhere, and then [recorded](Self::record).
    pub(super) async fn await_turn(&self, attempt: Attempt<'_>) -> impl Sized {
        self.await_turn_while(attempt, || true).await
    }

    /// Returns the turns that the attempt holds, or `None` if it has become needless while it waited.
    async fn await_turn_while(&self, attempt: Attempt<'_>, is_needed: impl Fn() -> bool) -> Option<Vec<Turn<'_>>> {
        let pair = self.keys.hash_one((attempt.user, attempt.source));
        let may_pass = || self.trusted.contains(pair) || self.debt(self.slots(attempt)) <= MAX_DEBT / 2;
        let mut turns = Vec::new();
        if !may_pass() {
            turns.push(self.quick_checks.take(Line::Same(attempt)).await);
            is_needed().then_some(())?;
        }
        if !turns.is_empty() && !may_pass() {
            let [user, source] = self.slots(attempt);
            for line in [Line::Listener(attempt.source, attempt.port), Line::Debt(1, source), Line::Debt(0, user)] {
                turns.push(self.quick_checks.take(line).await);
            }
            if let wait @ 1.. = self.debt([user, source]).saturating_sub(MAX_DEBT) {
                sleep(Duration::from_millis(wait)).await;
            }
        }
        Some(turns)
    }

    pub(super) fn record(&self, attempt: Attempt<'_>, is_right: bool) {
        self.trusted.set(self.keys.hash_one((attempt.user, attempt.source)), is_right);
        if !is_right {
            self.charge(self.slots(attempt));
        }
    }

    fn slots(&self, attempt: Attempt<'_>) -> [usize; 2] {
        [self.keys.hash_one(attempt.user), self.keys.hash_one(attempt.source)].map(slot_of_debt)
    }

    fn now(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// The larger of a user's and a source's debt.
    fn debt(&self, [user, source]: [usize; 2]) -> u64 {
        self.paid_at[0][user].load(Relaxed).max(self.paid_at[1][source].load(Relaxed)).saturating_sub(self.now())
    }

    fn charge(&self, slots: [usize; 2]) {
        let now = self.now();
        for ((paid_at, slot), cost) in self.paid_at.iter().zip(slots).zip(FAILURE_COSTS) {
            // Trusted attempts fail without waiting, as when a fleet's passwords change. The cap keeps that short.
            let add = |at: u64| Some((at.max(now) + cost).min(now + 2 * MAX_DEBT));
            let _ = paid_at[slot].fetch_update(Relaxed, Relaxed, add);
        }
    }
}

fn slot_of_debt(hash: u64) -> usize {
    hash as usize % DEBT_SLOTS
}

fn zeros(len: usize) -> Box<[AtomicU64]> {
    (0..len).map(|_| AtomicU64::new(0)).collect()
}

/// A set of hashes that forgets one when another needs its slot.
struct Memo(Box<[AtomicU64]>);

impl Memo {
    fn slot(&self, hash: u64) -> &AtomicU64 {
        &self.0[hash as usize % self.0.len()]
    }

    fn contains(&self, hash: u64) -> bool {
        self.slot(hash).load(Relaxed) == hash
    }

    fn insert(&self, hash: u64) {
        self.set(hash, true);
    }

    fn set(&self, hash: u64, is_member: bool) {
        if self.contains(hash) != is_member {
            self.slot(hash).store(if is_member { hash } else { 0 }, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;
    use futures_util::future::{join, join_all};

    use super::super::password::{HashAlgorithm, Password};
    use super::*;

    fn attempt(user: &str, host: u8, port: u16) -> Attempt<'_> {
        Attempt { user, source: [192, 0, 2, host].into(), port }
    }

    fn secret(algorithm: HashAlgorithm) -> Arc<Secret> {
        Secret::new(Some(Password::new(algorithm, b"right").unwrap()))
    }

    /// Lets the crowd fail, and returns how many of its attempts were checked before the newcomer's.
    async fn checked_before(gate: &Gate, crowd: Vec<Attempt<'_>>, newcomer: Attempt<'_>) -> usize {
        let checked = Cell::new(0);
        let fail = || (checked.set(checked.get() + 1), false).1;
        let crowd = join_all(crowd.into_iter().map(|attempt| gate.check_signature(attempt, fail)));
        let newcomer = async {
            sleep(Duration::from_millis(100)).await;
            let before = checked.get();
            assert!(gate.check_signature(newcomer, || true).await);
            checked.get() - before
        };
        join(crowd, newcomer).await.1
    }

    #[tokio::test(start_paused = true)]
    async fn guesses_are_limited_for_a_user_and_for_a_source() {
        let names: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
        let quick = secret(HashAlgorithm::Sha256);
        for (secret, one_user, most) in [(Some(&quick), true, 150), (None, true, 150), (Some(&quick), false, 300)] {
            let (gate, refused) = (Gate::default(), Cell::new(0));
            let guesses = join_all(names.iter().zip((0..=255).cycle()).map(async |(name, host)| {
                let attempt = if one_user { attempt("app", host, 1) } else { attempt(name, 1, 1) };
                assert!(!gate.check_password(attempt, secret, name.as_bytes()).await);
                refused.set(refused.get() + 1);
            }));
            // The clock is simulated.
            assert!(tokio::time::timeout(Duration::from_secs(2), guesses).await.is_err());
            assert!((most - 10..=most + 2).contains(&refused.get()), "{}", refused.get());
            assert!(gate.quick_checks.is_empty());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn right_login_waits_for_few_of_a_crowd_that_differs_in_any_way() {
        for newcomer in [attempt("app", 2, 1), attempt("app", 1, 2), attempt("other", 1, 1)] {
            assert!(checked_before(&Gate::default(), vec![attempt("app", 1, 1); 500], newcomer).await <= 2);
        }
        // It cannot be told from the guesses, so it is last, but it is not refused.
        let same = attempt("app", 1, 1);
        assert!(checked_before(&Gate::default(), vec![same; 500], same).await > 400);
    }

    #[tokio::test(start_paused = true)]
    async fn guessing_elsewhere_does_not_delay_a_source_that_has_logged_in() {
        let gate = Gate::default();
        assert!(gate.check_signature(attempt("app", 0, 1), || true).await);
        let crowd = (1..=255).map(|host| attempt("app", host, 1)).collect();
        assert_eq!(checked_before(&gate, crowd, attempt("app", 0, 1)).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn old_password_is_checked_once_and_works_when_it_is_set_again() {
        let (gate, from) = (Gate::default(), attempt("app", 1, 1));
        let current = secret(HashAlgorithm::Sha256);
        assert!(!join_all((0..900).map(|_| gate.check_password(from, Some(&current), b"old"))).await.contains(&true));
        assert_eq!(gate.paid_at[0].iter().map(|at| at.load(Relaxed)).sum::<u64>(), FAILURE_COSTS[0]);
        let again = Secret::new(Some(Password::new(HashAlgorithm::Sha256, b"old").unwrap()));
        assert!(gate.check_password(from, Some(&again), b"old").await);
    }

    #[tokio::test]
    async fn crowd_with_one_password_costs_one_slow_hash() {
        let (gate, slow) = (Gate::default(), secret(HashAlgorithm::Argon2id));
        for (given, is_right) in [(b"wrong", false), (b"right", true)] {
            let crowd = (0..200).map(|host| gate.check_password(attempt("app", host % 3, 1), Some(&slow), given));
            assert_eq!(join_all(crowd).await, [is_right; 200]);
        }
        assert_eq!(gate.hasher.permits_given.load(Relaxed), 2);
    }

    #[tokio::test]
    async fn fleet_does_not_keep_an_application_from_the_slow_hash() {
        let gate = Gate { hasher: Hasher::with_threads(1), ..Gate::default() };
        let password = Password::new(HashAlgorithm::Argon2id, b"right").unwrap();
        let users: Vec<_> = (0..101).map(|number| (number.to_string(), Secret::new(Some(password.clone())))).collect();
        let log_in =
            |user: usize, port| gate.check_password(attempt(&users[user].0, 1, port), Some(&users[user].1), b"right");
        let mut fleet = Box::pin(futures_util::future::select_all((1..101).map(|user| Box::pin(log_in(user, 1883)))));
        assert!((&mut fleet).now_or_never().is_none());
        let fleet = async {
            join_all(fleet.await.2).await;
        };
        tokio::select! {
            () = fleet => panic!("the application is last"),
            is_right = log_in(0, 5672) => assert!(is_right),
        }
        // The fleet has hung up, and has left nothing behind.
        assert!(gate.hasher.permits_given.load(Relaxed) <= 5 && gate.slow_checks.is_empty());
    }
}
