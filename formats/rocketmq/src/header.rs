//! The two encodings of a frame's header.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::frame::{Fields, Frame, MAX_FIELDS, USUAL_FIELDS};
use crate::{take, take_sized};

/// By their numbers in a binary header.
const LANGUAGES: [&str; 13] =
    ["JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS", "RUST"];

#[derive(Deserialize)]
struct JsonHeader<'a> {
    code: i32,
    #[serde(default, borrow)]
    language: Text<'a>,
    #[serde(default)]
    version: i32,
    #[serde(default)]
    opaque: i32,
    #[serde(default)]
    flag: i32,
    #[serde(default, borrow)]
    remark: Text<'a>,
    #[serde(default, borrow, rename = "extFields")]
    fields: JsonFields<'a>,
}

/// Some clients write a number, a flag or null where text belongs.
#[derive(Default)]
struct Text<'a>(Cow<'a, str>);

#[derive(Default)]
struct JsonFields<'a>(Fields<'a>);

#[inline]
pub(crate) fn from_json(header: &[u8]) -> serde_json::Result<Frame<'_>> {
    let JsonHeader { code, language, version, opaque, flag, remark, fields } =
        serde_json::from_str(str::from_utf8(header).map_err(serde_json::Error::custom)?)?;
    Ok(Frame {
        code,
        language: language.0,
        version,
        opaque,
        flag,
        remark: remark.0,
        fields: fields.0,
        body: Cow::default(),
    })
}

pub(crate) fn from_binary(mut header: &[u8]) -> Option<Frame<'_>> {
    let input = &mut header;
    let mut frame = Frame {
        code: i16::from_be_bytes(take(input)?).into(),
        language: (*LANGUAGES.get(usize::from(take::<1>(input)?[0])).unwrap_or(&"OTHER")).into(),
        version: i16::from_be_bytes(take(input)?).into(),
        opaque: i32::from_be_bytes(take(input)?),
        flag: i32::from_be_bytes(take(input)?),
        remark: String::from_utf8_lossy(take_sized::<4>(input)?),
        fields: Fields::with_capacity(USUAL_FIELDS),
        ..Frame::default()
    };
    let mut pairs = take_sized::<4>(input)?;
    while !pairs.is_empty() && frame.fields.len() < MAX_FIELDS {
        let name = String::from_utf8_lossy(take_sized::<2>(&mut pairs)?);
        frame.fields.push((name, String::from_utf8_lossy(take_sized::<4>(&mut pairs)?)));
    }
    pairs.is_empty().then_some(frame)
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TextVisitor).map(Text)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    #[inline]
    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(text.to_owned().into())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(flag.to_string().into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(number.to_string().into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(number.to_string().into())
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Cow::default())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for JsonFields<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut fields = Fields::with_capacity(USUAL_FIELDS);
        from.deserialize_any(FieldsVisitor(&mut fields))?;
        Ok(Self(fields))
    }
}

struct FieldsVisitor<'f, 'a>(&'f mut Fields<'a>);

impl<'de: 'a, 'a> Visitor<'de> for FieldsVisitor<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at most {MAX_FIELDS} fields")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((Text(name), Text(value))) = map.next_entry()? {
            if self.0.len() == MAX_FIELDS {
                return Err(A::Error::invalid_length(MAX_FIELDS + 1, &self));
            }
            self.0.push((name, value));
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
