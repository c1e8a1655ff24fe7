//! RocketMQ's `broker.conf`. `docs/rocketmq-files.md` lists what becomes of each key.
//!
//! RocketMQ passes over a value that it cannot read. So does this, with a warning, unless access or durability depends
//! on the value.

mod properties;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::env;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use crossdock_core::topics::{DelayLevels, MAX_PARTITIONS};

use self::properties::Entry;
use super::{Translation, address, read_text};
use crate::protocols::rocketmq::check_name;

const NAME_SERVER_PORT: u64 = 9876;
const BROKER_PORT: u64 = 10_911;
const DAY_MS: u64 = 86_400_000;

/// Each key with crossdock's, and RocketMQ's default.
const FLAGS: [(&str, &str, bool); 3] = [
    ("autoCreateTopicEnable", "topics.auto_create", true),
    ("autoCreateSubscriptionGroup", "rocketmq.auto_create_groups", true),
    ("enablePropertyFilter", "rocketmq.sql_filters", false),
];

/// Each key with crossdock's, and the range that a value is brought into.
const NUMBERS: [(&str, &str, RangeInclusive<u64>); 5] = [
    ("defaultTopicQueueNums", "rocketmq.max_auto_partitions", 1..=MAX_PARTITIONS as u64),
    ("maxMessageSize", "rocketmq.max_body_size", 1..=i32::MAX as u64),
    ("transactionTimeOut", "transactions.first_check_ms", 1..=DAY_MS),
    ("transactionCheckInterval", "transactions.check_interval_ms", 10..=DAY_MS),
    ("transactionCheckMax", "transactions.max_checks", 1..=1_000_000),
];

pub(super) fn translate(path: &Path, out: &mut Translation) -> Result<()> {
    let home = env::var_os("ROCKETMQ_HOME").filter(|home| !home.is_empty());
    let folder = home.map_or_else(|| path.with_file_name("."), |home| Path::new(&home).join("conf"));
    translate_text(&read_text(path)?, path, folder.components().collect(), out)
}

fn translate_text(text: &str, path: &Path, acl_dir: PathBuf, out: &mut Translation) -> Result<()> {
    let mut file = BrokerConf { entries: properties::parse(text, path)?, name: path.display().to_string(), out };
    file.access(acl_dir)?;
    file.durability()?;
    file.addresses()?;
    file.behaviour()?;
    file.entries.keys().for_each(|key| file.out.ignore(key));
    Ok(())
}

struct BrokerConf<'a> {
    /// The keys that nothing has taken yet.
    entries: BTreeMap<String, Entry>,
    name: String,
    out: &'a mut Translation,
}

