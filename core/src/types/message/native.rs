//! The core's own encoding of properties. Topics read one header of every message, so that can be done without copying
//! the rest.

use serde::Deserialize;

use super::dialect::{Dialect, DialectId};
use super::properties::Properties;
use super::value::Value;
use crate::types::codec::{decode, decode_next};

pub(crate) struct Native;

type Text<'a> = Option<&'a str>;

/// The fields of [`Properties`] in their order, up to the number of its headers.
type Start<'a> = (
    Text<'a>,
    Text<'a>,
    Option<u8>,
    Option<&'a [u8]>,
    Text<'a>,
    Text<'a>,
    Option<u64>,
    Text<'a>,
    Text<'a>,
    Text<'a>,
    usize,
);

/// The variants of [`Value`] in their order, up to the commonest.
#[derive(Deserialize)]
#[expect(dead_code, reason = "only passed over")]
enum Simple<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(u8, u32),
    Text(&'a [u8]),
}

impl Dialect for Native {
    fn id(&self) -> DialectId {
        DialectId::NATIVE
    }

    fn decode(&self, raw: &[u8]) -> Properties {
        decode(raw).unwrap_or_default()
    }

    fn header(&self, raw: &[u8], name: &str) -> Option<Value> {
        let ((.., count), mut rest) = decode_next::<Start<'_>>(Some(raw).filter(|raw| !raw.is_empty())?).ok()?;
        for _ in 0..count {
            let (found, value) = decode_next::<&[u8]>(rest).ok()?;
            if found == name.as_bytes() {
                return decode(value).ok();
            }
            let simple = decode_next::<Simple<'_>>(value).map(|(_, after)| after);
            rest = simple.or_else(|_| decode_next::<Value>(value).map(|(_, after)| after)).ok()?;
        }
        None
    }

    fn message_id(&self, raw: &[u8]) -> Option<String> {
        decode::<Start<'_>>(Some(raw).filter(|raw| !raw.is_empty())?).ok()?.5.map(str::to_owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_decoding_everything_would() {
        let values = [
            Value::Null,
            Value::Bool(true),
            Value::Int(-300),
            Value::Float(1.5),
            Value::Decimal { scale: 2, digits: 70_000 },
            Value::Text("é".repeat(100)),
            Value::Bytes(vec![255; 3]),
            Value::Timestamp(1 << 40),
            Value::List(vec![1.into(), "a".into()]),
            Value::Table([("a".to_owned(), Value::Null)].into()),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut text = || random.bool().then(|| random.u32(..).to_string());
            let [content_type, content_encoding, reply_to, message_id, kind, user_id, app_id] =
                [(); 7].map(|()| text());
            let (correlation_id, priority, timestamp) =
                (text().map(String::into_bytes), text().map(|_| 200), text().map(|_| 1 << 33));
            let headers =
                (0..random.u8(..8)).map(|_| (random.u8(..6).to_string(), random.choice(&values).unwrap().clone()));
            let properties = Properties {
                content_type,
                content_encoding,
                priority,
                correlation_id,
                is_correlation_binary: false,
                reply_to,
                message_id,
                timestamp,
                kind,
                user_id,
                app_id,
                headers: headers.collect(),
            };
            let raw = properties.encode();
            assert_eq!(Native.message_id(&raw), properties.message_id);
            for name in (0..7).map(|number| number.to_string()) {
                assert_eq!(Native.header(&raw, &name).as_ref(), properties.header(&name));
            }
        }
        assert_eq!((Native.header(b"", "a"), Native.message_id(b"")), (None, None));
    }
}
