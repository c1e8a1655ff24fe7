//! Reads the stored catalog, and makes it consistent again after some of its changes were lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Findings, Holder, RECOVERY_VHOST};
use crate::broker::definitions::{Limited, VhostSpec};
use crate::broker::topology::{Placement, Record};
use crate::shard::Command;
use crate::store::Repair;
use crate::types::codec;
use crate::types::ids::QueueId;
use crate::types::shard_id::ShardId;
use crate::types::spec::{Destination, QueueSpec};

const TYPE: &str = "x-queue-type";

#[derive(Default)]
pub(super) struct Catalog {
    records: BTreeMap<Vec<u8>, Record>,
    pub holders: BTreeMap<QueueId, Holder>,
    pub highest_shard: Option<ShardId>,
    pub edits: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Catalog {
    pub(super) fn read(rows: BTreeMap<Vec<u8>, Vec<u8>>, findings: &mut Findings) -> Self {
        let mut catalog = Self::default();
        for (key, value) in rows {
            // A key is a hash of its record's identity, so it serves as a partial checksum.
            match codec::decode::<Record>(&value).ok().filter(|record| record.key() == key) {
                Some(record) => catalog.remember(record),
                None => {
                    findings.damage.push(("shard-0/index.redb".into(), "a definition cannot be read".into()));
                    findings.changes.push("removed a definition that cannot be read".into());
                    catalog.edits.push((key, None));
                }
            }
        }
        catalog
    }

    fn remember(&mut self, record: Record) {
        let holder =
            |vhost: &str, name: &str, is_exchange| Holder { vhost: vhost.into(), name: name.into(), is_exchange };
        let held = match &record {
            Record::Queue { vhost, spec, placement, .. } => Some((*placement, holder(vhost, &spec.name, false))),
            Record::Exchange { vhost, spec, delay_queue: Some(placement), .. } => {
                Some((*placement, holder(vhost, &spec.name, true)))
            }
            _ => None,
        };
        if let Some((placement, holder)) = held {
            self.holders.insert(placement.id, holder);
            self.highest_shard = self.highest_shard.max(Some(placement.shard));
        }
        self.records.insert(record.key(), record);
    }

    fn add(&mut self, record: Record) {
        self.edits.push((record.key(), Some(codec::encode(&record))));
        self.remember(record);
    }

    /// Declares queues in the recovery vhost for messages without a queue, and for queues whose declaration is lost.
    pub(super) fn adopt_orphans(&mut self, shards: &mut [Repair], findings: &mut Findings) {
        let known = self.holders.keys().copied();
        let mut last_id = known.chain(shards.iter().map(|it| it.shard.highest_queue)).max().unwrap_or(0);
        for (repair, number) in shards.iter_mut().zip(0..) {
            let shard = &mut repair.shard;
            let mut loose_id = None;
            if !repair.orphans.is_empty() {
                last_id += 1;
                loose_id = Some(last_id);
                shard.apply(last_id, Command::Create);
                for entry in repair.orphans.drain(..) {
                    shard.apply(last_id, Command::Append { lane_id: 0, entry });
                }
            }
            for key in shard.queue_keys() {
                let count = shard.repair().lane_contents(key).iter().map(|&(_, count, _)| count).sum();
                if count > 0 && !self.holders.contains_key(&key.id) {
                    let name = format!("{}-{}", if loose_id == Some(key.id) { "unplaced" } else { "queue" }, key.id);
                    let mut spec = QueueSpec { durable: true, ..QueueSpec::new(&name) };
                    spec.arguments
                        .extend(shard.repair().looks_like_stream(key).then(|| (TYPE.into(), "stream".into())));
                    let spec = Arc::new(spec);
                    self.add(Record::Queue {
                        vhost: RECOVERY_VHOST.into(),
                        spec,
                        placement: Placement { shard: ShardId(number), id: key.id },
                        owner: None,
                    });
                    findings.recovered.push((name, count));
                }
            }
        }
    }

    pub(super) fn repair_streams(&self, shards: &mut [Repair]) {
        for record in self.records.values() {
            if let Record::Queue { spec, placement, .. } = record
                && spec.arguments.get(TYPE).is_some_and(|kind| kind.as_str() == Some("stream"))
            {
                shards[placement.shard.index()].shard.repair().repair_stream(placement.id);
            }
        }
    }

    /// Makes the vhosts that queues and exchanges need, and removes whatever else refers to something that is lost.
    pub(super) fn drop_dangling(&mut self, findings: &mut Findings) {
        let vhost_key = |name: &str| Record::Vhost(VhostSpec { name: name.into(), ..VhostSpec::default() });
        let needed: BTreeSet<_> = self.records.values().filter_map(|record| Some(record.vhost()?.to_owned())).collect();
        for name in needed {
            if !self.records.contains_key(&vhost_key(&name).key()) {
                self.add(vhost_key(&name));
                findings.changes.push(format!("made vhost '{name}', in which nobody has permissions yet"));
            }
        }
        if !self.records.contains_key(&Record::Initialized.key()) {
            findings.changes.push("the next start makes the first administrator again, as in a new data folder".into());
        }
        let mut names = Names::default();
        for record in self.records.values() {
            names.add(record);
        }
        for (key, record) in &self.records {
            if let Some(what) = names.dangling(record) {
                findings.changes.push(format!("removed {what}, which refers to something that is lost"));
                self.edits.push((key.clone(), None));
            }
        }
    }
}

#[derive(Default)]
struct Names<'a> {
    vhosts: BTreeSet<&'a str>,
    users: BTreeSet<&'a str>,
    exchanges: BTreeSet<(&'a str, &'a str)>,
    queues: BTreeSet<(&'a str, &'a str)>,
}

