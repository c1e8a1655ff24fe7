//! Hashing and checking passwords.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use argon2::{Algorithm, Argon2, Params, Version};
use md5::Md5;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use crate::types::error::{Error, Result};

const MAX_PASSWORD_LEN: usize = 65_535;

/// Stored by position: add variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum HashAlgorithm {
    /// With 7 MiB, five passes and one lane, after a salt of 16 bytes.
    Argon2id,
    /// This and the next two are RabbitMQ's: one pass over a salt of 4 bytes and the password.
    Sha256,
    Sha512,
    Md5,
}

impl HashAlgorithm {
    /// Of the salt and of the digest.
    fn lengths(self) -> (usize, usize) {
        match self {
            Self::Argon2id => (16, 32),
            Self::Sha256 => (4, 32),
            Self::Sha512 => (4, 64),
            Self::Md5 => (4, 16),
        }
    }

    fn digest(self, salt: &[u8], password: &[u8]) -> Result<Vec<u8>> {
        fn once<D: Digest>(salt: &[u8], password: &[u8]) -> Result<Vec<u8>> {
            Ok(D::new().chain_update(salt).chain_update(password).finalize().to_vec())
        }
        match self {
            Self::Argon2id => {
                let mut digest = vec![0; self.lengths().1];
                Params::new(7 << 10, 5, 1, None)
                    .map(|params| Argon2::new(Algorithm::Argon2id, Version::V0x13, params))
                    .and_then(|argon2| argon2.hash_password_into(password, salt, &mut digest))
                    .map_err(|error| Error::invalid("password", error))?;
                Ok(digest)
            }
            Self::Sha256 => once::<Sha256>(salt, password),
            Self::Sha512 => once::<Sha512>(salt, password),
            Self::Md5 => once::<Md5>(salt, password),
        }
    }
}

/// A hashed password.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Password {
    algorithm: HashAlgorithm,
    hash: Vec<u8>,
}

impl Password {
    /// `hash` is the salt followed by the digest.
    pub fn from_hash(algorithm: HashAlgorithm, hash: Vec<u8>) -> Result<Self> {
        let (salt, digest) = algorithm.lengths();
        if hash.len() != salt + digest {
            let problem = format!("a salted {algorithm:?} hash has {} bytes, not {}", salt + digest, hash.len());
            return Err(Error::invalid("password_hash", problem));
        }
        Ok(Self { algorithm, hash })
    }

    /// With Argon2id, this blocks for some milliseconds.
    pub(crate) fn new(algorithm: HashAlgorithm, password: &[u8]) -> Result<Self> {
        if password.len() > MAX_PASSWORD_LEN {
            return Err(Error::TooLong { what: "a password", limit: MAX_PASSWORD_LEN });
        }
        let salt = Uuid::new_v4().into_bytes()[..algorithm.lengths().0].to_vec();
        let digest = algorithm.digest(&salt, password)?;
        Ok(Self { algorithm, hash: [salt, digest].concat() })
    }

    pub fn algorithm(&self) -> HashAlgorithm {
        self.algorithm
    }

    /// The salt followed by the digest.
    pub fn hash(&self) -> &[u8] {
        &self.hash
    }

    fn is(&self, password: &[u8]) -> bool {
        self.hash.split_at_checked(self.algorithm.lengths().0).is_some_and(|(salt, stored)| {
            self.algorithm.digest(salt, password).is_ok_and(|digest| digest.ct_eq(stored).into())
        })
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Password({:?})", self.algorithm)
    }
}

/// A user's password, and what this run of the broker has learnt about it.
pub(crate) struct Secret {
    password: Option<Password>,
    /// A quick hash of the right password, once someone has given it. It is never stored.
    known: OnceLock<Password>,
    /// Tells it from the user's earlier and later passwords.
    pub id: u64,
}

