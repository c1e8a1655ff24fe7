//! Vhosts, users, permissions and limits.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value as Json, json};
use ureq::http::StatusCode;

use super::Change;
use crate::Api;
use crate::api::{ApiError, Condition, has_status, is_not_found, route};
use crate::output::JsonExt;

/// Each with its `limits`.
pub(crate) fn vhosts(api: &Api) -> Result<Json> {
    let (mut vhosts, limits) = (api.get("vhosts")?, api.get("vhost-limits")?);
    for vhost in vhosts.as_array_mut().into_iter().flatten() {
        let own = limits.rows().iter().find(|limits| limits["vhost"] == vhost["name"]);
        vhost["limits"] = own.map_or(json!({}), |own| own["value"].clone());
    }
    Ok(vhosts)
}

pub(crate) fn has_vhost(api: &Api, name: &str) -> Result<bool> {
    Ok(find(api, &route!("vhost-limits/{}", name))?.is_some())
}

/// What `settings` leaves out stays as it is.
pub(crate) fn put_vhost(name: &str, settings: &Json, is_new: bool) -> Change {
    Change::put(route!("vhosts/{}", name), settings).only_if(if is_new { Condition::Absent } else { Condition::Exists })
}

pub(crate) fn delete_vhost(name: &str) -> Change {
    Change::delete(route!("vhosts/{}", name))
}

/// `of` is `vhost` or `user`. A limit of -1 is none.
pub(crate) fn set_limits(of: &str, name: &str, limits: &Json) -> Change {
    Change::put(format!("{of}-limits/{}", route!("{}", name)), limits)
}

/// The users with their permissions, but without their password hashes.
pub(crate) fn users(api: &Api) -> Result<Json> {
    let mut users = api.get("users?columns=name,tags,limits")?;
    for (field, list) in [("permissions", "permissions"), ("topic_permissions", "topic-permissions")] {
        let mut by_user = HashMap::<_, Vec<_>>::new();
        for permission in api.get(list)?.rows() {
            by_user.entry(permission.text("user").to_owned()).or_default().push(permission.clone());
        }
        for user in users.as_array_mut().into_iter().flatten().filter(|user| user.is_object()) {
            user[field] = by_user.remove(user.text("name")).unwrap_or_default().into();
        }
    }
    Ok(users)
}

pub(crate) fn has_user(api: &Api, name: &str) -> Result<bool> {
    Ok(find(api, &route!("users/{}", name))?.is_some())
}

/// Whether the user can log in with it. One without a management tag is refused only after that.
pub(crate) fn has_password(api: &Api, name: &str, password: &str) -> Result<bool> {
    match api.clone().logged_in(name.to_owned(), password).get("whoami") {
        Ok(user) => Ok(user["name"] == name),
        Err(error) if has_status(&error, StatusCode::UNAUTHORIZED) => {
            Ok(error.downcast_ref().is_some_and(|error: &ApiError| error.reason == "Not management user"))
        }
        Err(error) => Err(error),
    }
}

/// `kind` is `permissions` or `topic-permissions`, and `of` is `users` or `vhosts`.
pub(crate) fn permissions(api: &Api, kind: &str, of: &str, name: &str) -> Result<Json> {
    api.get(&format!("{of}/{}/{kind}", route!("{}", name)))
}

pub(crate) fn add_user_with_hash(name: &str, hash: &str) -> Change {
    Change::put(route!("users/{}", name), &json!({ "password_hash": hash })).only_if(Condition::Absent)
}

/// An empty password is none.
pub(crate) fn add_user(name: &str, password: &str, tags: &[String]) -> Change {
    Change::put(route!("users/{}", name), &json!({ "password": password, "tags": tags })).only_if(Condition::Absent)
}

/// What is not given stays as it is. `password` is called once the user is known to exist.
pub(crate) fn change_user(
    api: &Api,
    name: &str,
    tags: Option<Vec<String>>,
    password: impl FnOnce() -> Result<Option<String>>,
) -> Result<Change> {
    let route = route!("users/{}", name);
    let (current, unchanged) = api.get_to_change(&route)?;
    let user = match password()? {
        Some(password) => json!({ "tags": tags, "password": password }),
        None => json!({
            "tags": tags, "password_hash": current["password_hash"], "hashing_algorithm": current["hashing_algorithm"],
        }),
    };
    Ok(Change::put(route, &user).only_if(unchanged))
}

pub(crate) fn delete_user(name: &str) -> Change {
    Change::delete(route!("users/{}", name))
}

/// A user's permission in a vhost, or with `exchange` their topic permission there.
pub(crate) struct Permission<'a> {
    pub user: &'a str,
    pub vhost: &'a str,
    pub exchange: Option<&'a str>,
}

impl Permission<'_> {
    fn route(&self) -> String {
        match self.exchange {
            Some(exchange) => route!("topic-permissions/{}/{}/{}", self.vhost, self.user, exchange),
            None => route!("permissions/{}/{}", self.vhost, self.user),
        }
    }

    /// A right that is `None` stays as it is, or is none. Also returns the permission that results.
    pub(crate) fn grant(&self, api: &Api, rights: &[(&str, Option<&str>)]) -> Result<(Json, Change)> {
        let (old, unchanged) = find(api, &self.route())?.unwrap_or((Json::Null, Condition::Absent));
        let old = old.rows().first().unwrap_or(&old);
        let mut new: Json = rights.iter().map(|&(right, given)| (right, given.unwrap_or(old.text(right)))).collect();
        let mut route = self.route();
        if let Some(exchange) = self.exchange {
            new["exchange"] = exchange.into();
            route = route!("topic-permissions/{}/{}", self.vhost, self.user);
        }
        let change = Change::put(route, &new).only_if(unchanged);
        Ok((new, change))
    }

    pub(crate) fn revoke(&self) -> Change {
        Change::delete(self.route())
    }

    /// Revokes the topic permissions for all exchanges.
    pub(crate) fn revoke_topics(&self) -> Change {
        Change::delete(route!("topic-permissions/{}/{}", self.vhost, self.user))
    }
}

fn find(api: &Api, route: &str) -> Result<Option<(Json, Condition)>> {
    api.get_to_change(route).map(Some).or_else(|error| if is_not_found(&error) { Ok(None) } else { Err(error) })
}
