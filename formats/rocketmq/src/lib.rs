//! The bytes of RocketMQ's remoting protocol, for its adapter and for moving from RocketMQ. All numbers are big-endian.

pub mod batch;
pub mod dialect;
pub mod frame;
mod header;
pub mod inflate;
pub mod names;
pub mod properties;
pub mod refusal;
pub mod signature;
pub mod stored;
#[cfg(test)]
mod tests;
pub mod writer;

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
