//! Topics and their consumer groups.

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::{Change, list};
use crate::Api;
use crate::api::{Condition, route};

pub(crate) fn topics(api: &Api, vhost: Option<&str>, search: Option<&str>) -> Result<Json> {
    list(api, "topics", vhost, search)
}

/// If the topic has partitions, `partition_list` describes them.
pub(crate) fn topic(api: &Api, vhost: &str, name: &str) -> Result<Json> {
    let route = route!("topics/{}/{}", vhost, name);
    let mut topic = api.get(&route).map_err(|error| api.suggest(error, "topics", vhost, name))?;
    if topic["partitioned"] == true {
        topic["partition_list"] = api.get(&format!("{route}/partitions"))?;
    }
    Ok(topic)
}

/// What `settings` leaves out stays as it is, or in a new topic is the broker's default.
pub(crate) fn put_topic(vhost: &str, name: &str, settings: &Json, is_new: bool) -> Change {
    Change::put(route!("topics/{}/{}", vhost, name), settings).only_if(presence(is_new))
}

pub(crate) fn delete_topic(vhost: &str, name: &str) -> Change {
    Change::delete(route!("topics/{}/{}", vhost, name))
}

fn presence(is_new: bool) -> Condition {
    if is_new { Condition::Absent } else { Condition::Exists }
}

pub(crate) fn groups(api: &Api, vhost: Option<&str>, search: Option<&str>) -> Result<Json> {
    list(api, "groups", vhost, search)
}

pub(crate) struct Group<'a> {
    pub vhost: &'a str,
    pub topic: &'a str,
    pub name: &'a str,
}

impl Group<'_> {
    fn route(&self) -> String {
        route!("groups/{}/{}/{}", self.vhost, self.topic, self.name)
    }

    /// If the topic has partitions, `partitions` says where the group stands in each.
    pub(crate) fn get(&self, api: &Api) -> Result<Json> {
        let mut group = api.get(&self.route())?;
        let topic = route!("topics/{}/{}", self.vhost, self.topic);
        if api.get(&format!("{topic}?columns=partitioned"))?["partitioned"] == true {
            group["partitions"] = api.get(&format!("{topic}/partitions?group={}", route!("{}", self.name)))?;
        }
        Ok(group)
    }

    pub(crate) fn put(&self, settings: &Json, is_new: bool) -> Change {
        Change::put(self.route(), settings).only_if(presence(is_new))
    }

    pub(crate) fn reset(&self, position: &Json) -> Change {
        Change::post(format!("{}/reset", self.route()), position)
    }

    pub(crate) fn set_paused(&self, is_paused: bool) -> Change {
        Change::put(format!("{}/{}", self.route(), if is_paused { "pause" } else { "resume" }), &json!({}))
    }

    pub(crate) fn delete(&self) -> Change {
        Change::delete(self.route())
    }
}
