//! Making chunks. A chunk has messages with consecutive offsets that arrived in the same millisecond.
//!
//! ```text
//! magic u8 | type u8 | entries u16 | messages u32 | time u64 | epoch u64 | first offset u64 | checksum u32 |
//! data length u32 | trailer length u32 | reserved u32 | entries
//! ```

use std::collections::VecDeque;

use crossdock_amqp10_format::{Marks, STREAM_ENTRY, write_for_stream};
use crossdock_core::{Broker, Delivery, LARGE_MESSAGE, Output, Parts};

use crate::codec::entry::SubBatch;
use crate::codec::frame::{DELIVER, Writer};
use crate::subscribe::Subscription;

const MAGIC_AND_VERSION: u8 = 0x50;
const CHUNK_HEADER_LEN: usize = 48;

/// A chunk ends before it has more, so that one subscription does not hold up the others.
const MAX_CHUNK_BYTES: usize = 1 << 20;

/// What converting another protocol's properties may add to a message.
const CONVERSION_BYTES: usize = 256;

pub(crate) struct ChunkWriter<'a> {
    pub output: &'a mut Output,
    pub broker: &'a Broker,
    /// The version of the `Deliver` frame.
    pub version: u16,
    pub max_len: usize,
    pub is_overdue: bool,
}

/// Which of a subscription's waiting messages make its next chunk.
#[derive(Default)]
struct Plan {
    deliveries: usize,
    entries: u16,
    /// More than `deliveries` if it ends in a compressed sub-batch whose other messages have not come yet.
    messages: u64,
    /// The index of each delivery that begins a sub-batch, and how many deliveries that takes.
    sub_batches: Vec<(usize, usize)>,
    /// Whether it is one message, whose body is not copied.
    is_large: bool,
}

/// The sub-batch that a message begins. A copy of the message elsewhere, such as a dead letter, begins none.
#[inline(always)]
fn sub_batch_of<'a>(parts: &Parts<'a>, stream: &str) -> Option<SubBatch<'a>> {
    let stored = Marks::take(&mut Some(parts.properties).filter(|_| parts.dialect == STREAM_ENTRY)?).sub_batch?;
    SubBatch::of(stored)
        .filter(|_| !parts.is_annotated() && parts.exchange.is_empty() && parts.routing_key == stream.as_bytes())
}

