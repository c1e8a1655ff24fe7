//! From the protocol header to `connection.open-ok`, as the client.

use amq_protocol::protocol::connection::{self, AMQPMethod as Method};
use amq_protocol::types::ShortString;
use amq_protocol::uri::{AMQPUri, AMQPUserInfo, SASLMechanism};
use crossdock_core::{End, Socket, Table, Transport, Value};

use super::{Channel, Error};
use crate::close::write_close_ok;
use crate::codec::frame::{FRAME_MAX, MIN_FRAME_MAX};
use crate::codec::socket::{PROTOCOL_HEADER, read_method, write_method};
use crate::codec::table;

pub(super) struct Opened {
    pub socket: Socket,
    pub frame_max: usize,
    pub heartbeat: u16,
    /// The server properties from `connection.start`.
    pub properties: Table,
}

pub(super) async fn open(transport: Box<dyn Transport>, uri: &AMQPUri, name: &str) -> Result<Opened, Error> {
    let mut socket = Socket::new(transport);
    socket.output.buffer().extend(PROTOCOL_HEADER);
    let Method::Start(start) = answer(&mut socket).await? else { return Err(unexpected_method()) };
    let mechanism = uri.query.auth_mechanism.unwrap_or_default();
    let login = &uri.authority.userinfo;
    write_method(
        &mut socket,
        Method::StartOk(connection::StartOk {
            client_properties: table::for_method(client_properties(name)),
            mechanism: mechanism.name().into(),
            response: response(mechanism, login).into(),
            locale: "en_US".into(),
        }),
    );
    let mut next = answer(&mut socket).await?;
    if let (Method::Secure(_), SASLMechanism::RabbitCrDemo) = (&next, mechanism) {
        let response = format!("My password is {}", login.password).into();
        write_method(&mut socket, Method::SecureOk(connection::SecureOk { response }));
        next = answer(&mut socket).await?;
    }
    let Method::Tune(offer) = next else { return Err(unexpected_method()) };

    // Zero is no limit.
    let limits = [offer.frame_max, uri.query.frame_max.unwrap_or(0)].into_iter().filter(|&limit| limit > 0);
    let frame_max = limits.min().unwrap_or(FRAME_MAX).max(MIN_FRAME_MAX);
    let heartbeat = uri.query.heartbeat.unwrap_or(offer.heartbeat);
    write_method(
        &mut socket,
        Method::TuneOk(connection::TuneOk { channel_max: Channel::Declarations as u16, frame_max, heartbeat }),
    );
    write_method(
        &mut socket,
        Method::Open(connection::Open { virtual_host: ShortString::truncated(uri.vhost.clone()) }),
    );
    let Method::OpenOk(_) = answer(&mut socket).await? else { return Err(unexpected_method()) };
    Ok(Opened {
        socket,
        frame_max: frame_max as usize,
        heartbeat,
        properties: table::from_method(&start.server_properties),
    })
}

async fn answer(socket: &mut Socket) -> Result<Method, Error> {
    match read_method(socket).await {
        Ok(Method::Close(close)) => {
            write_close_ok(socket);
            let _ = socket.flush().await;
            Err(Error::Refused { code: close.reply_code, text: close.reply_text.into() })
        }
        Ok(method) => Ok(method),
        Err(End::Lost(error)) => Err(Error::Lost(error.to_string())),
        Err(_) => Err(unexpected_method()),
    }
}

fn unexpected_method() -> Error {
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
