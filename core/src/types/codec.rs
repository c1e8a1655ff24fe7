//! Encodes stored data with postcard, which has no field names. The order of fields and variants in every stored type
//! is therefore part of the format.

use std::io;

use serde::{Deserialize, Serialize};

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut encoded = Vec::new();
    encode_into(value, &mut encoded);
    encoded
}

#[inline]
pub(crate) fn encode_into(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("a Vec takes any write, and stored types know their lengths");
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(encoded: &'a [u8]) -> io::Result<T> {
    decode_next(encoded).map(|(value, _)| value)
}

pub(crate) fn decode_next<'a, T: Deserialize<'a>>(encoded: &'a [u8]) -> io::Result<(T, &'a [u8])> {
    postcard::take_from_bytes(encoded).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Appends a checksum of all that is in `encoded`.
pub(crate) fn seal(encoded: &mut Vec<u8>) {
    encoded.extend(crc32fast::hash(encoded).to_le_bytes());
}

/// Verifies and removes the checksum that [`seal`] added. `what` names the data in the error.
pub(crate) fn unseal<'a>(sealed: &'a [u8], what: &str) -> io::Result<&'a [u8]> {
    match sealed.split_last_chunk() {
        Some((encoded, sum)) if crc32fast::hash(encoded).to_le_bytes() == *sum => Ok(encoded),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, format!("{what} fails its checksum"))),
    }
}
