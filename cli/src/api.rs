//! Requests to the broker's HTTP API, and the advice that is shown when one fails.

use std::fmt::Display;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::{Agent, Body};

use crate::output::{JsonExt, plain, shell_quote};
use crate::socket;

/// How long a GET may take. Other requests have no timeout, since giving up would not stop the change.
const GET_TIMEOUT: Duration = Duration::from_secs(60);

/// How similar an existing name must be to be suggested for a misspelt one.
const MIN_SIMILARITY: f64 = 0.8;

const SOURCE_LOGIN: &str = "Put an administrator's name and password into --from, both percent-encoded.";

/// Formats a route, with each argument escaped.
macro_rules! route {
    ($template:literal $(, $name:expr)*) => { format!($template $(, $crate::api::escape(&$name))*) };
}
pub(crate) use route;

pub fn escape(name: &impl Display) -> String {
    utf8_percent_encode(&name.to_string(), NON_ALPHANUMERIC).to_string()
}

/// An error response from the broker.
#[derive(Debug)]
pub(crate) struct ApiError {
    status: StatusCode,
    text: String,
    /// As the broker has worded it.
    pub reason: String,
    problems: Vec<String>,
}

impl Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for ApiError {}

pub(crate) fn has_status(error: &anyhow::Error, status: StatusCode) -> bool {
    error.downcast_ref().is_some_and(|api_error: &ApiError| api_error.status == status)
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    has_status(error, StatusCode::NOT_FOUND)
}

/// The entries of a request that the broker has refused, each with its reason.
pub fn refused_entries(error: &anyhow::Error) -> &[String] {
    error.downcast_ref().map_or(&[], |api_error: &ApiError| &api_error.problems)
}

/// What is at the other end, which decides the advice when a request fails.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Way {
    Port,
    Socket,
    /// The broker that a migration moves from.
    Source,
}

/// What must hold for the broker to make a change.
#[derive(Clone, Default)]
pub(crate) enum Condition {
    #[default]
    None,
    Absent,
    Exists,
    Version(String),
}

/// A broker's HTTP API. Routes are relative to `/api`.
#[derive(Clone)]
pub struct Api {
    agent: Agent,
    base: String,
    user: String,
    /// The control socket needs none.
    authorization: Option<String>,
    flags: String,
    way: Way,
}

impl Api {
    pub(crate) fn new(way: Way, agent: Agent, base: String, flags: String) -> Self {
        Self { agent, base, user: String::new(), authorization: None, flags, way }
    }

    /// The broker that runs on this data folder, as its owner.
    pub(crate) fn in_folder(folder: &Path) -> Self {
        let base = format!("unix:{}", folder.display());
        Self::new(Way::Socket, socket::agent(folder), base.clone(), format!(" --url {}", shell_quote(&base)))
    }

    pub(crate) fn logged_in(self, user: String, password: &str) -> Self {
        Self { authorization: Some(format!("Basic {}", BASE64.encode(format!("{user}:{password}")))), user, ..self }
    }

    /// Empty for the owner of the control socket.
    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn post_bytes(&self, route: &str, body: &[u8]) -> Result<Json> {
        self.call(Method::POST, route, body)
    }

    /// The flags that a suggested command needs in order to reach this broker and `vhost`.
    pub(crate) fn flags(&self, vhost: &str) -> String {
        let usual = std::env::var("CROSSDOCK_VHOST").unwrap_or("/".into());
        if vhost == usual { self.flags.clone() } else { format!(" --vhost {}{}", shell_quote(vhost), self.flags) }
    }

    /// Streams the body of a GET.
    pub fn download(&self, route: &str) -> Result<impl Read + use<>> {
        Ok(self.check(self.send(Method::GET, route, &[], &[], GET_TIMEOUT)?)?.into_body().into_reader())
    }

    pub fn url(&self) -> &str {
        &self.base
    }

    pub(crate) fn get_within(&self, route: &str, timeout: Duration) -> Result<Json> {
        self.read(self.check(self.send(Method::GET, route, &[], &[], timeout)?)?)
    }

    /// A definition, and the condition under which a change finds it as it is now.
    pub(crate) fn get_to_change(&self, route: &str) -> Result<(Json, Condition)> {
        let response = self.check(self.send(Method::GET, route, &[], &[], GET_TIMEOUT)?)?;
        let version = response.headers().get("etag").and_then(|tag| tag.to_str().ok()).map(str::to_owned);
        Ok((self.read(response)?, version.map_or(Condition::Exists, Condition::Version)))
    }

    pub fn get(&self, route: &str) -> Result<Json> {
        self.call(Method::GET, route, &[])
    }

    pub fn put(&self, route: &str, body: &Json) -> Result<()> {
        self.call(Method::PUT, route, body.to_string().as_bytes()).map(drop)
    }

    pub fn post(&self, route: &str, body: &Json) -> Result<Json> {
        self.call(Method::POST, route, body.to_string().as_bytes())
    }

    pub fn delete(&self, route: &str) -> Result<()> {
        self.call(Method::DELETE, route, &[]).map(drop)
    }

    pub(crate) fn call(&self, method: Method, route: &str, body: &[u8]) -> Result<Json> {
        self.call_with(method, route, body, &[])
    }

    pub(crate) fn call_with(&self, method: Method, route: &str, body: &[u8], headers: &[(&str, &str)]) -> Result<Json> {
        self.read(self.check(self.send(method, route, body, headers, GET_TIMEOUT)?)?)
    }

    fn read(&self, response: Response<Body>) -> Result<Json> {
        let answer = BufReader::new(response.into_body().into_reader());
        let first = serde_json::Deserializer::from_reader(answer).into_iter().last();
        first.unwrap_or(Ok(Json::Null)).with_context(|| format!("cannot read the answer of {}", self.base))
    }

