//! MQTT 5 at QoS 1, through rumqttc. The inbox is a stored session.

use std::collections::VecDeque;

use crossdock_tests::Broker;
use rumqttc::v5::mqttbytes::QoS::AtLeastOnce;
use rumqttc::v5::mqttbytes::v5::{Packet, PubAckReason, Publish, PublishProperties, SubscribeReasonCode};
use rumqttc::v5::{AsyncClient, Event, EventLoop, MqttOptions};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::{Consumer, Delivery, Login, Outcome, Protocol, Publisher, ROUTING_KEY, RefusalCodes, describe};
use crate::support::wait;

pub(crate) struct Mqtt;

struct MqttClient {
    client: AsyncClient,
    event_loop: JoinHandle<()>,
    incoming: UnboundedReceiver<Outcome<Packet>>,
    /// Messages that came while an acknowledgement was awaited.
    early: VecDeque<Publish>,
    last: Option<Publish>,
}

impl MqttClient {
    /// With a client id, the session is stored.
    fn connect(login: Login, client_id: &str) -> Outcome<Self> {
        let mut options = MqttOptions::new(client_id, login.address.ip().to_string(), login.address.port());
        options.set_credentials(login.user, login.password).set_manual_acks(true).set_max_packet_size(Some(1 << 20));
        if !client_id.is_empty() {
            options.set_clean_start(false).set_session_expiry_interval(Some(3600));
        }
        let (client, event_loop) = AsyncClient::new(options, 16);
        let (sender, incoming) = unbounded_channel();
        let event_loop = wait(async { Handle::current() }).spawn(run(event_loop, sender));
        let mut this = Self { client, event_loop, incoming, early: VecDeque::new(), last: None };
        assert!(matches!(this.answer()?, Packet::ConnAck(_)));
        Ok(this)
    }

    /// The next packet that is not a message.
    fn answer(&mut self) -> Outcome<Packet> {
        loop {
            match wait(self.incoming.recv()).expect("an open connection")? {
                Packet::Publish(message) => self.early.push_back(message),
                answer => return Ok(answer),
            }
        }
    }
}

/// Stops at the first error, since rumqttc would reconnect if it were polled again.
async fn run(mut event_loop: EventLoop, incoming: UnboundedSender<Outcome<Packet>>) {
    loop {
        match event_loop.poll().await {
            Ok(Event::Outgoing(_) | Event::Incoming(Packet::PingResp(_))) => {}
            Ok(Event::Incoming(packet)) => drop(incoming.send(Ok(packet))),
            Err(error) => return drop(incoming.send(Err(describe(error)))),
        }
    }
}

impl Drop for MqttClient {
    fn drop(&mut self) {
        self.event_loop.abort();
    }
}

impl Protocol for Mqtt {
    fn name(&self) -> &'static str {
        "mqtt"
    }

    fn codes(&self) -> RefusalCodes {
        RefusalCodes { wrong_password: "BadUserNamePassword", forbidden: "NotAuthorized", too_large: "PacketTooLarge" }
    }

    fn publisher(&self, login: Login) -> Outcome<Box<dyn Publisher>> {
        Ok(Box::new(MqttClient::connect(login, "")?))
    }

    fn consumer(&self, login: Login) -> Outcome<Box<dyn Consumer>> {
        // A session belongs to the user who has made it.
        let mut this = MqttClient::connect(login, &format!("inbox-{}", login.user))?;
        wait(this.client.subscribe(ROUTING_KEY, AtLeastOnce)).unwrap();
        match this.answer()? {
            Packet::SubAck(ack) if ack.return_codes == [SubscribeReasonCode::Success(AtLeastOnce)] => {
                Ok(Box::new(this))
            }
            refusal => Err(describe(refusal)),
        }
    }

    fn create_inbox(&self, broker: &Broker) {
        self.consumer(Login::guest(self, broker)).unwrap().close();
    }
}

impl Publisher for MqttClient {
    fn publish(&mut self, body: &[u8], headers: &[(&str, &str)]) -> Outcome<()> {
        let user_properties = headers.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let properties = PublishProperties { user_properties, ..PublishProperties::default() };
        wait(self.client.publish_with_properties(ROUTING_KEY, AtLeastOnce, false, body.to_vec(), properties)).unwrap();
        match self.answer()? {
            Packet::PubAck(ack)
                if matches!(ack.reason, PubAckReason::Success | PubAckReason::NoMatchingSubscribers) =>
            {
                Ok(())
            }
            refusal => Err(describe(refusal)),
        }
    }
}

impl Consumer for MqttClient {
    fn receive(&mut self) -> Delivery {
        let message = self.early.pop_front().unwrap_or_else(|| match wait(self.incoming.recv()) {
            Some(Ok(Packet::Publish(message))) => message,
            other => panic!("expected PUBLISH, got {other:?}"),
        });
        let message = self.last.insert(message);
        let headers = message.properties.clone().unwrap_or_default().user_properties.into_iter().collect();
        Delivery { body: message.payload.to_vec(), headers, redelivered: message.dup }
    }

    fn ack(&mut self) {
        wait(self.client.ack(self.last.as_ref().expect("a received message"))).unwrap();
    }

    fn close(mut self: Box<Self>) {
        wait(self.client.disconnect()).unwrap();
        // The broker hangs up once it has stored the session.
        while self.answer().is_ok() {}
    }
}
