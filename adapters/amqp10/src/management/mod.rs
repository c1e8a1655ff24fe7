//! RabbitMQ's management node: requests in the manner of HTTP, over a pair of links with one name.

mod bindings;
mod queues;

use crossdock_amqp10_format::{Incoming, Item, Property, address, write};
use crossdock_core::{Error, ErrorKind, ExchangeSpec, Table, Value};

use crate::codec::state::Answer;
use crate::connection::Connection;
use crate::fault::{Fault, LIMIT_EXCEEDED, PRECONDITION_FAILED};
use crate::link::{Held, Link, LinkId};
use crate::publish::Arrival;

/// How many answers may wait for a link's credit.
const MAX_WAITING: usize = 256;

struct Response {
    status: u16,
    /// An encoded value.
    body: Vec<u8>,
}

impl Response {
    fn new(status: u16, body: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut response = Self { status, body: Vec::new() };
        body(&mut response.body);
        response
    }

    fn no_content() -> Self {
        Self::new(204, write::null)
    }
}

enum Failure {
    Status(u16, String),
    /// A refused permission is no status: it ends the session, as in RabbitMQ.
    Refused(Fault),
}

type Reply = Result<Response, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            _ if matches!(error, Error::Reserved { .. }) => 403,
            ErrorKind::Forbidden | ErrorKind::Unauthenticated => return Self::Refused(error.into()),
            ErrorKind::NotFound => 404,
            ErrorKind::Invalid => 409,
            ErrorKind::Locked | ErrorKind::TooLarge | ErrorKind::Unsupported => 400,
            ErrorKind::LimitReached => 403,
            ErrorKind::Unavailable => 503,
            ErrorKind::Internal => 500,
        };
        Self::Status(status, error.to_string())
    }
}

fn bad_request(reason: impl Into<String>) -> Failure {
    Failure::Status(400, reason.into())
}

/// The body of a request.
#[derive(Clone, Copy)]
struct Body<'a>(Item<'a>);

impl<'a> Body<'a> {
    fn get<T>(&self, name: &str, kind: &str, read: impl FnOnce(Item<'a>) -> Option<T>) -> Result<Option<T>, Failure> {
        let given = self.0.get(name).and_then(Item::present);
        given.map(|item| read(item).ok_or_else(|| bad_request(format!("'{name}' must be {kind}")))).transpose()
    }

    fn flag(&self, name: &str, default: bool) -> Result<bool, Failure> {
        Ok(self.get(name, "a boolean", |item| item.as_bool())?.unwrap_or(default))
    }

    fn text(&self, name: &str) -> Result<Option<&'a str>, Failure> {
        self.get(name, "a string", |item| item.as_str())
    }

    fn arguments(&self) -> Result<Table, Failure> {
        let table = |item: Item<'_>| if let Value::Table(table) = item.to_value() { Some(table) } else { None };
        Ok(self.get("arguments", "a map", table)?.unwrap_or_default())
    }
}

impl Connection {
    pub(crate) async fn manage(&mut self, arrival: Arrival, message: &[u8]) {
        if let Err(fault) = self.try_manage(arrival, message).await {
            self.end_session(arrival.link.channel, Some(&fault));
        }
    }

    async fn try_manage(&mut self, arrival: Arrival, message: &[u8]) -> Result<(), Fault> {
        let replies = self.link_for_replies(arrival.link)?;
        let request = Incoming::of_transfer(message)?;
        let field = |name| request.sections.property(name);
        let [method, path] =
            [Property::Subject, Property::To].map(|name| field(name).and_then(|it| it.as_str()).unwrap_or_default());
        let response = match self.route_request(method, path, Body(request.value().unwrap_or(Item::NULL))).await {
            Ok(response) => response,
            Err(Failure::Status(status, reason)) => Response::new(status, |out| write::string(out, &reason)),
            Err(Failure::Refused(fault)) => return Err(fault),
        };
        self.answer(arrival, Answer::Accepted);
        let encoded = encode_response(&response, field(Property::MessageId).unwrap_or(Item::NULL));
        self.advance(replies, |_| Some(Held::Answer(encoded.into())));
        Ok(())
    }

