//! Authenticating a request, and what the user's tags allow.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use crossdock_core::admin::Admin;
use crossdock_core::{AuditLog, Broker, Client, ClientInfo, Identity, Peer};
use serde_json::Value as Json;

use crate::audit::RequestAudit;
use crate::condition::{Condition, TakesConditions};
use crate::connection::Context;
use crate::error::{ApiError, Result};
use crate::json;
use crate::node::Node;

const PROTOCOL: &str = "HTTP";
const MAX_NAME_LEN: usize = 255;

const ADMINISTRATOR: &str = "administrator";
const MONITORING: &str = "monitoring";
const POLICYMAKER: &str = "policymaker";
const MANAGEMENT: &str = "management";

/// An authenticated request from a user who may use the API. The body has not been read yet.
pub(crate) struct Caller {
    pub admin: Admin,
    pub broker: Broker,
    pub node: Arc<Node>,
    pub identity: Identity,
    /// The caller owns the broker's files, and is an administrator with no account.
    pub is_owner: bool,
    pub condition: Option<Condition>,
    /// The request has `Prefer: return=representation`, so a change answers with what it has done.
    wants_result: bool,
    peer: Peer,
    path: HashMap<String, String>,
    query: HashMap<String, String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Context { broker, node, peer, is_owner } =
            parts.extensions.remove().ok_or_else(|| ApiError::internal("no broker"))?;
        let is_owner = is_owner && !parts.headers.contains_key(AUTHORIZATION);
        let identity = if is_owner {
            Identity::of_broker()
        } else {
            let (user, password) = credentials(parts).ok_or_else(|| ApiError::unauthorized("Log in by basic auth"))?;
            log_in(&broker, (user, password), &peer).await?
        };
        let Path(path) =
            Path::from_request_parts(parts, state).await.map_err(|error| ApiError::bad_request(error.body_text()))?;
        let Query(query) = Query::try_from_uri(&parts.uri).map_err(|error| ApiError::bad_request(error.body_text()))?;
        // The owner cannot be locked out, so it may remove the last administrator, as only the broker itself may.
        let admin = match is_owner {
            true => broker.admin(),
            false => broker.admin_for(identity.clone(), ClientInfo::new(PROTOCOL, peer.clone())),
        };
        let takes_conditions = parts.extensions.get::<TakesConditions>().is_some();
        let condition = if parts.method.is_safe() { None } else { Condition::of(&parts.headers)? };
        if condition.is_some() && !takes_conditions {
            return Err(ApiError::bad_request("this request takes neither If-Match nor If-None-Match"));
        }
        let mut preferences = parts.headers.get_all("prefer").iter().filter_map(|value| value.to_str().ok());
        let wants_result = preferences.any(|text| text.contains("return=representation"));
        let caller = Self { admin, broker, node, identity, is_owner, condition, wants_result, peer, path, query };
        if let Some(RequestAudit(log)) = parts.extensions.get() {
            log.get_or_init(|| caller.audit_log());
        }
        caller.require_tag(&[MANAGEMENT, POLICYMAKER, MONITORING], "Not management user")?;
        caller.ask_for_vhosts().await;
        Ok(caller)
    }
}

/// Basic auth ends the name at the first colon. A user whose name has more of them is tried before that.
async fn log_in(broker: &Broker, (user, password): (String, Vec<u8>), peer: &Peer) -> Result<Identity> {
    let colons = password.iter().enumerate().take(MAX_NAME_LEN).filter(|(_, byte)| **byte == b':');
    let mut longer =
        colons.filter_map(|(at, _)| Some((format!("{user}:{}", str::from_utf8(&password[..at]).ok()?), at + 1)));
    if let Some((name, start)) = longer.find(|(name, _)| broker.admin().user(name).is_ok()) {
        let outcome = broker.log_in(&name, &password[start..], peer).await;
        if outcome.is_ok() || broker.admin().user(&user).is_err() {
            return Ok(outcome?);
        }
    }
    Ok(broker.log_in(&user, &password, peer).await?)
}

pub(crate) fn credentials(parts: &Parts) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some((String::new(), encoded.trim().into()));
    }
    let decoded = BASE64.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let mut halves = decoded.splitn(2, |&byte| byte == b':');
    Some((str::from_utf8(halves.next()?).ok()?.to_owned(), halves.next()?.to_vec()))
}

impl Caller {
    /// Asks an outside back end about the vhosts that the request may touch, since handlers cannot wait for that.
    async fn ask_for_vhosts(&self) {
        if let Some(vhost) = self.optional_segment("vhost") {
            self.identity.ask_for_vhost(vhost).await;
        } else if !self.identity.has_account() && self.require_administrator().is_err() {
            for vhost in self.admin.vhosts() {
                self.identity.ask_for_vhost(&vhost.name).await;
            }
        }
    }

    pub(crate) fn user(&self) -> &str {
        self.identity.user()
    }

