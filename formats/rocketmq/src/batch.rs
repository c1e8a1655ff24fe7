//! The body of a batch. Each entry has its size (4 bytes), two unused numbers (4 each), a flag (4), its body after a
//! length of 4 bytes, and its properties after one of 2.

use crate::{take, take_sized};

pub struct Entry<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: &'a [u8],
}

/// Takes the next entry off the front. `None` if it is malformed.
#[inline]
pub fn next_entry<'a>(batch: &mut &'a [u8]) -> Option<Entry<'a>> {
    take::<12>(batch)?;
    Some(Entry {
        flag: i32::from_be_bytes(take(batch)?),
        body: take_sized::<4>(batch)?,
        properties: take_sized::<2>(batch)?,
    })
}
