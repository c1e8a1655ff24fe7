//! Mosquitto's password file: a `NAME:HASH` on each line.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::{Context, Result};
use argon2::{Algorithm, Argon2, Params, Version};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use ring::{digest, pbkdf2};
use subtle::ConstantTimeEq;

#[derive(PartialEq)]
enum Scheme {
    Sha512,
    Pbkdf2(NonZeroU32),
    /// Memory in KiB, passes and lanes.
    Argon2id([u32; 3]),
}

#[derive(PartialEq)]
pub(super) struct Hash {
    scheme: Scheme,
    salt: Vec<u8>,
    hash: Vec<u8>,
}

pub(super) type Passwords = HashMap<String, Arc<Hash>>;

/// As in Mosquitto, the first line for a name counts, and a name without a password admits nobody.
pub(super) fn parse<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Result<Passwords> {
    let mut passwords = Passwords::new();
    for (number, line) in lines {
        let Some((user, hash)) = line.split_once(':').filter(|(_, hash)| !hash.trim().is_empty()) else { continue };
        let hash = Hash::parse(hash.trim());
        let hash = hash.with_context(|| {
            format!("line {number} has no valid hash: `mosquitto_passwd -U` hashes plain passwords")
        })?;
        passwords.entry(user.trim().to_owned()).or_insert_with(|| Arc::new(hash));
    }
    Ok(passwords)
}

impl Hash {
    fn parse(text: &str) -> Option<Self> {
        let (scheme, salt, hash) = match text.split('$').collect::<Vec<_>>()[..] {
            ["", "6", salt, hash] => (Scheme::Sha512, salt, hash),
            ["", "7", rounds, salt, hash] => (Scheme::Pbkdf2(rounds.parse().ok()?), salt, hash),
            ["", "argon2id", "v=19", costs, salt, hash] => {
                let cost = |name| costs.split(',').find_map(|it| it.strip_prefix(name)?.parse().ok());
                (Scheme::Argon2id([cost("m=")?, cost("t=")?, cost("p=")?]), salt, hash)
            }
            _ => return None,
        };
        let hash = BASE64.decode(hash).ok().filter(|hash| hash.len() >= 16)?;
        Some(Self { scheme, salt: BASE64.decode(salt).ok()?, hash })
    }

    /// It takes as long as the hash's author has chosen.
    pub(super) fn verify(&self, password: &[u8]) -> bool {
        let Self { scheme, salt, hash } = self;
        match *scheme {
            Scheme::Sha512 => digest::digest(&digest::SHA512, &[password, salt].concat()).as_ref().ct_eq(hash).into(),
            Scheme::Pbkdf2(rounds) => pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA512, rounds, salt, password, hash).is_ok(),
            Scheme::Argon2id([memory, passes, lanes]) => {
                let mut given = vec![0; hash.len()];
                let hasher = Params::new(memory, passes, lanes, None)
                    .map(|it| Argon2::new(Algorithm::Argon2id, Version::V0x13, it));
                hasher.and_then(|it| it.hash_password_into(password, salt, &mut given)).is_ok()
                    && given.ct_eq(hash).into()
            }
        }
    }
}
