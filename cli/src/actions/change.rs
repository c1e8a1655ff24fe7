//! A change that is ready to be made, and the broker's account of what it would do.

use anyhow::Result;
use serde_json::Value as Json;
use ureq::http::Method;

use crate::Api;
use crate::api::Condition;

#[must_use]
pub(crate) struct Change {
    method: Method,
    route: String,
    query: String,
    body: Vec<u8>,
    condition: Condition,
    header: Option<(&'static str, String)>,
}

impl Change {
    pub(super) fn new(method: Method, route: String, body: Vec<u8>) -> Self {
        Self { method, route, query: String::new(), body, condition: Condition::None, header: None }
    }

    pub(super) fn delete(route: String) -> Self {
        Self::new(Method::DELETE, route, Vec::new())
    }

    pub(super) fn put(route: String, body: &Json) -> Self {
        Self::new(Method::PUT, route, body.to_string().into())
    }

    pub(super) fn post(route: String, body: &Json) -> Self {
        Self::new(Method::POST, route, body.to_string().into())
    }

    pub(super) fn with_query(self, query: impl Into<String>) -> Self {
        Self { query: query.into(), ..self }
    }

    pub(super) fn with_header(self, name: &'static str, value: &str) -> Self {
        Self { header: Some((name, value.to_owned())), ..self }
    }

    pub(crate) fn only_if(self, condition: Condition) -> Self {
        Self { condition, ..self }
    }

    /// What it would do. Only a change that can cost something has an impact.
    pub(crate) fn impact(&self, api: &Api) -> Result<Json> {
        let method = if self.method == Method::DELETE { Method::GET } else { Method::POST };
        self.send(api, method, &format!("impact/{}?{}", self.route, self.query))
    }

    /// Makes the change, and returns what it has done.
    pub(crate) fn apply(&self, api: &Api) -> Result<Json> {
        self.send(api, self.method.clone(), &format!("{}?{}", self.route, self.query))
    }

    fn send(&self, api: &Api, method: Method, route: &str) -> Result<Json> {
        let header = match &self.condition {
            Condition::None => None,
            Condition::Absent => Some(("if-none-match", "*")),
            Condition::Exists => Some(("if-match", "*")),
            Condition::Version(version) => Some(("if-match", &**version)),
        };
        let own = self.header.as_ref().map(|(name, value)| (*name, &**value));
        api.call_with(method, route, &self.body, &Vec::from_iter(header.into_iter().chain(own)))
    }
}
