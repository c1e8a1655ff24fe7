//! From the protocol header to `connection.open-ok`, as the client.

use amq_protocol::protocol::connection::{self, AMQPMethod as Method};
use amq_protocol::types::ShortString;
use amq_protocol::uri::{AMQPUri, AMQPUserInfo, SASLMechanism};
use crossdock_core::{Input, Output, Table, Transport, Value};

use super::{Channel, Error};
use crate::connection::{End, Link};
use crate::handshake::{FRAME_MAX, GREETING, SMALLEST_FRAME_MAX};
use crate::table;

pub(super) struct Opened {
    pub link: Link,
    pub frame_max: usize,
    pub heartbeat: u16,
    /// Those of the server.
    pub properties: Table,
}

pub(super) async fn open(transport: Box<dyn Transport>, uri: &AMQPUri, name: &str) -> Result<Opened, Error> {
    let mut link = Link { transport, input: Input::default(), output: Output::default() };
    link.output.buffer().extend(GREETING);
    let Method::Start(start) = answer(&mut link).await? else { return Err(out_of_turn()) };
    let (mechanism, login) = (uri.query.auth_mechanism.unwrap_or_default(), &uri.authority.userinfo);
    link.send(Method::StartOk(connection::StartOk {
        client_properties: table::for_method(client_properties(name)),
        mechanism: mechanism.name().into(),
        response: response(mechanism, login).into(),
        locale: "en_US".into(),
    }));
    let mut next = answer(&mut link).await?;
    if let (Method::Secure(_), SASLMechanism::RabbitCrDemo) = (&next, mechanism) {
        let response = format!("My password is {}", login.password).into();
        link.send(Method::SecureOk(connection::SecureOk { response }));
        next = answer(&mut link).await?;
    }
    let Method::Tune(offer) = next else { return Err(out_of_turn()) };

    // Zero is no limit.
    let limits = [offer.frame_max, uri.query.frame_max.unwrap_or(0)].into_iter().filter(|&limit| limit > 0);
    let frame_max = limits.min().unwrap_or(FRAME_MAX).max(SMALLEST_FRAME_MAX);
    let heartbeat = uri.query.heartbeat.unwrap_or(offer.heartbeat);
    link.send(Method::TuneOk(connection::TuneOk { channel_max: Channel::Declarations as u16, frame_max, heartbeat }));
    link.send(Method::Open(connection::Open { virtual_host: ShortString::truncated(uri.vhost.clone()) }));
    let Method::OpenOk(_) = answer(&mut link).await? else { return Err(out_of_turn()) };
    Ok(Opened {
        link,
        frame_max: frame_max as usize,
        heartbeat,
        properties: table::from_method(&start.server_properties),
    })
}

async fn answer(link: &mut Link) -> Result<Method, Error> {
    match link.read_method().await {
        Ok(Method::Close(close)) => {
            link.send(Method::CloseOk(connection::CloseOk {}));
            let _ = link.output.flush(&mut *link.transport).await;
            Err(Error::Refused { code: close.reply_code, text: close.reply_text.into() })
        }
        Ok(method) => Ok(method),
        Err(End::Lost(error)) => Err(Error::Lost(error.to_string())),
        Err(_) => Err(out_of_turn()),
    }
}

fn out_of_turn() -> Error {
    Error::Lost("it does not speak AMQP 0-9-1".into())
}

fn client_properties(name: &str) -> Table {
    let capabilities = [
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "publisher_confirms",
    ];
    let properties = [
        ("capabilities", Value::Table(capabilities.map(|name| (name.to_owned(), true.into())).into())),
        ("connection_name", name.into()),
        ("product", "crossdock".into()),
        ("version", env!("CARGO_PKG_VERSION").into()),
    ];
    properties.map(|(name, value)| (name.to_owned(), value)).into()
}

fn response(mechanism: SASLMechanism, AMQPUserInfo { username, password }: &AMQPUserInfo) -> Vec<u8> {
    match mechanism {
        SASLMechanism::Plain => format!("\0{username}\0{password}").into(),
        SASLMechanism::AMQPlain => {
            let login = Table::from([
                ("LOGIN".into(), username.as_str().into()),
                ("PASSWORD".into(), password.as_str().into()),
            ]);
            let mut encoded = Vec::new();
            table::encode(&login, &mut encoded);
            encoded
        }
        SASLMechanism::RabbitCrDemo => username.as_str().into(),
        SASLMechanism::Anonymous | SASLMechanism::External => Vec::new(),
    }
}
