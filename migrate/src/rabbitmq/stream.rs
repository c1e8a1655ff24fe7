//! Copying one stream, with the offsets that its consumers have stored and the ids of its named publishers.
//!
//! crossdock remembers the source's offset of the last message that it has, so nothing is copied twice. It numbers the
//! messages anew, so a stored offset is carried over as a count of the messages that follow it.

use anyhow::{Result, ensure};
use crossdock_cli::{Api, JsonExt, escape, is_not_found};
use crossdock_core::ImportedMessage;
use serde_json::{Map, Value as Json, json};

use twox_hash::XxHash3_64;

use super::Queue;
use super::source::Source;
use super::stream_reader::StreamReader;
use crate::batch::Batch;
use crate::report::Progress;

/// Starts the name under which a stream remembers how far it has been copied.
pub(super) const MARK: &str = "crossdock migrate from ";

const MADE_ANEW: &str = "it was made anew since the last run: delete it in crossdock to copy it again";

/// A run leaves its last offset and this many bits of that message's hash as a publisher's id, which only grows.
const HASH_BITS: u32 = 20;

fn fingerprint(message: &ImportedMessage<'_>) -> u64 {
    message.id << HASH_BITS | XxHash3_64::oneshot(message.draft.body) >> (u64::BITS - HASH_BITS)
}

pub(super) struct Copier<'a> {
    pub target: &'a Api,
    /// [`MARK`], and what tells this source from others.
    pub mark: &'a str,
    pub queue: &'a mut Queue,
    pub progress: &'a Progress,
}

/// What the source's stream has stored beside its messages.
#[derive(Default)]
pub(super) struct Tracking {
    /// From the lowest offset up.
    pub offsets: Vec<(u64, String)>,
    publishers: Json,
}

impl Tracking {
    /// Only the stream protocol stores any.
    pub(super) fn of(source: &Source, queue: &mut Queue) -> Result<Self> {
        let mut found = match source.api.get(&format!("stream/{}/tracking", queue.id.path())) {
            Ok(found) => found,
            Err(_) if !source.has_listener("stream") => return Ok(Self::default()),
            Err(error) => {
                let advice = if is_not_found(&error) { ". Enable rabbitmq_stream_management there" } else { "" };
                queue.problems.push(format!("the source does not list its stored offsets: {error}{advice}"));
                return Ok(Self::default());
            }
        };
        let offsets = found["offsets"].as_object().into_iter().flatten().filter(|(name, _)| !name.starts_with(MARK));
        let mut offsets: Vec<_> = offsets.filter_map(|(name, offset)| Some((offset.as_u64()?, name.clone()))).collect();
        offsets.sort();
        Ok(Self { offsets, publishers: found["writers"].take() })
    }
}

impl Copier<'_> {
    /// `tracking` must be from before `last` was, so that it is about no message that is not copied.
    pub(super) fn run(&mut self, reader: &mut dyn StreamReader, last: Option<u64>, tracking: &Tracking) -> Result<()> {
        let route = format!("queues/{}/import", self.queue.id.path());
        let own_route = format!("{route}?source={}", escape(&self.mark));
        let mut copied = self.target.get(&own_route)?;
        let had = copied["last_id"].as_u64();
        let Some(last) = last else { return Ok(()) };
        ensure!(had <= Some(last), MADE_ANEW);
        let fingerprint_name = format!("{}: fingerprint", self.mark);
        let earlier = self.target.get(&format!("{route}?source={}", escape(&fingerprint_name)))?["last_id"].as_u64();
        let mut latest = None;

        let next = had.map_or(0, |had| had + 1);
        let start = tracking.offsets.first().map_or(next, |lowest| next.min(lowest.0.saturating_add(1)));
        let start = earlier.map_or(start, |earlier| start.min(earlier >> HASH_BITS));
        // For each stored offset, how many of the messages that are read come no later than it.
        let (mut consumed, mut read) = (Vec::new(), 0);
        let mut batch = Batch::default();
        let mut send = |batch: &mut Batch, copied: &mut Json| {
            let len = batch.len();
            if len > 0 {
                *copied = batch.send(self.target, &own_route)?;
                self.queue.moved += len as u64;
                self.progress.add(len);
            }
            anyhow::Ok(())
        };
        let mut take = |message: &ImportedMessage<'_>| {
            if let Some(earlier) = earlier.filter(|earlier| earlier >> HASH_BITS == message.id) {
                ensure!(fingerprint(message) == earlier, MADE_ANEW);
            }
            if message.id == last {
                latest = Some(fingerprint(message));
            }
            while tracking.offsets.get(consumed.len()).is_some_and(|stored| stored.0 < message.id) {
                consumed.push(read);
            }
            read += 1;
            if message.id >= next {
                batch.push(message);
            }
            if batch.is_full() { send(&mut batch, &mut copied) } else { Ok(()) }
        };
        if start <= last {
            reader.read(start..=last, &mut take)?;
        }
        send(&mut batch, &mut copied)?;
        ensure!(
            copied["last_id"] == last,
            "the source's offsets go up to {last}, and the copy ends at {}",
            copied["last_id"]
        );

        if let Some(latest) = latest {
            self.target.put(&route, &json!({ "offsets": {}, "publishers": { fingerprint_name: latest } }))?;
        }

        let mut offsets = Map::new();
        for (index, (_, name)) in tracking.offsets.iter().enumerate() {
            let unread = read - consumed.get(index).unwrap_or(&read);
            match copied.number("end").checked_sub(unread + 1) {
                Some(offset) => drop(offsets.insert(name.clone(), offset.into())),
                None => self.queue.problems.push(format!(
                    "the offset of '{name}' is before the first message that is left: let it start at `first`"
                )),
            }
        }
        self.queue.offsets = offsets.len() as u64;
        self.target.put(&route, &json!({ "offsets": offsets, "publishers": tracking.publishers }))
    }
}