impl BrokerConf<'_> {
    fn take(&mut self, key: &str) -> Option<Entry> {
        for entry in self.entries.values().filter(|it| it.key != key && it.key.eq_ignore_ascii_case(key)) {
            self.out.warnings.push(format!("{entry} has no effect, since the key is spelt {key}"));
        }
        self.entries.remove(key).filter(|entry| !entry.value.is_empty())
    }

    /// For a key on which access or durability depends. It must have one of the `choices`.
    fn take_strictly(
        &mut self,
        key: &str,
        choices: &[&str],
        is_same: fn(&str, &str) -> bool,
    ) -> Result<Option<(usize, Entry)>> {
        let Some(entry) = self.entries.remove(key) else { return Ok(None) };
        let remark = if entry.value.contains('#') { ". A comment needs a line of its own" } else { "" };
        let choice = choices.iter().position(|choice| is_same(choice, &entry.value));
        Ok(Some((choice.ok_or_else(|| anyhow!("{entry}: expected {}{remark}", choices.join(" or ")))?, entry)))
    }

    fn take_if_on(&mut self, key: &str) -> Result<Option<Entry>> {
        // Another letter case, or a full-width sign for `=`, would leave the broker open.
        let is_meant = |found: &str| {
            let word = found.split(|sign: char| !sign.is_ascii_alphanumeric()).find(|word| !word.is_empty());
            found != key && word.is_some_and(|word| word.eq_ignore_ascii_case(key))
        };
        let is_off = |entry: &Entry| [&entry.key, &entry.value].iter().any(|it| it.to_lowercase().ends_with("false"));
        if let Some(entry) =
            self.entries.values().find(|it| is_meant(&it.key) && !is_off(it) && !it.key.starts_with(['/', ';']))
        {
            bail!("{entry}: expected {key}=true or {key}=false");
        }
        let found = self.take_strictly(key, &["true", "false"], str::eq_ignore_ascii_case)?;
        Ok(found.filter(|(choice, _)| *choice == 0).map(|(_, entry)| entry))
    }

    /// The entry, if its value starts with one of these words. A remark may follow.
    fn take_if_one_of(&mut self, key: &str, words: &[&str]) -> Option<Entry> {
        let is_one = |value: &str| {
            words.iter().any(|word| value.trim_start_matches(['"', '\'']).to_uppercase().starts_with(word))
        };
        self.take(key).filter(|entry| is_one(&entry.value))
    }

    fn take_number(&mut self, key: &str, range: RangeInclusive<u64>) -> Option<(u64, Entry)> {
        let entry = self.take(key)?;
        let Ok(given) = entry.value.parse::<u64>() else {
            self.out.warnings.push(format!("{entry} is not a whole number from 0 up, so the default counts"));
            return None;
        };
        let number = given.clamp(*range.start(), *range.end());
        if number != given {
            self.out.warnings.push(format!("{entry} is out of range, so {number} counts"));
        }
        Some((number, entry))
    }

    fn access(&mut self, acl_dir: PathBuf) -> Result<()> {
        for key in ["authenticationEnabled", "authorizationEnabled"] {
            if let Some(entry) = self.take_if_on(key)? {
                bail!(
                    "{entry}: RocketMQ 5's users are not read. Use aclEnable with a plain_acl.yml, or crossdock's own users"
                );
            }
        }
        if let Some(entry) = self.take_if_one_of("brokerPermission", &["0", "1", "2", "3", "4", "5"]) {
            bail!("{entry}: a whole broker cannot be closed to readers or writers. Set the perm of its topics");
        }
        let Some(entry) = self.take_if_on("aclEnable")? else {
            self.out.set("rocketmq.admit_anyone", true, &self.name);
            return Ok(());
        };
        self.out.set("rocketmq.acl_dir", acl_dir.display().to_string(), entry.place);
        Ok(())
    }

    fn durability(&mut self) -> Result<()> {
        if let Some(entry) = self.take_if_one_of("brokerRole", &["SLAVE", "SYNC_MASTER"]) {
            ensure!(
                !entry.value.to_uppercase().contains("SLAVE"),
                "{entry}: crossdock has no slaves. Give every node of a cluster the master's file"
            );
            self.out.require_cluster(entry);
        }
        for key in ["enableDLegerCommitLog", "enableControllerMode"] {
            if let Some(entry) = self.take_if_one_of(key, &["TRUE"]) {
                self.out.require_cluster(entry);
            }
        }
        if let Some((choice, entry)) = self.take_strictly("flushDiskType", &["SYNC_FLUSH", "ASYNC_FLUSH"], str::eq)? {
            self.out.set("topics.flush", ["sync", "background"][choice], entry.place);
        }
        if let Some((hours, entry)) = self.take_number("fileReservedTime", 1..=87_600) {
            self.out.set("topics.retention", format!("{hours}h"), entry.place);
        }
        Ok(())
    }

    fn addresses(&mut self) -> Result<()> {
        let given = self.take_number("listenPort", 0..=u64::MAX);
        if let Some((_, entry)) = given.as_ref().filter(|(port, _)| !(3..=65_535).contains(port)) {
            bail!("{entry}: expected a port from 3 to 65535");
        }
        let (port, place) = given.map_or((BROKER_PORT, self.name.clone()), |(port, entry)| (port, entry.place));
        let [bound, named] = ["bindAddress", "brokerIP1"].map(|key| self.take(key));
        for entry in bound.iter().chain(&named) {
            let is_host = entry.value.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_:[]".contains(&it));
            ensure!(is_host && entry.value.matches(':').count() != 1, "{entry}: expected an address or a host's name");
        }
        let mut ports = vec![NAME_SERVER_PORT];
        // Old clients dial the broker's port minus 2.
        ports.extend([port - 2, port].into_iter().filter(|&port| port != NAME_SERVER_PORT));
        let host = bound.as_ref().map_or("0.0.0.0", |entry| &entry.value);
        let listen: Vec<_> = ports.into_iter().map(|port| address(host, port)).collect();
        self.out.set("rocketmq.listen", listen, bound.as_ref().map_or(&place, |entry| &entry.place));
        let (host, place) = named.map_or((String::new(), place), |entry| (entry.value, entry.place));
        self.out.set("rocketmq.advertise", format!("{host}:{port}"), place);

        for (key, own) in [("brokerName", "rocketmq.broker_name"), ("brokerClusterName", "rocketmq.cluster_name")] {
            if let Some(entry) = self.take(key) {
                check_name(&entry.value).map_err(|problem| anyhow!("{entry}: {problem}"))?;
                if entry.value.contains(' ') {
                    self.out.warnings.push(format!(
                        "{entry}: all of this is the name. Pop and recall need a broker's without blanks"
                    ));
                }
                self.out.set(own, entry.value, entry.place);
            }
        }
        Ok(())
    }

    fn behaviour(&mut self) -> Result<()> {
        for (key, own, default) in FLAGS {
            let Some(entry) = self.take(key) else {
                self.out.set(own, default, &self.name);
                continue;
            };
            let is_on = entry.value.eq_ignore_ascii_case("true");
            if !is_on && !entry.value.eq_ignore_ascii_case("false") {
                self.out.warnings.push(format!("{entry} is not the word true alone, and so means false"));
            }
            self.out.set(own, is_on, entry.place);
        }
        // In RocketMQ a short interval does not bring the first check forward.
        self.out.set("transactions.first_check_ms", 6000, &self.name);
        for (key, own, range) in NUMBERS {
            if let Some((number, entry)) = self.take_number(key, range) {
                self.out.set(own, number, entry.place);
            }
        }
        if let Some(entry) = self.take("messageDelayLevel") {
            entry.value.parse::<DelayLevels>().map_err(|problem| anyhow!("{entry}: {problem}"))?;
            self.out.set("topics.delay_levels", entry.value, entry.place);
        }
        Ok(())
    }
}
