//! A shovel's progress, as far as its source does not keep it: the position in a stream, and the count for
//! `src-delete-after`. The progress is stored, so it survives a restart.

mod delete_count;
mod stream;

use anyhow::Result;
use crossdock_amqp::client::{Message, Property};
use crossdock_core::{Client, Table};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

pub(crate) use self::delete_count::DeleteCount;
pub(crate) use self::stream::{OFFSET, StreamPosition};
use crate::endpoint::open_internal;
use crate::link::LinkContext;
use crate::spec::{Shovel, Source};

/// A stream position with many unconfirmed offsets is stored again once this fraction of them, one in so many, has
/// changed.
const SAVES_PER_POSITION: usize = 64;

/// The stored form. Postcard is positional, here and in every type inside: for another layout, add a variant.
#[derive(Serialize, Deserialize)]
enum Stored<S> {
    First(S),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ProgressState {
    /// Identifies the source: its URIs without credentials, its queue and the consumer's arguments.
    source: (Vec<String>, String, Table),
    pub stream: Option<StreamPosition>,
    pub delete_count: Option<DeleteCount>,
    /// The exchange and key by which the shovel's own queue at the source is bound.
    pub binding: Option<(String, String)>,
}

/// A link's progress and where it is stored. Federation has no progress, and uses the default.
#[derive(Default)]
pub(crate) struct Progress {
    pub state: ProgressState,
    /// The source has turned out to be no stream.
    pub is_plain_queue: bool,
    store: Option<(Client, String)>,
    /// The number of changes since the progress was last stored.
    unsaved: usize,
    prefetch: usize,
}

/// What to do with a delivery.
pub(crate) enum Disposition {
    Forward(ProgressMark),
    /// The message has been moved before.
    Acknowledge,
    /// The message is beyond `src-delete-after`, and stays at the source.
    Leave,
}

/// What a message in the backlog means for the progress.
#[derive(Clone, Copy, Default)]
pub(crate) struct ProgressMark {
    offset: Option<u64>,
    counted_as: Option<delete_count::CountedAs>,
}

impl ProgressMark {
    pub(crate) fn is_in_a_stream(self) -> bool {
        self.offset.is_some()
    }
}

/// A hash by which a redelivered message is recognised. It is stored, so it must never change.
fn fingerprint(message: &Message) -> u64 {
    let [id, time] = [Property::MessageId, Property::Timestamp].map(|it| message.property(it).unwrap_or_default());
    [&message.routing_key[..], id, time, &message.body].into_iter().fold(0, XxHash3_64::oneshot_with_seed)
}

fn name_of(shovel: &Shovel) -> String {
    format!("{:016x}", shovel.id)
}

impl Progress {
    /// Call this for each new connection to the source. The first call loads the stored progress.
    pub(crate) async fn resume(&mut self, link: &LinkContext, shovel: &Shovel) -> Result<()> {
        let mut client = open_internal(&link.local.broker, &link.key.vhost)?;
        let name = name_of(shovel);
        if self.store.is_none() {
            let queue = if let Source::Queue(queue) = &shovel.source { queue.name.clone() } else { String::new() };
            let uris: Vec<_> = shovel.from.iter().map(ToString::to_string).collect();
            let stored = client
                .stored_state()
                .load_link_state(&name)
                .await?
                .and_then(|bytes| postcard::from_bytes::<Stored<ProgressState>>(&bytes).ok());
            if let Some(Stored::First(state)) = stored {
                let (known_uris, known_queue, known_arguments) = &state.source;
                let is_same_broker = known_uris.iter().any(|uri| uris.contains(uri));
                if is_same_broker && *known_queue == queue && *known_arguments == shovel.consumer_arguments {
                    self.state = state;
                } else if is_same_broker {
                    self.state.binding = state.binding;
                }
            }
            self.state.source = (uris, queue, shovel.consumer_arguments.clone());
            self.state.delete_count.take_if(|delete_count| !delete_count.is_for(shovel.delete_after));
            if let Some(delete_count) = &mut self.state.delete_count {
                delete_count.note_restart();
            }
        }
        if let Some(delete_count) = &mut self.state.delete_count {
            delete_count.resume();
        }
        self.store = Some((client, name));
        self.prefetch = shovel.common.prefetch.into();
        Ok(())
    }

    pub(crate) async fn erase(link: &LinkContext, shovel: &Shovel) -> Result<()> {
        let mut client = open_internal(&link.local.broker, &link.key.vhost)?;
        client.stored_state().save_link_state(&name_of(shovel), &[])?;
        Ok(client.sync().await?)
    }

    pub(crate) fn wants_more(&self) -> bool {
        self.state.delete_count.as_ref().is_none_or(DeleteCount::wants_more)
    }

    /// Records a delivery, and decides what to do with it. Fails if the link must subscribe again.
    pub(crate) fn take(&mut self, message: &Message, link: &LinkContext) -> Result<Disposition> {
        let mut mark = ProgressMark::default();
        if !self.wants_more() {
            return Ok(Disposition::Leave);
        }
        if let Some(stream) = &mut self.state.stream
            && let Some(offset) = stream::offset_of(message)
        {
            if !stream.take(offset, fingerprint(message), link)? {
                return Ok(Disposition::Acknowledge);
            }
            mark.offset = Some(offset);
            self.unsaved += 1;
        }
        mark.counted_as = self.state.delete_count.as_mut().map(|delete_count| delete_count.take(message));
        Ok(Disposition::Forward(mark))
    }

    /// Records that the destination has confirmed a message.
    pub(crate) fn settle(&mut self, ProgressMark { offset, counted_as }: ProgressMark) {
        if let (Some(stream), Some(offset)) = (&mut self.state.stream, offset) {
            stream.settle(offset);
        }
        if let (Some(delete_count), Some(counted_as)) = (&mut self.state.delete_count, counted_as) {
            delete_count.settle(counted_as);
        }
        self.unsaved += usize::from(offset.is_some() || counted_as.is_some());
    }

    /// Stores the progress if enough has changed to be worth a write.
    pub(crate) fn save_if_due(&mut self) -> Result<()> {
        let size = self.state.stream.as_ref().map_or(0, StreamPosition::unconfirmed_count);
        if self.unsaved * SAVES_PER_POSITION >= size { self.save_changes() } else { Ok(()) }
    }

    pub(crate) fn save_changes(&mut self) -> Result<()> {
        if self.unsaved > 0 { self.save() } else { Ok(()) }
    }

    fn save(&mut self) -> Result<()> {
        self.unsaved = 0;
        if let Some(delete_count) = &mut self.state.delete_count {
            delete_count.prepare_to_store(self.prefetch);
        }
        if let Some((client, name)) = &mut self.store {
            client.stored_state().save_link_state(name, &postcard::to_stdvec(&Stored::First(&self.state))?)?;
            client.flush();
        }
        Ok(())
    }

    /// Stores the progress, if there is any, and waits for the fsync.
    pub(crate) async fn sync(&mut self) -> Result<()> {
        let ProgressState { stream, delete_count, binding, .. } = &self.state;
        if stream.is_some() || delete_count.is_some() || binding.is_some() {
            self.save()?;
            if let Some((client, _)) = &mut self.store {
                client.sync().await?;
            }
        }
        Ok(())
    }
}