    /// `timeout` is for a GET alone.
    fn send(
        &self,
        method: Method,
        route: &str,
        body: &[u8],
        headers: &[(&str, &str)],
        timeout: Duration,
    ) -> Result<Response<Body>> {
        let timeout = (method == Method::GET).then_some(timeout);
        let base = if self.way == Way::Socket { "http://localhost" } else { &self.base };
        let request = Request::builder().method(method).uri(format!("{base}/api/{route}"));
        let request = self.authorization.iter().fold(request, |request, login| request.header("authorization", login));
        let request = request.header("content-type", "application/json");
        let request = request.header("prefer", "return=representation");
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value.as_bytes()));
        let request = self.agent.configure_request(request.body(body)?).timeout_recv_response(timeout).build();
        self.agent
            .run(request)
            .map_err(|error| anyhow!("cannot talk to {}: {error}\n{}", self.base, advice_for(self.way, &error)))
    }

    fn check(&self, response: Response<Body>) -> Result<Response<Body>> {
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let answer: Json = serde_json::from_reader(BufReader::new(body.into_reader())).unwrap_or_default();
        let Some(reason) = answer["reason"].as_str() else {
            let advice = match self.way {
                Way::Source if head.status == StatusCode::UNAUTHORIZED => SOURCE_LOGIN,
                Way::Source => "Is that the port of RabbitMQ's management plugin?",
                _ => "Is that a broker's HTTP port? Name it with --url or CROSSDOCK_URL.",
            };
            return Err(anyhow!("{} answered {}\n{advice}", self.base, head.status));
        };
        let text = match head.status {
            StatusCode::UNAUTHORIZED if self.way == Way::Source => {
                format!("{} refuses {}: {reason}\n{SOURCE_LOGIN}", self.base, shell_quote(&self.user))
            }
            StatusCode::UNAUTHORIZED if self.way == Way::Socket => reason.to_owned(),
            StatusCode::UNAUTHORIZED => self.explain_denial(reason),
            StatusCode::NOT_FOUND if reason == "there is no such path" => {
                format!("the broker at {} was built without this feature", self.base)
            }
            _ if let Some((summary, _)) = reason.split_once(": ").filter(|_| answer["problems"].is_array()) => {
                answer["problems"].rows().iter().fold(format!("{summary}:"), |text, it| text + "\n  " + &plain(it))
            }
            _ => reason.to_owned(),
        };
        let problems = answer["problems"].rows().iter().map(plain).collect();
        Err(ApiError { status: head.status, text, reason: reason.to_owned(), problems }.into())
    }

    /// Explains a 401, which the API gives both for a wrong password and for a missing permission.
    fn explain_denial(&self, reason: &str) -> String {
        let user = shell_quote(&self.user);
        let tag = match reason {
            "Not administrator user" => "administrator",
            "Not monitor user" => "monitoring",
            "Not policymaker user" => "policymaker",
            "Not management user" => "management",
            _ if self
                .send(Method::GET, "whoami", &[], &[], GET_TIMEOUT)
                .is_ok_and(|answer| answer.status().is_success()) =>
            {
                return format!("{reason}\nAn administrator can allow it: see `crossdock users grant --help`.");
            }
            _ => return format!("cannot log in as {user}: {reason}\nCheck --user and CROSSDOCK_PASSWORD."),
        };
        format!("{user} lacks the tag {tag}\nAn administrator can give it: see `crossdock users change --help`.")
    }

    /// If `error` is a 404 for `name`, adds a suggestion from `list`: a similar name, or another vhost.
    pub(crate) fn suggest(&self, error: anyhow::Error, list: &str, vhost: &str, name: &str) -> anyhow::Error {
        let Some(all) = is_not_found(&error).then(|| self.get(&format!("{list}?columns=name,vhost")).ok()).flatten()
        else {
            return error;
        };
        let (here, elsewhere): (Vec<_>, Vec<_>) = all.rows().iter().partition(|row| row.text("vhost") == vhost);
        let similarity = |row: &Json| strsim::jaro(&row.text("name").to_lowercase(), &name.to_lowercase());
        let nearest = here.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
        let mut namesakes = elsewhere.iter().filter(|row| row.text("name") == name);
        let advice = match (namesakes.next(), nearest) {
            _ if here.iter().any(|row| row.text("name") == name) => return error,
            (Some(_), _) if namesakes.next().is_some() => "Several other vhosts have one: name it with --vhost.".into(),
            (Some(row), _) => format!("Another vhost has one: add --vhost {}", shell_quote(row.text("vhost"))),
            (None, Some(row)) if similarity(row) > MIN_SIMILARITY => {
                format!("Did you mean {}?", shell_quote(row.text("name")))
            }
            _ if list == "queues" && error.to_string().starts_with("no queue") => {
                "`crossdock queues` lists them.".into()
            }
            _ => return error,
        };
        anyhow!("{error}\n{advice}")
    }
}

fn advice_for(way: Way, error: &ureq::Error) -> &'static str {
    let is_tls = |error: &io::Error| error.get_ref().is_some_and(|inner| inner.is::<tokio_rustls::rustls::Error>());
    const TLS: &str = "If its certificate comes from a private authority, pass --ca. If it wants one of yours, pass \
                       --identity. If the port has no TLS, use http://.";
    match error {
        ureq::Error::Io(error) if way == Way::Socket && error.kind() == ErrorKind::PermissionDenied => {
            "Only root and the broker's own user may use its control socket."
        }
        _ if way == Way::Socket => "Check that a broker runs on this data folder, as this user unless you are root.",
        _ if way == Way::Source => {
            "Check that --from names the management plugin's port. For a private certificate authority, pass --from-ca."
        }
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