    /// The answer to a change: RabbitMQ's, which has no body, or on request what the change has done.
    pub(crate) fn done(&self, status: StatusCode, result: impl FnOnce() -> Json) -> Response {
        if !self.wants_result {
            return status.into_response();
        }
        let status = if status == StatusCode::NO_CONTENT { StatusCode::OK } else { status };
        (status, json::response(&result())).into_response()
    }

    pub(crate) fn wants_result(&self) -> bool {
        self.wants_result
    }

    /// The user's audit log, for the vhost in the path if there is one.
    pub(crate) fn audit_log(&self) -> AuditLog {
        self.admin.audit_log().in_vhost(self.optional_segment("vhost"))
    }

    /// A path segment that only some of the handler's routes have.
    pub(crate) fn optional_segment(&self, name: &str) -> Option<&str> {
        self.path.get(name).map(String::as_str)
    }

    pub(crate) fn segment(&self, name: &str) -> &str {
        self.optional_segment(name).unwrap_or_default()
    }

    /// The path segment that names an exchange. `amq.default` stands for the default exchange, whose name is empty.
    pub(crate) fn exchange(&self, name: &str) -> &str {
        self.optional_segment(name).filter(|&name| name != "amq.default").unwrap_or_default()
    }

    pub(crate) fn query(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn query_names(&self) -> impl Iterator<Item = &str> {
        self.query.keys().map(String::as_str)
    }

    pub(crate) fn query_flag(&self, name: &str) -> Result<bool> {
        let flag = self.query(name).map_or(Ok(false), |value| value.to_lowercase().parse());
        flag.map_err(|_| ApiError::bad_request(format!("'{name}' must be true or false")))
    }

    fn require_tag(&self, any: &[&str], refusal: &str) -> Result<()> {
        let has_one = self.identity.tags().iter().any(|tag| tag == ADMINISTRATOR || any.contains(&tag.as_str()));
        if has_one || self.is_owner { Ok(()) } else { Err(ApiError::unauthorized(refusal)) }
    }

    pub(crate) fn require_administrator(&self) -> Result<()> {
        self.require_tag(&[], "Not administrator user")
    }

    pub(crate) fn require_monitor(&self) -> Result<()> {
        self.require_tag(&[MONITORING], "Not monitor user")
    }

    pub(crate) fn require_policymaker(&self) -> Result<()> {
        self.require_tag(&[POLICYMAKER], "Not policymaker user")
    }

    pub(crate) fn may_see_links(&self) -> bool {
        self.require_monitor().is_ok() || self.require_policymaker().is_ok()
    }

    pub(crate) fn vhost_for_policies(&self) -> Result<&str> {
        self.require_policymaker()?;
        self.vhost()
    }

    /// Whether the caller may see the vhost's totals and connections.
    pub(crate) fn can_monitor_vhost(&self, vhost: &str) -> bool {
        self.require_monitor().is_ok() || self.broker.may_enter(&self.identity, vhost)
    }

    /// Whether the caller may see the vhost's queues, exchanges and other contents.
    fn can_access_vhost(&self, vhost: &str) -> bool {
        self.require_administrator().is_ok() || self.broker.may_enter(&self.identity, vhost)
    }

    /// A user who may not monitor sees only their own connections.
    pub(crate) fn can_see_connections_of(&self, user: &str) -> bool {
        user == self.user() || self.require_monitor().is_ok()
    }

    /// The vhost in the path, which must exist and be visible.
    pub(crate) fn vhost(&self) -> Result<&str> {
        let name = self.segment("vhost");
        self.admin.vhost(name)?;
        if self.can_access_vhost(name) {
            Ok(name)
        } else {
            Err(ApiError::unauthorized("User not authorised to access virtual host"))
        }
    }

    /// The vhost in the path. If the path has none, every vhost that the caller may access.
    pub(crate) fn vhosts(&self) -> Result<Vec<String>> {
        if self.optional_segment("vhost").is_some() {
            return Ok(vec![self.vhost()?.to_owned()]);
        }
        Ok(self.admin.vhosts().into_iter().map(|spec| spec.name).filter(|name| self.can_access_vhost(name)).collect())
    }

    /// Collects rows from each of [`Self::vhosts`]. A vhost that is deleted meanwhile adds nothing.
    pub(crate) fn collect_from_vhosts<T>(
        &self,
        from: impl Fn(&str) -> crossdock_core::Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        Ok(self.vhosts()?.iter().flat_map(|vhost| from(vhost).unwrap_or_default()).collect())
    }

    /// Opens a client in the path's vhost, with the same permissions as any other client of this user.
    pub(crate) fn client(&self) -> Result<Client> {
        if self.is_owner {
            return self.unrestricted_client();
        }
        Ok(self.broker.open(self.identity.clone(), self.segment("vhost"), self.client_info())?)
    }

    /// A client with every permission in the path's vhost, for an administrator.
    pub(crate) fn unrestricted_client(&self) -> Result<Client> {
        self.require_administrator()?;
        Ok(self.broker.open_internal(self.segment("vhost"), self.client_info())?)
    }

    fn client_info(&self) -> ClientInfo {
        let mut info = ClientInfo::new(PROTOCOL, self.peer.clone());
        info.per_request = true;
        info
    }
}
