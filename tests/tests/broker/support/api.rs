//! The management API, through ureq.

use std::net::SocketAddr;

use crossdock_tests::{Broker, TEST_TIMEOUT};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Request;

pub(crate) const PASSWORD: &str = "s3cret-word";

pub(crate) struct Api {
    agent: Agent,
    address: SocketAddr,
    login: String,
    header: Option<(&'static str, String)>,
}

impl Api {
    pub(crate) fn of(broker: &Broker) -> Self {
        Self::as_user(broker, "guest", "guest")
    }

    pub(crate) fn as_user(broker: &Broker, user: &str, password: &str) -> Self {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(TEST_TIMEOUT));
        Self {
            agent: config.build().into(),
            address: broker.address("http"),
            login: format!("{user}:{password}"),
            header: None,
        }
    }

    /// The same user, who adds a header to each request.
    pub(crate) fn with(&self, name: &'static str, value: &str) -> Self {
        Self { agent: self.agent.clone(), login: self.login.clone(), header: Some((name, value.into())), ..*self }
    }

    /// The status and the body, which is null if it is empty.
    #[track_caller]
    pub(crate) fn send(&self, method: &str, path: &str, body: &[u8]) -> (u16, Value) {
        let (status, answer) = self.try_send(method, path, body).unwrap();
        (status, if answer.is_empty() { Value::Null } else { serde_json::from_slice(&answer).unwrap() })
    }

    pub(crate) fn try_send(&self, method: &str, path: &str, body: &[u8]) -> Result<(u16, Vec<u8>), ureq::Error> {
        let request =
            Request::builder().method(method).uri(format!("http://{}@{}/api/{path}", self.login, self.address));
        let request = self.header.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let mut response = self.agent.run(request.body(body)?)?;
        Ok((response.status().as_u16(), response.body_mut().with_config().read_to_vec()?))
    }

    #[track_caller]
    pub(crate) fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        self.send(method, path, if body.is_null() { String::new() } else { body.to_string() }.as_bytes())
    }

    #[track_caller]
    pub(crate) fn status(&self, method: &str, path: &str) -> u16 {
        self.call(method, path, Value::Null).0
    }

    #[track_caller]
    fn succeed(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.call(method, path, body);
        assert!(status < 300, "{method} {path}: {status} {answer}");
        answer
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.succeed("GET", path, Value::Null)
    }

    #[track_caller]
    pub(crate) fn put(&self, path: &str, body: Value) {
        self.succeed("PUT", path, body);
    }

    #[track_caller]
    pub(crate) fn post(&self, path: &str, body: Value) -> Value {
        self.succeed("POST", path, body)
    }

    #[track_caller]
    pub(crate) fn delete(&self, path: &str) {
        self.succeed("DELETE", path, Value::Null);
    }

    /// One field of each row of a listing.
    #[track_caller]
    pub(crate) fn column(&self, path: &str, field: &str) -> Value {
        self.get(path).as_array().unwrap().iter().map(|row| row[field].clone()).collect()
    }

    /// With [`PASSWORD`], and all permissions in the default vhost.
    #[track_caller]
    pub(crate) fn add_user(&self, name: &str, tags: &str) {
        self.put(&format!("users/{name}"), json!({ "password": PASSWORD, "tags": tags }));
        self.permit(name, [".*"; 3]);
    }

    #[track_caller]
    pub(crate) fn permit(&self, user: &str, [configure, write, read]: [&str; 3]) {
        self.put(&format!("permissions/%2F/{user}"), json!({ "configure": configure, "write": write, "read": read }));
    }
}
