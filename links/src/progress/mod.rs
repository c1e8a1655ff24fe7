//! How far a shovel has got, where its source does not remember that. It is stored, so it outlasts a restart.

mod quota;
mod stream;

use anyhow::Result;
use crossdock_amqp::client::{Message, Property};
use crossdock_core::{Client, Table};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

pub(crate) use self::quota::Quota;
pub(crate) use self::stream::{OFFSET, StreamPosition};
use crate::end::open_own;
use crate::link::Attempt;
use crate::plan::{Shovel, Source};

/// A position with many open offsets is stored once for each of so many parts of them that are settled.
const SAVES_PER_POSITION: usize = 64;

/// Stored by position, as are its parts: add a variant for another form.
#[derive(Serialize, Deserialize)]
enum Stored<S> {
    First(S),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// What it is the progress in: the source's URIs without their logins, its queue and the consumer's arguments.
    source: (Vec<String>, String, Table),
    pub stream: Option<StreamPosition>,
    pub quota: Option<Quota>,
    /// The exchange and key by which the shovel's own queue at the source is bound.
    pub binding: Option<(String, String)>,
}

/// The default is that of a federation, which needs none.
#[derive(Default)]
pub(crate) struct Progress {
    pub state: State,
    /// The source has turned out to be no stream.
    pub is_plain_queue: bool,
    store: Option<(Client, String)>,
    /// Changes since it was stored.
    unsaved: usize,
    prefetch: usize,
}

/// What to do with a delivery.
pub(crate) enum Intake {
    Forward(Mark),
    /// It was moved before.
    Acknowledge,
    /// It is one more than the shovel is to move.
    Leave,
}

/// What a message in the backlog means for the progress.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    offset: Option<u64>,
    share: Option<quota::Share>,
}

impl Mark {
    pub(crate) fn is_in_a_stream(self) -> bool {
        self.offset.is_some()
    }
}

/// Tells a message that comes again from another, as far as they differ. It is stored.
fn fingerprint(message: &Message) -> u64 {
    let [id, time] = [Property::MessageId, Property::Timestamp].map(|it| message.property(it).unwrap_or_default());
    [&message.routing_key[..], id, time, &message.body].into_iter().fold(0, XxHash3_64::oneshot_with_seed)
}

fn name_of(shovel: &Shovel) -> String {
    format!("{:016x}", shovel.id)
}

impl Progress {
    /// For each new connection to the source. It reads what is stored, the first time.
    pub(crate) async fn resume(&mut self, attempt: &Attempt, shovel: &Shovel) -> Result<()> {
        let mut client = open_own(&attempt.home.broker, &attempt.key.vhost)?;
        let name = name_of(shovel);
        if self.store.is_none() {
            let queue = if let Source::Queue(queue) = &shovel.source { queue.name.clone() } else { String::new() };
            let uris: Vec<_> = shovel.from.iter().map(ToString::to_string).collect();
            let stored = client
                .stored_state()
                .load_link_state(&name)
                .await?
                .and_then(|bytes| postcard::from_bytes::<Stored<State>>(&bytes).ok());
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
            self.state.quota.take_if(|quota| !quota.is_for(shovel.delete_after));
            if let Some(quota) = &mut self.state.quota {
                quota.note_restart();
            }
        }
        if let Some(quota) = &mut self.state.quota {
            quota.resume();
        }
        self.store = Some((client, name));
        self.prefetch = shovel.flow.prefetch.into();
        Ok(())
    }

    pub(crate) async fn erase(attempt: &Attempt, shovel: &Shovel) -> Result<()> {
        let mut client = open_own(&attempt.home.broker, &attempt.key.vhost)?;
        client.stored_state().save_link_state(&name_of(shovel), &[])?;
        Ok(client.sync().await?)
    }

    pub(crate) fn wants_more(&self) -> bool {
        self.state.quota.as_ref().is_none_or(Quota::wants_more)
    }

    /// Fails if the link must subscribe anew.
    pub(crate) fn take(&mut self, message: &Message, attempt: &Attempt) -> Result<Intake> {
        let mut mark = Mark::default();
        if !self.wants_more() {
            return Ok(Intake::Leave);
        }
        if let Some(stream) = &mut self.state.stream
            && let Some(offset) = stream::offset_of(message)
        {
            if !stream.take(offset, fingerprint(message), attempt)? {
                return Ok(Intake::Acknowledge);
            }
            mark.offset = Some(offset);
            self.unsaved += 1;
        }
        mark.share = self.state.quota.as_mut().map(|quota| quota.take(message));
        Ok(Intake::Forward(mark))
    }

    /// The message is safe.
    pub(crate) fn settle(&mut self, Mark { offset, share }: Mark) {
        if let (Some(stream), Some(offset)) = (&mut self.state.stream, offset) {
            stream.settle(offset);
        }
        if let (Some(quota), Some(share)) = (&mut self.state.quota, share) {
            quota.settle(share);
        }
        self.unsaved += usize::from(offset.is_some() || share.is_some());
    }

    /// Stores it if enough has changed to be worth the write.
    pub(crate) fn save_if_due(&mut self) -> Result<()> {
        let size = self.state.stream.as_ref().map_or(0, StreamPosition::open_count);
        if self.unsaved * SAVES_PER_POSITION >= size { self.save_changes() } else { Ok(()) }
    }

    pub(crate) fn save_changes(&mut self) -> Result<()> {
        if self.unsaved > 0 { self.save() } else { Ok(()) }
    }

    fn save(&mut self) -> Result<()> {
        self.unsaved = 0;
        self.state.quota.iter_mut().for_each(|quota| quota.prepare_to_store(self.prefetch));
        if let Some((client, name)) = &mut self.store {
            client.stored_state().save_link_state(name, &postcard::to_stdvec(&Stored::First(&self.state))?)?;
            client.flush();
        }
        Ok(())
    }

    /// Returns once it is on the disk, if there is anything to it.
    pub(crate) async fn sync(&mut self) -> Result<()> {
        let State { stream, quota, binding, .. } = &self.state;
        if stream.is_some() || quota.is_some() || binding.is_some() {
            self.save()?;
            if let Some((client, _)) = &mut self.store {
                client.sync().await?;
            }
        }
        Ok(())
    }
}
