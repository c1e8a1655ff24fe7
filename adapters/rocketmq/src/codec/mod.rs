//! The bytes on the wire. All numbers are big-endian.

pub(crate) mod batch;
pub(crate) mod frame;
mod header;
pub(crate) mod inflate;
pub(crate) mod properties;
pub(crate) mod reply;
#[cfg(test)]
mod tests;

/// Takes `N` bytes off the front.
#[inline]
fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*taken)
}

/// Takes bytes off the front that follow their length, which has `N` bytes.
#[inline]
fn take_sized<'a, const N: usize>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take::<N>(input)?.iter().fold(0, |len, &byte| len << 8 | usize::from(byte));
    input.split_off(..len)
}
