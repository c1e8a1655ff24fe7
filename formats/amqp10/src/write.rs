//! Appending encoded values to a buffer.

use crossdock_core::Value;

#[inline]
pub fn null(out: &mut Vec<u8>) {
    out.push(0x40);
}

#[inline]
pub fn boolean(out: &mut Vec<u8>, flag: bool) {
    out.push(if flag { 0x41 } else { 0x42 });
}

#[inline]
pub fn uint(out: &mut Vec<u8>, number: u32) {
    match u8::try_from(number) {
        Ok(0) => out.push(0x43),
        Ok(small) => out.extend_from_slice(&[0x52, small]),
        Err(_) => fixed(out, 0x70, &number.to_be_bytes()),
    }
}

pub fn ulong(out: &mut Vec<u8>, number: u64) {
    fixed(out, 0x80, &number.to_be_bytes());
}

#[inline]
pub fn long(out: &mut Vec<u8>, number: i64) {
    fixed(out, 0x81, &number.to_be_bytes());
}

pub fn timestamp_of_seconds(out: &mut Vec<u8>, seconds: u64) {
    fixed(out, 0x83, &seconds.saturating_mul(1000).min(i64::MAX as u64).to_be_bytes());
}

#[inline]
pub(crate) fn fixed(out: &mut Vec<u8>, code: u8, data: &[u8]) {
    out.push(code);
    out.extend_from_slice(data);
}

/// The constructor and size of a value whose short form has this code.
#[inline]
fn sized(out: &mut Vec<u8>, code: u8, len: usize) {
    match u8::try_from(len) {
        Ok(len) => out.extend_from_slice(&[code, len]),
        Err(_) => fixed(out, code + 0x10, &(len as u32).to_be_bytes()),
    }
}

#[inline]
pub fn string(out: &mut Vec<u8>, text: &str) {
    sized(out, 0xa1, text.len());
    out.extend_from_slice(text.as_bytes());
}

#[inline]
pub fn symbol(out: &mut Vec<u8>, name: &str) {
    sized(out, 0xa3, name.len());
    out.extend_from_slice(name.as_bytes());
}

pub fn binary(out: &mut Vec<u8>, bytes: &[u8]) {
    binary_head(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// What comes before `len` bytes of binary data.
#[inline]
pub fn binary_head(out: &mut Vec<u8>, len: usize) {
    sized(out, 0xa0, len);
}

/// Makes the next value a described one.
#[inline]
pub fn descriptor(out: &mut Vec<u8>, code: u8) {
    out.extend_from_slice(&[0, 0x53, code]);
}

/// Writes a value or null.
#[inline]
pub fn optional<T>(out: &mut Vec<u8>, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
    match value {
        Some(value) => write(out, value),
        None => null(out),
    }
}

/// A list or a map that is being written.
pub struct Compound<'a> {
    out: &'a mut Vec<u8>,
    count: u32,
}

impl Compound<'_> {
    /// Where to write the next element.
    #[inline]
    pub fn element(&mut self) -> &mut Vec<u8> {
        self.count += 1;
        self.out
    }

    /// Writes a key that is a string, and returns where to write its value.
    pub fn string_key(&mut self, key: &str) -> &mut Vec<u8> {
        string(self.element(), key);
        self.element()
    }

    /// Likewise with a symbol.
    #[inline]
    pub fn symbol_key(&mut self, key: &str) -> &mut Vec<u8> {
        symbol(self.element(), key);
        self.element()
    }
}

#[inline]
pub fn list(out: &mut Vec<u8>, elements: impl FnOnce(&mut Compound<'_>)) {
    out.push(0xd0);
    compound(out, elements);
}

#[inline]
pub fn map(out: &mut Vec<u8>, entries: impl FnOnce(&mut Compound<'_>)) {
    out.push(0xd1);
    compound(out, entries);
}

/// The size, the count and the elements, without a constructor.
#[inline]
fn compound(out: &mut Vec<u8>, elements: impl FnOnce(&mut Compound<'_>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 8]);
    let mut compound = Compound { out, count: 0 };
    elements(&mut compound);
    let (count, size) = (compound.count, (out.len() - start - 4) as u32);
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    out[start + 4..start + 8].copy_from_slice(&count.to_be_bytes());
}

fn array<T>(out: &mut Vec<u8>, code: u8, items: impl IntoIterator<Item = T>, write: impl Fn(&mut Vec<u8>, T)) {
    out.push(0xf0);
    compound(out, |array| {
        array.out.push(code);
        items.into_iter().for_each(|item| write(array.element(), item));
    });
}

pub fn array_of_strings(out: &mut Vec<u8>, texts: impl IntoIterator<Item: AsRef<str>>) {
    array(out, 0xb1, texts, |out, text| {
        out.extend((text.as_ref().len() as u32).to_be_bytes());
        out.extend_from_slice(text.as_ref().as_bytes());
    });
}

pub(crate) fn array_of_maps<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Compound<'_>, T),
) {
    array(out, 0xd1, items, |out, item| compound(out, |map| write(map, item)));
}

pub fn value(out: &mut Vec<u8>, it: &Value) {
    match it {
        Value::Null => null(out),
        Value::Bool(flag) => boolean(out, *flag),
        Value::Int(number) => long(out, *number),
        Value::Float(number) => fixed(out, 0x82, &number.to_be_bytes()),
        Value::Decimal { scale, digits } => value(out, &Value::Float(f64::from(*digits) / 10f64.powi((*scale).into()))),
        Value::Text(text) => string(out, text),
        Value::Bytes(bytes) => binary(out, bytes),
        Value::Timestamp(seconds) => timestamp_of_seconds(out, *seconds),
        Value::List(items) => list(out, |list| items.iter().for_each(|item| value(list.element(), item))),
        Value::Table(table) => map(out, |map| table.iter().for_each(|(key, item)| value(map.string_key(key), item))),
    }
}
