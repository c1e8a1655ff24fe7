//! A request's signature. It covers the values of all other fields in the order of their names, and then the body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use smallvec::SmallVec;

use crate::frame::Frame;

pub const SCHEME: &str = "HMAC-SHA1";
pub const ACCESS_KEY: &str = "AccessKey";
pub const SIGNATURE: &str = "Signature";

/// The fields that some clients leave out of their signature: Go the first, and Java 4.5.2 the second.
const OFTEN_UNSIGNED: [&str; 2] = ["SecurityToken", "_UNIQUE_KEY_QUERY"];

fn key_of(secret: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret)
}

fn tag(frame: &Frame<'_>, key: &hmac::Key, left_out: &[&str]) -> hmac::Tag {
    let signed = frame.fields.iter().filter(|(name, _)| name != SIGNATURE && !left_out.contains(&&**name));
    let mut fields: SmallVec<[_; 24]> = signed.collect();
    fields.sort_unstable();
    // Java's binary header repeats the fields of a send.
    fields.dedup();
    let mut signature = hmac::Context::with_key(key);
    fields.iter().for_each(|(_, value)| signature.update(value.as_bytes()));
    signature.update(&frame.body);
    signature.sign()
}

impl Frame<'_> {
    pub fn sign(&mut self, access_key: &str, secret: &[u8]) {
        self.fields.push((ACCESS_KEY.into(), access_key.to_owned().into()));
        self.fields.push((SIGNATURE.into(), STANDARD.encode(tag(self, &key_of(secret), &[])).into()));
    }

    pub fn is_signed_with(&self, secret: &[u8]) -> bool {
        let Some(given) = self.optional(SIGNATURE).and_then(|text| STANDARD.decode(text).ok()) else { return false };
        let key = key_of(secret);
        // Comparing a signature of each takes the same time wherever they differ.
        let is_right_without = |left_out: &[&str]| {
            hmac::verify(&key, &given, hmac::sign(&key, tag(self, &key, left_out).as_ref()).as_ref()).is_ok()
        };
        is_right_without(&[])
            || (self.fields.iter().any(|(it, _)| OFTEN_UNSIGNED.contains(&&**it)) && is_right_without(&OFTEN_UNSIGNED))
    }
}
