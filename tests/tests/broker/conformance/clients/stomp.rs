//! STOMP 1.2, through the tests' own client, which shares no code with the adapter.

use std::net::TcpStream;

use crossdock_tests::TEST_TIMEOUT;

use super::{Consumer, Delivery, Login, Outcome, Protocol, Publisher, ROUTING_KEY, RefusalCodes};
use crate::support::stomp::{self, frame};

pub(crate) struct Stomp;

struct StompClient {
    connection: stomp::Stomp,
    last_ack_id: String,
}

impl StompClient {
    fn connect(Login { address, user, password, heartbeat_secs }: Login) -> Outcome<Self> {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut client = Self { connection: stomp::Stomp::over(socket), last_ack_id: String::new() };
        let login = format!("login:{user}\npasscode:{password}");
        client.request(&format!("CONNECT\naccept-version:1.2\n{login}\nheart-beat:{heartbeat_secs}000,0"), b"")?;
        Ok(client)
    }

    /// Sends a frame, and waits for its answer. Messages that come meanwhile are kept for [`Consumer::receive`].
    fn request(&mut self, head: &str, body: &[u8]) -> Outcome<()> {
        self.connection.write(frame(&format!("{head}\nreceipt:1"), body));
        loop {
            let answer = self.connection.read().expect("an answer");
            match answer.command.as_str() {
                "MESSAGE" => self.connection.early.push(answer),
                "CONNECTED" | "RECEIPT" => return Ok(()),
                _ => return Err(format!("{}: {}", answer.header("message"), answer.text())),
            }
        }
    }
}

impl Protocol for Stomp {
    fn name(&self) -> &'static str {
        "stomp"
    }

    fn codes(&self) -> RefusalCodes {
        RefusalCodes { wrong_password: "Bad CONNECT", forbidden: "access_refused", too_large: "precondition_failed" }
    }

    fn publisher(&self, login: Login) -> Outcome<Box<dyn Publisher>> {
        Ok(Box::new(StompClient::connect(login)?))
    }

    fn consumer(&self, login: Login) -> Outcome<Box<dyn Consumer>> {
        let mut client = StompClient::connect(login)?;
        client
            .request(&format!("SUBSCRIBE\nid:1\nack:client-individual\ndestination:/amq/queue/{}", self.name()), b"")?;
        Ok(Box::new(client))
    }
}

impl Publisher for StompClient {
    fn publish(&mut self, body: &[u8], headers: &[(&str, &str)]) -> Outcome<()> {
        let mut head = format!("SEND\ndestination:/topic/{ROUTING_KEY}\npersistent:true");
        for (name, value) in headers {
            head += &format!("\n{name}:{value}");
        }
        self.request(&head, body)
    }
}

impl Consumer for StompClient {
    fn receive(&mut self) -> Delivery {
        let message = self.connection.expect("MESSAGE");
        self.last_ack_id = message.header("ack").to_owned();
        let redelivered = message.get("redelivered") == Some("true");
        Delivery { body: message.body, headers: message.headers.into_iter().collect(), redelivered }
    }

    fn ack(&mut self) {
        self.request(&format!("ACK\nid:{}", self.last_ack_id), b"").unwrap();
    }

    fn close(mut self: Box<Self>) {
        self.request("DISCONNECT", b"").unwrap();
    }
}
