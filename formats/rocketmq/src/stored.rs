//! A message as RocketMQ stores it, and gives it to a pull: a head of numbers, the body, the topic and the properties.

use std::net::{Ipv4Addr, SocketAddrV4};

use bytes::BufMut;

use crate::dialect::NO_HOST;
use crate::frame::MAX_FRAME_LEN;
use crate::{take, take_sized};

/// The largest body that leaves room in its frame for a header, and for the other messages of a pull.
pub const MAX_BODY_LEN: usize = MAX_FRAME_LEN - (1 << 20);

/// A message has a signed byte for the length of its topic's name.
pub const MAX_TOPIC_LEN: usize = 127;

/// All the numbers of a message up to its body.
pub const HEAD_LEN: usize = 88;

const MAGIC: u32 = 0xDAA3_20A7;

/// Such a message has two bytes for the length of its topic's name.
const MAGIC_OF_LONG_TOPIC: u32 = 0xDAA3_20AB;

/// In `sys_flag`: the message comes from a transaction.
pub const COMMITTED: i32 = 8;
const BORN_ON_IPV6: i32 = 0x10;
const STORED_ON_IPV6: i32 = 0x20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Head {
    pub body_crc: u32,
    pub queue: u32,
    /// The application's own number.
    pub flag: i32,
    /// Its offset in its queue.
    pub offset: u64,
    /// What names it among all messages of its broker.
    pub number: u64,
    pub sys_flag: i32,
    pub born_at: u64,
    pub born_host: SocketAddrV4,
    pub stored_at: u64,
    pub store_host: SocketAddrV4,
    pub retries: u32,
}

#[inline]
pub fn host_bytes(host: SocketAddrV4) -> u64 {
    u64::from(host.ip().to_bits()) << 32 | u64::from(host.port())
}

/// An IPv6 address has no room in what crossdock keeps, and reads as none.
fn take_host(input: &mut &[u8], is_ipv6: bool) -> Option<SocketAddrV4> {
    if is_ipv6 {
        return take::<20>(input).map(|_| NO_HOST);
    }
    Some(SocketAddrV4::new(Ipv4Addr::from(take::<4>(input)?), u32::from_be_bytes(take(input)?) as u16))
}

impl Head {
    /// `len` is that of the whole message.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, len: usize, body_len: usize) {
        let mut head = [0; HEAD_LEN];
        let mut fields = &mut head[..];
        fields.put_u32(len as u32);
        fields.put_u32(MAGIC);
        fields.put_u32(self.body_crc);
        fields.put_u32(self.queue);
        fields.put_i32(self.flag);
        fields.put_u64(self.offset);
        fields.put_u64(self.number);
        fields.put_i32(self.sys_flag & !(BORN_ON_IPV6 | STORED_ON_IPV6));
        fields.put_u64(self.born_at);
        fields.put_u64(host_bytes(self.born_host));
        fields.put_u64(self.stored_at);
        fields.put_u64(host_bytes(self.store_host));
        fields.put_u32(self.retries);
        fields.put_u64(0);
        fields.put_u32(body_len as u32);
        out.extend_from_slice(&head);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let (body_crc, queue) = (u32::from_be_bytes(take(input)?), u32::from_be_bytes(take(input)?));
        let (flag, offset) = (i32::from_be_bytes(take(input)?), u64::from_be_bytes(take(input)?));
        let (number, sys_flag) = (u64::from_be_bytes(take(input)?), i32::from_be_bytes(take(input)?));
        let (born_at, born_host) = (u64::from_be_bytes(take(input)?), take_host(input, sys_flag & BORN_ON_IPV6 != 0)?);
        let stored_at = u64::from_be_bytes(take(input)?);
        let store_host = take_host(input, sys_flag & STORED_ON_IPV6 != 0)?;
        let retries = i32::from_be_bytes(take(input)?).max(0) as u32;
        take::<8>(input)?;
        Some(Self {
            body_crc,
            queue,
            flag,
            offset,
            number,
            sys_flag,
            born_at,
            born_host,
            stored_at,
            store_host,
            retries,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoredMessage<'a> {
    pub head: Head,
    pub body: &'a [u8],
    pub properties: &'a [u8],
}

impl<'a> StoredMessage<'a> {
    /// Reads messages that follow each other. `None` if one is malformed.
    pub fn all_in(mut input: &'a [u8]) -> Option<Vec<Self>> {
        let mut all = Vec::new();
        while !input.is_empty() {
            let len = u32::from_be_bytes(take(&mut input)?) as usize;
            let rest = &mut input.split_off(..len.checked_sub(4)?)?;
            let (magic, head, body) = (u32::from_be_bytes(take(rest)?), Head::take(rest)?, take_sized::<4>(rest)?);
            match magic {
                MAGIC => take_sized::<1>(rest)?,
                MAGIC_OF_LONG_TOPIC => take_sized::<2>(rest)?,
                _ => return None,
            };
            all.push(Self { head, body, properties: take_sized::<2>(rest)? });
        }
        Some(all)
    }

    /// Appends it with an empty name for its topic.
    pub fn write(&self, out: &mut Vec<u8>) {
        self.head.write(out, HEAD_LEN + self.body.len() + 1 + 2 + self.properties.len(), self.body.len());
        out.put_slice(self.body);
        out.put_u8(0);
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties);
    }
}
