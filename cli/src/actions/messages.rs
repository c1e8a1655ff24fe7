//! Browsing, counting, moving and deleting chosen messages. The broker does each in steps of about a second.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use serde_json::{Map, Value as Json, json};

use super::Change;
use crate::Api;
use crate::api::{escape, route};
use crate::output::{JsonExt, plain, plural};

const PAGE_SIZE: u64 = 1000;

/// The fields of a request that choose messages.
pub(crate) type Fields = Map<String, Json>;

/// The messages of a queue, or those that a delayed exchange or a topic holds back.
pub(crate) struct Source {
    route: String,
    is_delayed: bool,
}

pub(crate) enum Action<'a> {
    Redrive,
    Move(&'a str),
    Delete,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub scanned: u64,
    pub done: u64,
    /// By the reason why they stay.
    pub skipped: BTreeMap<String, u64>,
}

impl Source {
    /// With `delayed`, `name` is a topic if there is one of that name, and otherwise an exchange.
    pub(crate) fn find(api: &Api, vhost: &str, name: &str, delayed: bool) -> Self {
        let route = match delayed {
            false => route!("queues/{}/{}/messages", vhost, name),
            true if api.get(&route!("exchanges/{}/{}", vhost, name)).is_err()
                && api.get(&route!("topics/{}/{}?columns=name", vhost, name)).is_ok() =>
            {
                route!("topics/{}/{}/delayed", vhost, name)
            }
            true => route!("exchanges/{}/{}/delayed", vhost, name),
        };
        Self { route, is_delayed: delayed }
    }

    pub(crate) fn one(&self, api: &Api, position: &str) -> Result<Json> {
        api.get(&format!("{}/{}", self.route, escape(&position)))
    }

    /// Passes the chosen messages to `take`, a page at a time and up to `limit`, each page with the number that have
    /// been searched. Returns the cursor from which to continue, or `None` at the end.
    pub(crate) fn browse(
        &self,
        api: &Api,
        mut fields: Fields,
        limit: u64,
        mut take: impl FnMut(&[Json], u64) -> Result<()>,
    ) -> Result<Option<String>> {
        let (mut scanned, mut found) = (0, 0);
        loop {
            fields.insert("limit".into(), (limit - found).min(PAGE_SIZE).into());
            let page = api.get(&format!("{}?{}", self.route, query(&fields)))?;
            let messages = page["messages"].rows();
            scanned += page.number("scanned");
            found += messages.len() as u64;
            take(messages, scanned)?;
            match page["next"].as_str() {
                Some(next) if found < limit => fields.insert("after".into(), next.into()),
                next => return Ok(next.map(str::to_owned)),
            };
        }
    }

    /// Ties the fields to the queue as it is now, so that they choose no later message. Returns how many it holds.
    pub(crate) fn pin(&self, api: &Api, fields: &mut Fields) -> Result<u64> {
        let all = api.post(&format!("{}/count", self.route), &json!({}))?;
        fields.insert("as_of".into(), all["as_of"].clone());
        Ok(all.number("matched"))
    }

    /// `report` hears how many have been searched, and how many of them match.
    pub(crate) fn count(&self, api: &Api, fields: &Fields, mut report: impl FnMut(u64, u64)) -> Result<u64> {
        let mut body = Json::from(fields.clone());
        let (mut scanned, mut matched) = (0, 0);
        loop {
            let step = api.post(&format!("{}/count", self.route), &body)?;
            (scanned, matched) = (scanned + step.number("scanned"), matched + step.number("matched"));
            report(scanned, matched);
            if step["next"].is_null() {
                return Ok(matched);
            }
            body["after"] = step["next"].clone();
        }
    }

    /// What the target of a move would do with the messages.
    pub(crate) fn impact_of_move(&self, api: &Api, queue: &str) -> Result<Json> {
        Change::post(format!("{}/move", self.route), &json!({ "to_queue": queue })).impact(api)
    }

    /// Acts on the chosen messages, or without a choice on all. `report` hears of each step.
    pub(crate) fn apply(
        &self,
        api: &Api,
        action: &Action<'_>,
        fields: Fields,
        limit: Option<u64>,
        mut report: impl FnMut(&Tally),
    ) -> Result<Tally> {
        let chooses = |name: &&String| !matches!(name.as_str(), "after" | "as_of");
        let choices: Vec<_> = fields.keys().filter(chooses).cloned().collect();
        let named = fields.get("positions").filter(|_| choices.len() == 1 && !fields.contains_key("after"));
        let named =
            named.map_or(0, |all| all.rows().iter().map(plain).collect::<std::collections::BTreeSet<_>>().len());
        let mut body = Json::from(fields);
        if choices.is_empty() {
            body["all"] = true.into();
        }
        let verb = match action {
            Action::Redrive => "redrive",
            Action::Delete if self.is_delayed => "cancel",
            Action::Delete => "delete",
            Action::Move(queue) => {
                body["to_queue"] = (*queue).into();
                "move"
            }
        };
        let mut tally = Tally::default();
        loop {
            if let Some(limit) = limit {
                body["limit"] = (limit - tally.done).into();
            }
            let step = api.post(&format!("{}/{verb}", self.route), &body).map_err(|error| match tally.done {
                0 => error,
                done => anyhow!("stopped after at least {}: {error:#}", plural(done, "message")),
            })?;
            tally.add(&step);
            report(&tally);
            if step["next"].is_null() || limit.is_some_and(|limit| tally.done >= limit) {
                break;
            }
            body["after"] = step["next"].clone();
        }
        // The broker does not count positions that were already gone when it looked.
        let unseen = (named as u64).saturating_sub(tally.done + tally.skipped.values().sum::<u64>());
        if limit != Some(tally.done) && unseen > 0 {
            *tally.skipped.entry("gone".into()).or_default() += unseen;
        }
        Ok(tally)
    }
}

impl Tally {
    fn add(&mut self, step: &Json) {
        self.done += step.number("done");
        self.scanned += step.number("scanned");
        for (why, number) in step["skipped"].as_object().into_iter().flatten().filter(|(_, number)| **number != 0) {
            *self.skipped.entry(why.clone()).or_default() += number.as_u64().unwrap_or_default();
        }
    }
}

pub(super) fn query(fields: &Fields) -> String {
    let text = |value: &Json| match value {
        Json::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => plain(other),
    };
    fields.iter().map(|(name, value)| format!("{name}={}", escape(&text(value)))).collect::<Vec<_>>().join("&")
}
