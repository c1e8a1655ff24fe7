//! Bytes to frames and back. Numbers are big-endian, and a frame is `size u32 | key u16 | version u16 | fields`.

pub(crate) mod entry;
pub(crate) mod frame;
pub(crate) mod request;
#[cfg(test)]
mod tests;