    fn link_for_replies(&self, requests: LinkId) -> Result<LinkId, Fault> {
        let find = || {
            let links = &self.sessions.get(&requests.channel)?.links;
            let Link::Incoming(own) = links.get(&requests.handle)? else { return None };
            let mut outgoing = links.iter().filter_map(|(&handle, link)| Some((handle, link.as_outgoing()?)));
            outgoing.find(|(_, link)| link.consumer.is_none() && link.name == own.name)
        };
        match find() {
            None => {
                Err(PRECONDITION_FAILED.because("a request needs a receiver from /management with the same link name"))
            }
            Some((_, link)) if link.held.len() >= MAX_WAITING => {
                Err(LIMIT_EXCEEDED.because(format!("{MAX_WAITING} answers are waiting for credit")))
            }
            Some((handle, _)) => Ok(LinkId { handle, ..requests }),
        }
    }

    async fn route_request(&mut self, method: &str, target: &str, body: Body<'_>) -> Reply {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let segments: Vec<_> = path.strip_prefix('/').unwrap_or(path).split('/').collect();
        let name = address::decode(segments.get(1).unwrap_or(&"")).ok_or_else(|| bad_request("a name is not UTF-8"))?;
        match (method, &segments[..]) {
            ("GET", ["queues", _]) => self.show_queue(&name).await,
            ("PUT", ["queues", _]) => self.declare_queue(&name, body).await,
            ("DELETE", ["queues", _]) => self.delete_queue(&name).await,
            ("DELETE", ["queues", _, "messages"]) => self.purge_queue(&name).await,
            ("PUT", ["exchanges", _]) => self.declare_exchange(&name, body).await,
            ("DELETE", ["exchanges", _]) => {
                self.client.delete_exchange(&self.client.exchange_name(&name), false).await?;
                Ok(Response::no_content())
            }
            ("PUT", ["auth", "tokens"]) => {
                let token = body.0.as_binary().ok_or_else(|| bad_request("the body must be the token, as binary"))?;
                self.client.update_secret(token).await?;
                Ok(Response::no_content())
            }
            ("POST", ["bindings"]) => self.bind(body).await,
            ("GET", ["bindings"]) => self.list_bindings(query),
            ("DELETE", ["bindings", location]) => self.unbind(location).await,
            _ => Err(bad_request(format!("there is no request {method} {path}"))),
        }
    }

    async fn declare_exchange(&mut self, name: &str, body: Body<'_>) -> Reply {
        let mut spec = ExchangeSpec::new(self.client.exchange_name(name), body.text("type")?.unwrap_or("direct"));
        spec.durable = body.flag("durable", true)?;
        spec.auto_delete = body.flag("auto_delete", false)?;
        spec.internal = body.flag("internal", false)?;
        spec.arguments = body.arguments()?;
        self.client.declare_exchange(spec).await?;
        Ok(Response::no_content())
    }
}

fn encode_response(response: &Response, request_id: Item<'_>) -> Vec<u8> {
    const PROPERTIES: u8 = 0x73;
    const APPLICATION_PROPERTIES: u8 = 0x74;
    const VALUE: u8 = 0x77;
    let mut out = Vec::new();
    write::descriptor(&mut out, PROPERTIES);
    write::list(&mut out, |list| {
        (0..Property::Subject as usize).for_each(|_| write::null(list.element()));
        write::string(list.element(), &response.status.to_string());
        write::null(list.element());
        list.element().extend_from_slice(request_id.encoded);
    });
    write::descriptor(&mut out, APPLICATION_PROPERTIES);
    write::map(&mut out, |map| write::string(map.string_key("http:response"), "1.1"));
    write::descriptor(&mut out, VALUE);
    out.extend_from_slice(&response.body);
    out
}
