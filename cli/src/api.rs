//! Requests to the broker, and what to tell the user when one fails.

use std::fmt::Display;
use std::io::{self, BufReader, ErrorKind, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::{Agent, Body};

use crate::output::{Fields, quoted};

/// For a question. A change may take as long as it needs, since giving up would not stop it.
const ANSWER_TIME: Duration = Duration::from_secs(60);

/// How alike two names must be for one to be offered in place of the other.
const LIKENESS: f64 = 0.8;

/// Formats a route, with each argument escaped.
macro_rules! route {
    ($template:literal $(, $name:expr)*) => { format!($template $(, $crate::api::escape(&$name))*) };
}
pub(crate) use route;

pub(crate) fn escape(name: &impl Display) -> String {
    utf8_percent_encode(&name.to_string(), NON_ALPHANUMERIC).to_string()
}

/// The broker's no.
#[derive(Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    text: String,
}

impl Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Refusal {}

pub(crate) fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|refusal: &Refusal| refusal.status == StatusCode::NOT_FOUND)
}

/// A broker's HTTP API. Routes are relative to `/api`.
pub struct Api {
    agent: Agent,
    base: String,
    user: String,
    authorization: String,
    flags: String,
}

impl Api {
    pub(crate) fn new(agent: Agent, base: String, user: String, password: &str, flags: String) -> Self {
        Self {
            agent,
            base,
            authorization: format!("Basic {}", BASE64.encode(format!("{user}:{password}"))),
            user,
            flags,
        }
    }

    /// What a command that we suggest needs, so that it works on this broker and in `vhost`.
    pub(crate) fn flags(&self, vhost: &str) -> String {
        let usual = std::env::var("CROSSDOCK_VHOST").unwrap_or("/".into());
        if vhost == usual { self.flags.clone() } else { format!(" --vhost {}{}", quoted(vhost), self.flags) }
    }

    /// The body of a GET, as it arrives.
    pub fn download(&self, route: &str) -> Result<impl Read + use<>> {
        Ok(self.succeed(Method::GET, route, &[])?.into_reader())
    }

    pub(crate) fn get(&self, route: &str) -> Result<Json> {
        self.call(Method::GET, route, &[])
    }

    /// None if there is no such thing.
    pub(crate) fn find(&self, route: &str) -> Result<Option<Json>> {
        self.get(route).map(Some).or_else(|error| if is_not_found(&error) { Ok(None) } else { Err(error) })
    }

    pub(crate) fn put(&self, route: &str, body: &Json) -> Result<()> {
        self.call(Method::PUT, route, body.to_string().as_bytes()).map(drop)
    }

    pub(crate) fn post(&self, route: &str, body: &Json) -> Result<Json> {
        self.call(Method::POST, route, body.to_string().as_bytes())
    }

    pub(crate) fn delete(&self, route: &str) -> Result<()> {
        self.call(Method::DELETE, route, &[]).map(drop)
    }

    pub(crate) fn call(&self, method: Method, route: &str, body: &[u8]) -> Result<Json> {
        let answer = BufReader::new(self.succeed(method, route, body)?.into_reader());
        let first = serde_json::Deserializer::from_reader(answer).into_iter().last();
        first.unwrap_or(Ok(Json::Null)).with_context(|| format!("cannot read the answer of {}", self.base))
    }

    fn send(&self, method: Method, route: &str, body: &[u8]) -> Result<Response<Body>> {
        let patience = (method == Method::GET).then_some(ANSWER_TIME);
        let request = Request::builder().method(method).uri(format!("{}/api/{route}", self.base));
        let request = request.header("authorization", &self.authorization).header("content-type", "application/json");
        let request = self.agent.configure_request(request.body(body)?).timeout_recv_response(patience).build();
        self.agent.run(request).map_err(|error| anyhow!("cannot talk to {}: {error}\n{}", self.base, remedy(&error)))
    }

    fn succeed(&self, method: Method, route: &str, body: &[u8]) -> Result<Body> {
        let (head, body) = self.send(method, route, body)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let answer: Json = serde_json::from_reader(BufReader::new(body.into_reader())).unwrap_or_default();
        let Some(reason) = answer["reason"].as_str() else {
            let advice = "Is that a broker's HTTP port? Name it with --url or CROSSDOCK_URL.";
            return Err(anyhow!("{} answered {}\n{advice}", self.base, head.status));
        };
        let text = match head.status {
            StatusCode::UNAUTHORIZED => self.explain_denial(reason),
            StatusCode::NOT_FOUND if reason == "there is no such path" => {
                format!("the broker at {} was built without this feature", self.base)
            }
            _ => reason.to_owned(),
        };
        Err(Refusal { status: head.status, text }.into())
    }

    /// The API answers a wrong password and a missing right alike.
    fn explain_denial(&self, reason: &str) -> String {
        let user = quoted(&self.user);
        let tag = match reason {
            "Not administrator user" => "administrator",
            "Not monitor user" => "monitoring",
            "Not management user" => "management",
            _ if self.send(Method::GET, "whoami", &[]).is_ok_and(|answer| answer.status().is_success()) => {
                return format!("{reason}\nAn administrator can allow it: see `crossdock users grant --help`.");
            }
            _ => return format!("cannot log in as {user}: {reason}\nCheck --user and CROSSDOCK_PASSWORD."),
        };
        format!("{user} lacks the tag {tag}\nAn administrator can give it: see `crossdock users change --help`.")
    }

    /// If `error` came of there being no `name` in `list`, says what there is.
    pub(crate) fn suggest(&self, error: anyhow::Error, list: &str, vhost: &str, name: &str) -> anyhow::Error {
        let Some(all) = is_not_found(&error).then(|| self.get(&format!("{list}?columns=name,vhost")).ok()).flatten()
        else {
            return error;
        };
        let (here, elsewhere): (Vec<_>, Vec<_>) = all.rows().iter().partition(|row| row.text("vhost") == vhost);
        let likeness = |row: &Json| strsim::jaro(&row.text("name").to_lowercase(), &name.to_lowercase());
        let nearest = here.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let advice = match (elsewhere.iter().find(|row| row.text("name") == name), nearest) {
            _ if here.iter().any(|row| row.text("name") == name) => return error,
            (Some(row), _) => format!("Another vhost has one: add --vhost {}", quoted(row.text("vhost"))),
            (None, Some(row)) if likeness(row) > LIKENESS => format!("Did you mean {}?", quoted(row.text("name"))),
            _ if list == "queues" && error.to_string().starts_with("no queue") => {
                "`crossdock queues` lists them.".into()
            }
            _ => return error,
        };
        anyhow!("{error}\n{advice}")
    }
}

fn remedy(error: &ureq::Error) -> &'static str {
    let is_tls = |error: &io::Error| error.get_ref().is_some_and(|inner| inner.is::<tokio_rustls::rustls::Error>());
    const TLS: &str = "If its certificate comes from a private authority, pass --ca. If it wants one of yours, pass \
                       --identity. If the port has no TLS, use http://.";
    match error {
        ureq::Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
            "Start a broker with `crossdock serve`, or name another with --url or CROSSDOCK_URL."
        }
        ureq::Error::Io(error) if is_tls(error) => TLS,
        ureq::Error::Rustls(_) => TLS,
        ureq::Error::Protocol(_) => {
            "That port does not speak plain HTTP. The usual ones are 15672, and 15671 with https://."
        }
        _ => "Check that the broker runs, and that --url or CROSSDOCK_URL names its HTTP port, usually 15672.",
    }
}
