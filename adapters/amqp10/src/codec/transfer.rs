//! The three performatives on a message's way: transfer, disposition and flow.

use crossdock_amqp10_format::{Item, write};

use super::frame::{self, AMQP, DISPOSITION, FLOW, TRANSFER};
use super::state::{Answer, State};

/// The bytes of a transfer frame of the broker's before its payload.
pub(crate) const TRANSFER_HEAD_LEN: usize = frame::HEADER_LEN + 25;

#[inline(always)]
fn is_set(flag: Item<'_>) -> bool {
    flag.as_bool() == Some(true)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Transfer<'a> {
    pub handle: u32,
    /// Only a message's first frame needs to have it.
    pub delivery_id: Option<u32>,
    pub format: u32,
    pub is_settled: bool,
    pub has_more: bool,
    pub transaction: Option<&'a [u8]>,
    pub is_aborted: bool,
}

impl<'a> Transfer<'a> {
    #[inline(always)]
    pub(crate) fn read(list: Item<'a>) -> Option<Self> {
        let [handle, id, _tag, format, settled, more, _mode, state, _resume, aborted] = list.fields()?;
        Some(Self {
            handle: handle.as_u32()?,
            delivery_id: id.as_u32(),
            format: format.as_u32().unwrap_or(0),
            is_settled: is_set(settled),
            has_more: is_set(more),
            transaction: State::read(state)?.transaction,
            is_aborted: is_set(aborted),
        })
    }
}

/// Writes a transfer up to its payload, and returns where the frame starts. The delivery's id is its tag too.
#[inline(always)]
pub(crate) fn begin_transfer(
    out: &mut Vec<u8>,
    channel: u16,
    handle: u32,
    id: u32,
    is_settled: bool,
    has_more: bool,
) -> usize {
    let start = frame::begin(out, AMQP, channel);
    let mut fields =
        [0, 0x53, TRANSFER, 0xc0, 20, 6, 0x70, 0, 0, 0, 0, 0x70, 0, 0, 0, 0, 0xa0, 4, 0, 0, 0, 0, 0x43, 0, 0];
    fields[7..11].copy_from_slice(&handle.to_be_bytes());
    fields[12..16].copy_from_slice(&id.to_be_bytes());
    fields[18..22].copy_from_slice(&id.to_be_bytes());
    (fields[23], fields[24]) = (0x42 - u8::from(is_settled), 0x42 - u8::from(has_more));
    out.extend_from_slice(&fields);
    start
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Disposition<'a> {
    pub is_from_receiver: bool,
    pub first: u32,
    pub last: u32,
    pub is_settled: bool,
    pub state: State<'a>,
    /// `state` as it came.
    pub encoded_state: &'a [u8],
}

impl<'a> Disposition<'a> {
    #[inline]
    pub(crate) fn read(list: Item<'a>) -> Option<Self> {
        let [role, first, last, settled, state] = list.fields()?;
        let first = first.as_u32()?;
        Some(Self {
            is_from_receiver: role.as_bool()?,
            first,
            last: last.as_u32().unwrap_or(first),
            is_settled: is_set(settled),
            state: State::read(state)?,
            encoded_state: state.encoded,
        })
    }
}

/// Settles what the client has sent, from `first` through `last`.
pub(crate) fn write_answer(out: &mut Vec<u8>, channel: u16, (first, last): (u32, u32), answer: Answer<'_>) {
    write_disposition(out, channel, true, (first, last), |out| answer.write(out));
}

/// Settles deliveries for a receiver that waits for the broker to do so first.
pub(crate) fn write_settled(out: &mut Vec<u8>, channel: u16, ids: (u32, u32), encoded_state: &[u8]) {
    write_disposition(out, channel, false, ids, |out| out.extend_from_slice(encoded_state));
}

fn write_disposition(
    out: &mut Vec<u8>,
    channel: u16,
    is_receiver: bool,
    (first, last): (u32, u32),
    state: impl FnOnce(&mut Vec<u8>),
) {
    frame::write(out, AMQP, channel, |out| {
        write::descriptor(out, DISPOSITION);
        write::list(out, |list| {
            write::boolean(list.element(), is_receiver);
            write::uint(list.element(), first);
            write::uint(list.element(), last);
            write::boolean(list.element(), true);
            state(list.element());
        });
    });
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Flow {
    pub next_incoming_id: u32,
    pub incoming_window: u32,
    pub next_outgoing_id: u32,
    pub link: Option<LinkFlow>,
    pub wants_echo: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LinkFlow {
    pub handle: u32,
    pub delivery_count: u32,
    pub credit: u32,
    pub drains: bool,
}

impl Flow {
    /// The broker counts transfers and deliveries from zero, which is what a client that has seen none leaves out.
    #[inline]
    pub(crate) fn read(list: Item<'_>) -> Option<Self> {
        let [next_incoming, window, next_outgoing, _, handle, count, credit, _, drain, echo] = list.fields()?;
        let link = handle.as_u32().map(|handle| LinkFlow {
            handle,
            delivery_count: count.as_u32().unwrap_or(0),
            credit: credit.as_u32().unwrap_or(0),
            drains: is_set(drain),
        });
        Some(Self {
            next_incoming_id: next_incoming.as_u32().unwrap_or(0),
            incoming_window: window.as_u32()?,
            next_outgoing_id: next_outgoing.as_u32()?,
            link,
            wants_echo: is_set(echo),
        })
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>, channel: u16) {
        frame::write(out, AMQP, channel, |out| {
            write::descriptor(out, FLOW);
            write::list(out, |list| {
                let session = [self.next_incoming_id, self.incoming_window, self.next_outgoing_id, OUTGOING_WINDOW];
                session.into_iter().for_each(|number| write::uint(list.element(), number));
                if let Some(LinkFlow { handle, delivery_count, credit, drains }) = self.link {
                    [handle, delivery_count, credit].into_iter().for_each(|number| write::uint(list.element(), number));
                    write::null(list.element());
                    write::boolean(list.element(), drains);
                }
            });
        });
    }
}

/// The broker has no limit of its own on what it sends.
pub(crate) const OUTGOING_WINDOW: u32 = i32::MAX as u32;
