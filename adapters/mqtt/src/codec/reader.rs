//! Reading the basic types of a packet's fields.

use super::varint_len;
use crate::fault::{Fault, Result};

/// The fields of a packet that are still to be read.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

#[cold]
fn too_short() -> Fault {
    Fault::malformed("a field runs past the end of its packet")
}

pub(crate) fn text(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| Fault::malformed("text must be UTF-8 without U+0000"))
}

/// The variable byte integer that starts `bytes` and its length, or `None` if it is cut short.
#[inline]
pub(crate) fn varint(bytes: &[u8]) -> Result<Option<(usize, usize)>> {
    let mut number = 0;
    for place in 0..4 {
        let Some(&byte) = bytes.get(place) else { return Ok(None) };
        number |= usize::from(byte & 127) << (7 * place);
        if byte < 128 {
            return Ok(Some((number, place + 1)));
        }
    }
    Err(Fault::malformed("a length takes more than four bytes"))
}

#[inline]
pub(super) fn check_shortest(number: usize, len: usize) -> Result<()> {
    if len == varint_len(number) { Ok(()) } else { Err(Fault::malformed("a number is not in its shortest form")) }
}

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(too_short)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(too_short)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    pub(crate) fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub(crate) fn varint(&mut self) -> Result<usize> {
        let (number, len) = varint(self.0)?.ok_or_else(too_short)?;
        check_shortest(number, len)?;
        self.0 = &self.0[len..];
        Ok(number)
    }

    #[inline]
    pub(crate) fn binary(&mut self) -> Result<&'a [u8]> {
        let len = self.u16()?;
        self.take(len.into())
    }

    pub(crate) fn text(&mut self) -> Result<&'a str> {
        text(self.binary()?)
    }

    #[inline]
    pub(crate) fn packet_id(&mut self) -> Result<u16> {
        match self.u16()? {
            0 => Err(Fault::protocol("a packet identifier must not be zero")),
            id => Ok(id),
        }
    }

    #[inline]
    pub(crate) fn finish(self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Err(Fault::malformed("a packet is longer than its fields")) }
    }
}
