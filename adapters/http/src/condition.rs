//! Conditional changes. With `If-Match` or `If-None-Match`, a change is refused unless its object is as it was shown.

use std::fmt;

use axum::http::HeaderMap;
use axum::http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use axum::response::Response;
use crossdock_core::Seen;
use crossdock_core::admin::{Admin, Removal};

use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::impact::Impact;

/// The identity of a definition that does not exist.
pub(crate) const ABSENT: u64 = 0;

/// Marks the routes whose handlers honour a [`Condition`]. The others refuse one.
#[derive(Clone, Copy)]
pub(crate) struct TakesConditions;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Condition {
    Absent,
    Exists,
    Unchanged(Version),
}

/// Its text is its numbers in hex, with dots between them and in quotes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Version {
    /// A queue's id, or the hash of a definition.
    pub identity: u64,
    /// The hash of what depends on the object.
    pub basis: Option<u64>,
    /// The most arrivals that it may have had, and the most messages that the change may cost.
    pub bounds: Option<(u64, u64)>,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{:x}", self.identity)?;
        let bounds = self.bounds.into_iter().flat_map(|(arrivals, messages)| [arrivals, messages]);
        self.basis.into_iter().chain(bounds).try_for_each(|number| write!(f, ".{number:x}"))?;
        f.write_str("\"")
    }
}

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let numbers = text.trim_matches('"').splitn(5, '.').map(|number| u64::from_str_radix(number, 16).ok());
        Some(match *numbers.collect::<Option<Vec<_>>>()? {
            [identity] => Self { identity, basis: None, bounds: None },
            [identity, basis] => Self { identity, basis: Some(basis), bounds: None },
            [identity, basis, arrivals, messages] => {
                Self { identity, basis: Some(basis), bounds: Some((arrivals, messages)) }
            }
            _ => return None,
        })
    }

    /// Whether a change that was agreed to at this version may be made at the version `now`.
    fn covers(self, now: Self) -> bool {
        let is_within = |(arrivals, messages)| now.bounds.is_some_and(|now| now.0 <= arrivals && now.1 <= messages);
        self.identity == now.identity
            && (self.basis.is_none() || self.basis == now.basis)
            && self.bounds.is_none_or(is_within)
    }
}

impl Condition {
    pub(crate) fn of(headers: &HeaderMap) -> Result<Option<Self>> {
        // A proxy that compresses makes an ETag weak.
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?").trim().trim_start_matches("W/"));
        Ok(Some(match (text(IF_MATCH), text(IF_NONE_MATCH)) {
            (None, None) => return Ok(None),
            (None, Some("*")) => Self::Absent,
            (Some("*"), None) => Self::Exists,
            (Some(text), None) if let Some(version) = Version::parse(text) => Self::Unchanged(version),
            _ => {
                return Err(ApiError::bad_request("give either If-Match with a version or *, or If-None-Match with *"));
            }
        }))
    }
}

impl Caller {
    /// Fails unless the request's condition holds. Without one, `impact` is not awaited.
    pub(crate) async fn require_as_shown(&self, impact: impl Future<Output = Result<Impact>>) -> Result<()> {
        if self.condition.is_none() { Ok(()) } else { self.check_condition(&impact.await?) }
    }

    pub(crate) fn check_condition(&self, now: &Impact) -> Result<()> {
        let exists = now.version().identity != ABSENT;
        match self.condition {
            Some(Condition::Absent) if exists => Err(exists_already(now.subject())),
            Some(Condition::Exists) if !exists => Err(changed(now.subject())),
            Some(Condition::Unchanged(shown)) if shown.identity != now.version().identity => {
                Err(changed(now.subject()))
            }
            Some(Condition::Unchanged(shown)) if !shown.covers(now.version()) => {
                Err(changed(format_args!("what this would do for {}", now.subject())))
            }
            _ => Ok(()),
        }
    }

    /// What the queue's shard is to check in the same step as the change.
    pub(crate) fn seen(&self) -> Option<Seen> {
        let Some(Condition::Unchanged(Version { identity, bounds, .. })) = self.condition else { return None };
        let id = identity - u64::from(identity > 0);
        Some(bounds.map_or(Seen::queue(id), |(arrivals, messages)| Seen { id, arrivals, messages }))
    }

    /// An [`Admin`] that checks the request's condition on `subject` in the same step as the change.
    pub(crate) fn admin_for(&self, subject: Removal) -> Admin {
        let version = match self.condition {
            None => return self.admin.clone(),
            Some(Condition::Absent) => ABSENT,
            Some(Condition::Exists) => self.admin.version_of(&subject).unwrap_or(!ABSENT),
            Some(Condition::Unchanged(version)) => version.identity,
        };
        self.admin.expecting(subject, Some(version).filter(|&version| version != ABSENT))
    }

    /// Adds the definition's version as an `ETag`. It is read first, so it is never newer than the body.
    pub(crate) fn tagged(&self, subject: &Removal, show: impl FnOnce() -> Result<Response>) -> Result<Response> {
        let version = self.admin.version_of(subject).map(|identity| Version { identity, basis: None, bounds: None });
        let mut response = show()?;
        response.headers_mut().extend(version.and_then(|version| Some((ETAG, version.to_string().parse().ok()?))));
        Ok(response)
    }
}

/// The identity of the queue or topic with this id.
pub(crate) fn identity_of(queue: u64) -> u64 {
    queue.saturating_add(1)
}

pub(crate) fn changed(subject: impl fmt::Display) -> ApiError {
    ApiError::precondition_failed(format!("{subject} has changed since it was shown"))
}

pub(crate) fn exists_already(subject: impl fmt::Display) -> ApiError {
    ApiError::precondition_failed(format!("{subject} exists already"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_covers_the_same_object_with_no_more_in_it() {
        let version = |text| Version::parse(text).unwrap();
        for shown in ["\"7\"", "\"7.ab\"", "\"7.ab.20.10\"", "\"7.ab.21.11\""] {
            assert_eq!(version(shown).to_string(), shown);
            assert!(version(shown).covers(version("7.ab.20.10")), "{shown}");
        }
        for shown in ["8", "7.ac", "7.ab.1f.10", "7.ab.20.f"] {
            assert!(!version(shown).covers(version("7.ab.20.10")), "{shown}");
        }
        // The count is no longer known.
        assert!(!version("7.ab.20.10").covers(version("7.ab")));
        assert_eq!(["", "7.ab.1", "x", "1.2.3.4.5"].map(Version::parse), [None; 4]);
    }
}