impl ChunkWriter<'_> {
    /// Sends the subscription's next chunk. Returns false if that waits for more of its messages.
    pub(crate) fn write(&mut self, id: u8, subscription: &mut Subscription) -> bool {
        let Some(plan) = self.plan(subscription) else { return false };
        let reading = &mut subscription.reading;
        let first = &reading.waiting[0];
        let (offset, time) = (first.sequence, first.arrived_at().unwrap_or(0));

        let out = self.output.buffer();
        let start = out.len();
        let data_at = start + 9 + if self.version >= 2 { 8 } else { 0 } + CHUNK_HEADER_LEN;
        out.resize(data_at, 0);
        let mut checksum = crc32fast::Hasher::new();
        let mut shared = None;
        if plan.is_large {
            let parts = first.message.parts();
            let footer = begin_entry(out, first, &parts, self.broker);
            [&out[data_at..], parts.body, footer].iter().for_each(|part| checksum.update(part));
            shared = Some((first.message.body(), footer));
        } else {
            write_entries(out, &plan, &reading.waiting, &subscription.stream, self.broker);
            checksum.update(&out[data_at..]);
        }
        let data_len = out.len() - data_at + shared.as_ref().map_or(0, |(body, footer)| body.len() + footer.len());

        let mut head = Vec::with_capacity(data_at - start);
        let mut fields = Writer(&mut head);
        fields.u32((data_at - start - 4 + data_len) as u32).u16(DELIVER).u16(self.version).u8(id);
        if self.version >= 2 {
            fields.u64(reading.bounds.last_batch.max(offset));
        }
        fields.u8(MAGIC_AND_VERSION).u8(0).u16(plan.entries).u32(plan.messages as u32).u64(time).u64(1).u64(offset);
        fields.u32(checksum.finalize()).u32(data_len as u32).u64(0);
        out[start..data_at].copy_from_slice(&head);
        if let Some((body, footer)) = shared {
            self.output.append_shared(body);
            self.output.buffer().extend_from_slice(footer);
        }
        self.output.count_delivery(head.len() + data_len);

        reading.advance(plan.deliveries);
        reading.skip_below = offset + plan.messages;
        subscription.credit -= 1;
        subscription.consumed += plan.messages;
        subscription.sent_below = Some(reading.skip_below);
        true
    }

    /// `None` if the chunk is to wait for messages that are sure to come.
    fn plan(&self, subscription: &Subscription) -> Option<Plan> {
        let reading = &subscription.reading;
        let first = reading.waiting.front()?;
        let may_wait = !(self.is_overdue || reading.is_filtered);
        let mut plan = Plan::default();
        let mut room = self.max_len.min(MAX_CHUNK_BYTES).saturating_sub(17 + CHUNK_HEADER_LEN);
        while let Some(next) = reading.waiting.get(plan.deliveries) {
            let offset = first.sequence + plan.messages;
            if next.sequence != offset
                || next.arrived_at() != first.arrived_at()
                || plan.entries == u16::MAX
                || plan.is_large
            {
                return Some(plan);
            }
            let parts = next.message.parts();
            let mut bytes = next.message.size() + if parts.dialect == STREAM_ENTRY { 0 } else { CONVERSION_BYTES };
            // As a sub-batch: how many messages it has, and how many of those are here.
            let mut whole = None;
            if let Some(batch) = sub_batch_of(&parts, &subscription.stream) {
                let members = || {
                    reading
                        .waiting
                        .range(plan.deliveries..)
                        .take_while(|it| it.sequence < offset + batch.count() as u64)
                };
                let present = members().count();
                if batch.is_compressed() || present == batch.count() {
                    bytes = if batch.is_compressed() { bytes } else { members().map(|it| it.message.size()).sum() };
                    whole = Some((batch.count(), present));
                } else if may_wait && plan.deliveries + present == reading.waiting.len() {
                    return (plan.entries > 0 && room < MAX_CHUNK_BYTES / 2).then_some(plan);
                }
            }
            let is_large = whole.is_none() && parts.body.len() >= LARGE_MESSAGE;
            if plan.entries > 0 && (bytes > room || is_large) {
                return Some(plan);
            }
            let (messages, deliveries) = whole.unwrap_or((1, 1));
            plan.sub_batches.extend(whole.map(|_| (plan.deliveries, deliveries)));
            plan.deliveries += deliveries;
            plan.messages += messages as u64;
            plan.entries += 1;
            plan.is_large = is_large;
            room = room.saturating_sub(bytes);
        }
        let has_more = first.sequence + plan.messages < reading.bounds.end && !plan.is_large;
        (!(has_more && may_wait)).then_some(plan)
    }
}

fn write_entries(out: &mut Vec<u8>, plan: &Plan, waiting: &VecDeque<Delivery>, stream: &str, broker: &Broker) {
    let mut sub_batches = plan.sub_batches.iter().peekable();
    let mut skipped_below = 0;
    for (index, delivery) in waiting.range(..plan.deliveries).enumerate() {
        let parts = delivery.message.parts();
        if let Some((_, deliveries)) = sub_batches.next_if(|(first, _)| *first == index)
            && let Some(batch) = sub_batch_of(&parts, stream)
        {
            out.extend_from_slice(batch.to_store());
            skipped_below = if batch.is_compressed() { index + deliveries } else { 0 };
        }
        if index >= skipped_below {
            let footer = begin_entry(out, delivery, &parts, broker);
            out.extend_from_slice(parts.body);
            out.extend_from_slice(footer);
        }
    }
}

/// Writes a message's length and what comes before its body. Returns what comes after that.
#[inline(always)]
fn begin_entry<'a>(out: &mut Vec<u8>, delivery: &Delivery, parts: &Parts<'a>, broker: &Broker) -> &'a [u8] {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let footer = write_for_stream(out, delivery, parts, broker);
    let len = out.len() - start - 4 + parts.body.len() + footer.len();
    out[start..start + 4].copy_from_slice(&(len as u32).to_be_bytes());
    footer
}
