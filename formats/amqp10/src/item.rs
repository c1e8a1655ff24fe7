//! Reading encoded values in place.

use crossdock_core::Value;
use uuid::Uuid;

/// How deep lists, maps, arrays and described values may nest, outside a message's body.
pub const MAX_DEPTH: usize = 32;

const DESCRIBED: u8 = 0;
const NULL: u8 = 0x40;

/// One encoded value. Only its extent is known to be sound, so each accessor checks what it reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item<'a> {
    code: u8,
    /// What follows the constructor and the size.
    data: &'a [u8],
    /// All its bytes. For an element of an array, those without the constructor.
    pub encoded: &'a [u8],
}

/// Takes the data of a primitive value. The upper half of its code says how long that is.
#[inline(always)]
fn take_data<'a>(code: u8, input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match code >> 4 {
        4 => 0,
        5 => 1,
        6 => 2,
        7 => 4,
        8 => 8,
        9 => 16,
        0xa | 0xc | 0xe => usize::from(*input.split_off_first()?),
        0xb | 0xd | 0xf => u32::from_be_bytes(*input.split_off(..4)?.first_chunk()?) as usize,
        _ => return None,
    };
    input.split_off(..len)
}

impl<'a> Item<'a> {
    /// What a field is that a list leaves out.
    pub const NULL: Self = Self { code: NULL, data: &[], encoded: &[NULL] };

    /// Takes the first value from `input`. `None` if it is cut short, or is no value.
    #[inline(always)]
    pub fn split(input: &mut &'a [u8]) -> Option<Self> {
        let all = *input;
        let code = *input.split_off_first()?;
        let data = if code == DESCRIBED { take_described(input)? } else { take_data(code, input)? };
        Some(Self { code, data, encoded: &all[..all.len() - input.len()] })
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        self.code == NULL
    }

    /// `None` for null.
    #[inline]
    pub fn present(self) -> Option<Self> {
        (!self.is_null()).then_some(self)
    }

    #[inline]
    pub fn as_bool(&self) -> Option<bool> {
        match (self.code, self.data) {
            (0x41, _) | (0x56, [1]) => Some(true),
            (0x42, _) | (0x56, [0]) => Some(false),
            _ => None,
        }
    }

    /// The value of an unsigned integer of any width.
    #[inline]
    pub fn as_u64(&self) -> Option<u64> {
        matches!(self.code, 0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80).then(|| self.bits())
    }

    #[inline]
    pub fn as_u32(&self) -> Option<u32> {
        self.as_u64()?.try_into().ok()
    }

    /// The value of an integer of any width that fits.
    pub fn as_i64(&self) -> Option<i64> {
        match self.code {
            0x51 | 0x54 | 0x55 | 0x61 | 0x71 | 0x81 => {
                let unused = 64 - 8 * self.data.len() as u32;
                Some((self.bits() << unused) as i64 >> unused)
            }
            _ => self.as_u64()?.try_into().ok(),
        }
    }

    /// Milliseconds since the Unix epoch.
    pub fn as_timestamp(&self) -> Option<i64> {
        (self.code == 0x83).then(|| self.bits() as i64)
    }

    #[inline(always)]
    fn bits(&self) -> u64 {
        self.data.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    /// The bytes of a string or a symbol.
    #[inline]
    pub fn as_text_bytes(&self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa1 | 0xb1 | 0xa3 | 0xb3).then_some(self.data)
    }