impl<'a> Names<'a> {
    fn add(&mut self, record: &'a Record) {
        match record {
            Record::Vhost(spec) => self.vhosts.insert(&spec.name),
            Record::User(user) => self.users.insert(&user.name),
            Record::Exchange { vhost, spec, .. } => self.exchanges.insert((vhost, &spec.name)),
            Record::Queue { vhost, spec, .. } => self.queues.insert((vhost, &spec.name)),
            _ => false,
        };
    }

    /// Describes the record if it refers to something that is missing.
    fn dangling(&self, record: &Record) -> Option<String> {
        let permission = |user: &str, vhost: &str| {
            let is_intact = self.users.contains(user) && self.vhosts.contains(vhost);
            (!is_intact).then(|| format!("a permission of user '{user}' in vhost '{vhost}'"))
        };
        match record {
            Record::Permission(it) => permission(&it.user, &it.vhost),
            Record::TopicPermission(it) => permission(&it.user, &it.vhost),
            Record::AccessSecret(it) => {
                (!self.users.contains(&*it.user)).then(|| format!("the secret of '{}'", it.user))
            }
            Record::Limit(it) => {
                let of_vhost = matches!(it.what, Limited::VhostConnections | Limited::VhostQueues);
                let known = if of_vhost { &self.vhosts } else { &self.users };
                (!known.contains(&*it.of)).then(|| format!("a limit of '{}'", it.of))
            }
            Record::Binding { vhost, binding } => {
                let has_exchange = |name: &str| name.starts_with("amq.") || self.exchanges.contains(&(vhost, name));
                let (to, is_there) = match &binding.destination {
                    Destination::Queue(name) => (name, self.queues.contains(&(vhost, name))),
                    Destination::Exchange(name) => (name, has_exchange(name)),
                };
                let is_intact = is_there && has_exchange(&binding.source);
                (!is_intact).then(|| format!("the binding from '{}' to '{to}' in vhost '{vhost}'", binding.source))
            }
            _ => None,
        }
    }
}
