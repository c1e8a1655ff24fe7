//! How structured data is stored: postcard, which has no field names. So the order of fields and variants in every
//! stored type is part of the format.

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

/// For a field of many bytes, which serde would take one by one.
pub(crate) fn as_bytes<S: serde::Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytes)
}

pub(crate) fn from_bytes<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    <&[u8]>::deserialize(from).map(<[u8]>::to_vec)
}
