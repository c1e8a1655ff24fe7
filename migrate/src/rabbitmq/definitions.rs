//! Copying the definitions. crossdock imports all of a file or nothing, so what it would refuse is taken out first.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use crossdock_cli::{Api, JsonExt, escape_line, print, refused_entries};
use serde_json::{Value as Json, json};

use super::source::QueueName;
use crate::report::LeftBehind;

/// Each list of a file, what one entry is called, and the fields that tell its entries apart.
const SECTIONS: [(&str, &str, &[&str]); 11] = [
    ("vhosts", "vhost", &["name"]),
    ("users", "user", &["name"]),
    ("permissions", "permission", &["user", "vhost"]),
    ("topic_permissions", "topic permission", &["user", "exchange", "vhost"]),
    ("global_parameters", "global parameter", &["name"]),
    ("parameters", "parameter", &["name", "component", "vhost"]),
    ("policies", "policy", &["name", "vhost"]),
    ("exchanges", "exchange", &["name", "vhost"]),
    ("queues", "queue", &["name", "vhost"]),
    ("bindings", "binding", &["destination", "destination_type", "source", "routing_key", "arguments", "vhost"]),
    ("groups", "group", &["name", "topic", "vhost"]),
];

pub(super) struct Definitions {
    file: Json,
    /// The user that this run is logged in to crossdock as. Another password would lock the run out, so it comes last.
    own_user: Option<Json>,
    /// The queues whose definitions crossdock does not take.
    pub refused_queues: BTreeSet<QueueName>,
}

impl Definitions {
    /// Changes nothing yet.
    pub(super) fn check(mut export: Json, target: &Api, left: &mut LeftBehind) -> Result<Self> {
        let mut file: Json = SECTIONS.iter().map(|it| (it.0, Json::from(export[it.0].take().rows()))).collect();
        let mut refused_queues = BTreeSet::new();
        // Taking out a queue makes its bindings fail, so it takes several rounds.
        while let Err(error) = target.post("impact/definitions", &file) {
            let refused: BTreeMap<_, _> = refused_entries(&error).iter().filter_map(|it| parse_refusal(it)).collect();
            let mut has_shrunk = false;
            for (&(section, index), reason) in refused.iter().rev() {
                let (name, ..) = SECTIONS[section];
                let Some(list) = file[name].as_array_mut().filter(|list| index < list.len()) else { continue };
                let entry = list.remove(index);
                has_shrunk = true;
                left.add(format_args!("{}: {reason}", describe(section, &entry)));
                if name == "queues" {
                    refused_queues.insert(QueueName::of(&entry));
                }
            }
            if !has_shrunk {
                return Err(error.context("crossdock does not take the definitions"));
            }
        }
        let has_account = target.get("users?columns=name")?.rows().iter().any(|user| user["name"] == target.user());
        let users = file["users"].as_array_mut().filter(|_| has_account);
        let own_user = users.and_then(|users| users.extract_if(.., |user| user["name"] == target.user()).next());
        Ok(Self { file, own_user, refused_queues })
    }

    /// Stays the same if the cluster is renamed.
    pub(super) fn cluster_id(&self) -> Option<&str> {
        self.file["global_parameters"].rows().iter().find(|it| it["name"] == "internal_cluster_id")?["value"].as_str()
    }

    pub(super) fn len(&self) -> u64 {
        SECTIONS.iter().map(|it| self.file[it.0].rows().len() as u64).sum::<u64>() + u64::from(self.own_user.is_some())
    }

    pub(super) fn import(&self, target: &Api) -> Result<()> {
        let result = target.post("definitions", &self.file).context("cannot import the definitions")?;
        let mut skipped = result["skipped"].rows().iter().filter_map(Json::as_str);
        skipped.try_for_each(|entry| print(format_args!("Passed over {}", escape_line(entry))))
    }

    pub(super) fn import_own_user(&self, target: &Api, is_complete: bool) -> Result<()> {
        let Some(user) = &self.own_user else { return Ok(()) };
        let name = escape_line(target.user());
        if !is_complete {
            return print(format_args!("User '{name}' keeps its password and tags until a run leaves nothing behind."));
        }
        target.post("definitions", &json!({ "users": [user] }))?;
        print(format_args!("User '{name}' now has the password and tags that it has at the source."))
    }

    /// Lists the entries that crossdock lacks, or has with other values.
    pub(super) fn print_differences(&self, target: &Api) -> Result<()> {
        let present = target.get("definitions")?;
        for (section, (name, ..)) in SECTIONS.iter().enumerate() {
            let known: HashMap<_, _> = present[name].rows().iter().map(|it| (describe(section, it), it)).collect();
            for entry in self.file[name].rows().iter().chain(self.own_user.iter().filter(|_| *name == "users")) {
                let what = describe(section, entry);
                let line = match known.get(&what).map(|known| differing_fields(entry, known)) {
                    None => format!("Would add {what}"),
                    Some(fields) if fields.is_empty() => continue,
                    Some(fields) => format!("Would change {what}: {}", fields.join(", ")),
                };
                print(escape_line(&line))?;
            }
        }
        Ok(())
    }
}

/// Reads `queues[7] 'jobs': reason` as the section, the index and the reason.
fn parse_refusal(text: &str) -> Option<((usize, usize), &str)> {
    let (name, rest) = text.split_once('[')?;
    let (index, rest) = rest.split_once(']')?;
    let reason = rest.strip_prefix(": ").or_else(|| Some(rest.split_once("': ")?.1))?;
    Some(((SECTIONS.iter().position(|it| it.0 == name)?, index.parse().ok()?), reason))
}

fn describe(section: usize, entry: &Json) -> String {
    let (_, kind, fields) = SECTIONS[section];
    let mut text = format!("{kind} '{}'", entry.text(fields[0]));
    for field in fields[1..].iter().filter(|field| !is_empty(&entry[field])) {
        let value = entry[field].as_str().map_or_else(|| entry[field].to_string(), |text| format!("'{text}'"));
        text += &format!("{} {} {value}", if *field == "vhost" { " in" } else { "," }, field.replace('_', " "));
    }
    text
}

fn is_empty(value: &Json) -> bool {
    value.is_null() || *value == json!({}) || *value == json!([]) || *value == ""
}

/// Only the names, since a value may be a secret. What the two brokers merely write differently does not count.
fn differing_fields<'a>(theirs: &'a Json, ours: &Json) -> Vec<&'a str> {
    let differs = |theirs: &Json, ours: &Json| match theirs.as_object() {
        Some(fields) => fields.iter().any(|(name, value)| ours[name] != *value && !is_empty(value)),
        None => theirs != ours && !(is_empty(theirs) && is_empty(ours)),
    };
    let fields = theirs.as_object().into_iter().flatten();
    fields.filter(|(name, value)| ours.get(name).is_some_and(|ours| differs(value, ours))).map(|it| &**it.0).collect()
}
