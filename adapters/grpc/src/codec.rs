//! prost's codec, with a bound on the number of fields. An empty message takes two bytes on the wire and hundreds in
//! memory, so a limit on a request's size alone would let 16 MiB unfold into gigabytes.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

/// Entries in the lists at the top of a request, such as the messages of a batch.
const MAX_ENTRIES: usize = 100_000;

/// Room for a request's other fields.
const OTHER_FIELDS: usize = 32;

/// Fields at any depth. Each takes two or three reads.
const MAX_FIELDS: usize = 1_000_000;

/// Fewer bytes than this may be a number that prost reads piecemeal, which must not be cut short.
const TAIL: usize = 16;

pub(crate) struct Bounded<Out, In>(PhantomData<(Out, In)>);

impl<Out, In> Default for Bounded<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Message + 'static, In: Message + Default + 'static> Codec for Bounded<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Out, In: Message + Default> Decoder for Bounded<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        decode(source.copy_to_bytes(source.remaining())).map(Some)
    }
}

fn decode<T: Message + Default>(bytes: Bytes) -> Result<T, Status> {
    let too_many = |what, limit| Status::resource_exhausted(format!("a request may have at most {limit} {what}"));
    if bytes.len() > 2 * MAX_ENTRIES && count_entries(&bytes) > MAX_ENTRIES + OTHER_FIELDS {
        return Err(too_many("entries", MAX_ENTRIES));
    }
    let mut metered = Metered { bytes, reads_left: 3 * MAX_FIELDS };
    match T::decode(&mut metered) {
        _ if metered.reads_left == 0 => Err(too_many("fields", MAX_FIELDS)),
        decoded => decoded.map_err(|error| Status::invalid_argument(error.to_string())),
    }
}

/// Up to the first that is malformed, where decoding stops too.
fn count_entries(mut bytes: &[u8]) -> usize {
    let skip = || {
        let (number, kind) = decode_key(&mut bytes).ok()?;
        skip_field(kind, number, &mut bytes, DecodeContext::default()).ok()
    };
    std::iter::from_fn(skip).count()
}

/// Runs dry after so many reads.
struct Metered {
    bytes: Bytes,
    reads_left: usize,
}

impl Buf for Metered {
    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn advance(&mut self, len: usize) {
        self.bytes.advance(len);
        self.reads_left = self.reads_left.saturating_sub(1);
        if self.reads_left == 0 && self.bytes.len() > TAIL {
            self.bytes.clear();
        }
    }

    #[inline]
    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        self.bytes.split_to(len)
    }
}

#[cfg(test)]
mod tests {
    use prost_types::value::Kind;
    use prost_types::{ListValue, Value};
    use tonic::Code;

    use super::*;

    fn list(len: usize) -> ListValue {
        ListValue { values: vec![Value::default(); len] }
    }

    fn nested(list: ListValue) -> Value {
        Value { kind: Some(Kind::ListValue(list)) }
    }

    #[test]
    fn entries_are_taken_up_to_the_limit() {
        assert_eq!(decode::<ListValue>(list(MAX_ENTRIES).encode_to_vec().into()).unwrap().values.len(), MAX_ENTRIES);
        let refusal = decode::<ListValue>(list(MAX_ENTRIES + 100).encode_to_vec().into()).unwrap_err();
        assert_eq!(refusal.code(), Code::ResourceExhausted);
    }

    #[test]
    fn nesting_hides_no_fields() {
        let refusal = decode::<Value>(nested(list(2 * MAX_FIELDS)).encode_to_vec().into()).unwrap_err();
        assert_eq!((refusal.code(), refusal.message().contains("fields")), (Code::ResourceExhausted, true));
    }

    #[test]
    fn running_dry_at_any_read_of_any_input_is_no_panic() {
        let kinds = [Kind::NumberValue(1.5), Kind::StringValue("text".repeat(40)), Kind::NullValue(-1)];
        let inner = ListValue { values: kinds.map(|kind| Value { kind: Some(kind) }).into() };
        let whole = ListValue { values: vec![nested(inner); 3] }.encode_to_vec();
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..5000 {
            let mut bytes = whole.clone();
            if round >= 100 {
                bytes[random.usize(..whole.len())] = random.u8(..);
            }
            let mut metered = Metered { bytes: bytes.into(), reads_left: round % 100 };
            let decoded = ListValue::decode(&mut metered);
            assert!(round >= 100 || metered.reads_left == 0 || decoded.unwrap().encode_to_vec() == whole);
        }
    }
}