impl Secret {
    pub(crate) fn new(password: Option<Password>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { password, known: OnceLock::new(), id: NEXT_ID.fetch_add(1, Ordering::Relaxed) })
    }

    fn quickest(&self) -> Option<&Password> {
        self.known.get().or(self.password.as_ref())
    }

    /// Whether [`Self::verify`] blocks for some milliseconds. Once this is false, it stays so.
    pub(super) fn needs_slow_hash(&self) -> bool {
        self.quickest().is_some_and(|password| password.algorithm == HashAlgorithm::Argon2id)
    }

    pub(super) fn verify(&self, given: &[u8]) -> bool {
        let is_right = self.quickest().is_some_and(|password| password.is(given));
        if is_right
            && self.needs_slow_hash()
            && let Ok(quick) = Password::new(HashAlgorithm::Sha256, given)
        {
            let _ = self.known.set(quick);
        }
        is_right
    }
}

/// Runs slow hashes off the workers, on at most half of the cores.
pub(crate) struct Hasher {
    threads: Arc<Semaphore>,
    #[cfg(test)]
    pub permits_given: AtomicU64,
}

impl Default for Hasher {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::with_threads((cores / 2).clamp(1, 8))
    }
}

impl Hasher {
    pub(super) fn with_threads(count: usize) -> Self {
        Self {
            threads: Arc::new(Semaphore::new(count)),
            #[cfg(test)]
            permits_given: AtomicU64::new(0),
        }
    }

    pub(crate) async fn hash(&self, password: Vec<u8>) -> Result<Password> {
        let hashed = Self::run(self.permit().await, move || Password::new(HashAlgorithm::Argon2id, &password)).await;
        hashed.unwrap_or_else(|| Err(Error::invalid("password", "it could not be hashed")))
    }

    pub(super) async fn permit(&self) -> Option<OwnedSemaphorePermit> {
        let permit = self.threads.clone().acquire_owned().await.ok();
        #[cfg(test)]
        self.permits_given.fetch_add(1, Ordering::Relaxed);
        permit
    }

    /// The permit goes with the work, which runs on even if its caller hangs up.
    pub(super) async fn run<T: Send + 'static>(
        permit: Option<OwnedSemaphorePermit>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        crate::types::host::blocking(move || Ok((work(), drop(permit)).0)).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;

    use super::*;

    #[test]
    fn hashes_made_elsewhere_accept_their_password_alone() {
        let known = [
            (HashAlgorithm::Sha256, "kI3GCgqmhc9wHvBVd+6kTUJkn2U3Jc4L9qMqTQUcVlh9RVCU"),
            (
                HashAlgorithm::Sha512,
                "kI3GCuZu1lVI2WmvMZAP0WrpmTQQk2fteMA4uX53XLYsXKW24i4FKTLjNjM3H0mPVMu1lCDrJwdgbp/BjcaA6X3XxvI=",
            ),
            (HashAlgorithm::Md5, "kI3GCqF3pqS4KIdh4fTZd36uQIA="),
        ];
        for (algorithm, hash) in known {
            let hash = base64::engine::general_purpose::STANDARD.decode(hash).unwrap();
            let password = Password::from_hash(algorithm, hash).unwrap();
            assert!(password.is("sécret".as_bytes()) && !password.is(b"secret") && !password.is(b""), "{algorithm:?}");
        }
    }

    #[tokio::test]
    async fn only_the_first_right_login_needs_the_slow_hash() {
        let hasher = Hasher::default();
        let secret = Secret::new(Some(hasher.hash(b"right".to_vec()).await.unwrap()));
        assert!(!secret.verify(b"wrong") && secret.needs_slow_hash());
        assert!(secret.verify(b"right") && !secret.needs_slow_hash());
        assert!(secret.verify(b"right") && !secret.verify(b"wrong"));
    }

    #[test]
    fn user_without_a_password_cannot_log_in_with_an_empty_one() {
        assert!(!Secret::new(None).verify(b""));
    }
}