    pub fn as_str(&self) -> Option<&'a str> {
        str::from_utf8(self.as_text_bytes()?).ok()
    }

    #[inline]
    pub fn as_binary(&self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa0 | 0xb0).then_some(self.data)
    }

    /// The descriptor and the value of a described one.
    #[inline]
    pub fn as_described(&self) -> Option<(Self, Self)> {
        let mut rest = Some(self.data).filter(|_| self.code == DESCRIBED)?;
        Some((Self::split(&mut rest)?, Self::split(&mut rest)?))
    }

    /// The code of a descriptor. `names` are the symbols of the codes from `first` on, since either may be sent.
    #[inline]
    pub fn descriptor_code(&self, first: u64, names: &[&str]) -> Option<u64> {
        self.as_u64().or_else(|| Some(first + names.iter().position(|&name| Some(name) == self.as_str())? as u64))
    }

    /// The count of a list, map or array, and what follows that.
    #[inline(always)]
    fn counted(&self) -> Option<(usize, &'a [u8])> {
        match self.code {
            0x45 => Some((0, &[])),
            0xc0 | 0xc1 | 0xe0 => self.data.split_first().map(|(&count, rest)| (count.into(), rest)),
            0xd0 | 0xd1 | 0xf0 => {
                self.data.split_first_chunk().map(|(count, rest)| (u32::from_be_bytes(*count) as usize, rest))
            }
            _ => None,
        }
    }

    pub fn is_list(&self) -> bool {
        matches!(self.code, 0x45 | 0xc0 | 0xd0)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.code, 0xc1 | 0xd1)
    }

    /// The first `N` fields of a list.
    #[inline(always)]
    pub fn fields<const N: usize>(&self) -> Option<[Self; N]> {
        let (count, mut rest) = self.counted().filter(|_| self.is_list())?;
        let mut fields = [Self::NULL; N];
        for field in fields.iter_mut().take(count) {
            *field = Self::split(&mut rest)?;
        }
        Some(fields)
    }

    /// The elements of a list or an array, or the keys and values of a map. It ends early at one that is unsound.
    #[inline]
    pub fn elements(&self) -> Elements<'a> {
        let (mut left, mut rest) = self.counted().unwrap_or_default();
        let mut shared = None;
        if matches!(self.code, 0xe0 | 0xf0) {
            while rest.first() == Some(&DESCRIBED) {
                rest = &rest[1..];
                Self::split(&mut rest);
            }
            shared = rest.split_off_first().copied();
            // Elements without data could otherwise make billions of a few bytes.
            left = if shared.is_some() { left.min(self.data.len()) } else { 0 };
        }
        Elements { left, rest, shared }
    }

    /// The keys and values of a map.
    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = (Self, Self)> + use<'a> {
        let mut elements = if self.is_map() { *self } else { Self::NULL }.elements();
        std::iter::from_fn(move || Some((elements.next()?, elements.next()?)))
    }

    /// The value that a map has for a key that is a string or a symbol.
    #[inline]
    pub fn get(&self, key: &str) -> Option<Self> {
        self.entries().find(|(found, _)| found.as_text_bytes() == Some(key.as_bytes())).map(|(_, value)| value)
    }

    /// Whether all that it holds is as long as it says, and nests no deeper than [`MAX_DEPTH`].
    #[inline]
    pub fn is_sound(&self) -> bool {
        self.is_sound_within(MAX_DEPTH)
    }

    fn is_sound_within(&self, depth: usize) -> bool {
        let is_sound = |item: Self| matches!(item.code, 0x40..0xc0) || item.is_sound_within(depth - 1);
        match self.code {
            0x40..0xc0 => true,
            _ if depth == 0 => false,
            DESCRIBED => self.as_described().is_some_and(|(descriptor, value)| is_sound(descriptor) && is_sound(value)),
            _ => {
                let Some((count, _)) = self.counted().filter(|(count, _)| !self.is_map() || count % 2 == 0) else {
                    return false;
                };
                let mut elements = self.elements();
                elements.by_ref().take_while(|&element| is_sound(element)).count() == count && elements.rest.is_empty()
            }
        }
    }

    /// The form that all protocols share. Whatever nests deeper than [`MAX_DEPTH`] becomes null.
    pub fn to_value(&self) -> Value {
        self.to_value_within(MAX_DEPTH)
    }

    fn to_value_within(self, depth: usize) -> Value {
        let inner = |item: Self| item.to_value_within(depth - 1);
        match self.code {
            NULL => Value::Null,
            _ if let Some(flag) = self.as_bool() => Value::Bool(flag),
            _ if let Some(number) = self.as_i64() => Value::Int(number),
            _ if let Some(text) = self.as_text_bytes() => Value::Text(String::from_utf8_lossy(text).into_owned()),
            0x72 => Value::Float(f32::from_bits(self.bits() as u32).into()),
            0x82 => Value::Float(f64::from_bits(self.bits())),
            0x73 => char::from_u32(self.bits() as u32).map_or(Value::Null, |it| Value::Text(it.into())),
            // Too large for a signed number.
            0x80 => Value::Text(self.bits().to_string()),
            0x83 => Value::Timestamp((self.bits() as i64).max(0) as u64 / 1000),
            0x98 => Uuid::from_slice(self.data).map_or(Value::Null, |id| Value::Text(id.urn().to_string())),
            DESCRIBED | 0xc0.. if depth == 0 => Value::Null,
            DESCRIBED => self.as_described().map_or(Value::Null, |(_, value)| inner(value)),
            0xc1 | 0xd1 => Value::Table(
                self.entries().filter_map(|(key, value)| Some((inner(key).to_text()?, inner(value)))).collect(),
            ),
            0x45 => Value::List(Vec::new()),
            0xc0.. => Value::List(self.elements().map(inner).collect()),
            _ => Value::Bytes(self.data.to_vec()),
        }
    }
}

/// Takes a descriptor and its value. Either may be described in turn, which a count follows without recursion.
#[inline]
fn take_described<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let all = *input;
    let mut missing = 2usize;
    while missing > 0 {
        match *input.split_off_first()? {
            DESCRIBED => missing += 1,
            code => {
                take_data(code, input)?;
                missing -= 1;
            }
        }
    }
    Some(&all[..all.len() - input.len()])
}

/// See [`Item::elements`].
pub struct Elements<'a> {
    left: usize,
    rest: &'a [u8],
    /// The constructor of an array's elements.
    shared: Option<u8>,
}

impl<'a> Iterator for Elements<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        self.left = self.left.checked_sub(1)?;
        let Some(code) = self.shared else { return Item::split(&mut self.rest) };
        let all = self.rest;
        let data = take_data(code, &mut self.rest)?;
        Some(Item { code, data, encoded: &all[..all.len() - self.rest.len()] })
    }
}
