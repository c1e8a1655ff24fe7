//! AMQP 0-9-1, through lapin.

use futures_lite::StreamExt;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};

use super::{Consumer, Delivery, EXCHANGE, Login, Outcome, Protocol, Publisher, ROUTING_KEY, RefusalCodes, describe};
use crate::support::wait;

pub(crate) struct Amqp;

struct AmqpClient {
    connection: Connection,
    channel: Channel,
}

struct AmqpConsumer {
    client: AmqpClient,
    deliveries: lapin::Consumer,
    last_tag: u64,
}

fn connect(Login { address, user, password, heartbeat_secs }: Login) -> Outcome<AmqpClient> {
    let url = format!("amqp://{user}:{password}@{address}/%2F?heartbeat={heartbeat_secs}");
    let connection = wait(Connection::connect(&url, ConnectionProperties::default())).map_err(describe)?;
    let channel = wait(connection.create_channel()).unwrap();
    Ok(AmqpClient { connection, channel })
}

impl Protocol for Amqp {
    fn name(&self) -> &'static str {
        "amqp"
    }

    fn codes(&self) -> RefusalCodes {
        RefusalCodes { wrong_password: "ACCESS_REFUSED", forbidden: "ACCESS_REFUSED", too_large: "PRECONDITION_FAILED" }
    }

    fn publisher(&self, login: Login) -> Outcome<Box<dyn Publisher>> {
        let client = connect(login)?;
        wait(client.channel.confirm_select(Default::default())).unwrap();
        Ok(Box::new(client))
    }

    fn consumer(&self, login: Login) -> Outcome<Box<dyn Consumer>> {
        let client = connect(login)?;
        let consuming =
            client.channel.basic_consume(self.name().into(), "".into(), Default::default(), Default::default());
        let deliveries = wait(consuming).map_err(describe)?;
        Ok(Box::new(AmqpConsumer { client, deliveries, last_tag: 0 }))
    }
}

impl Publisher for AmqpClient {
    fn publish(&mut self, body: &[u8], headers: &[(&str, &str)]) -> Outcome<()> {
        let mut table = FieldTable::default();
        for &(name, value) in headers {
            table.insert(name.into(), AMQPValue::LongString(value.into()));
        }
        let properties = BasicProperties::default().with_delivery_mode(2).with_headers(table);
        let publishing =
            self.channel.basic_publish(EXCHANGE.into(), ROUTING_KEY.into(), Default::default(), body, properties);
        let confirm = wait(wait(publishing).map_err(describe)?).map_err(describe)?;
        if confirm.is_ack() { Ok(()) } else { Err(describe(confirm)) }
    }
}

impl Consumer for AmqpConsumer {
    fn receive(&mut self) -> Delivery {
        let delivery = wait(self.deliveries.next()).expect("a running consumer").unwrap();
        self.last_tag = delivery.delivery_tag;
        let table = delivery.properties.headers().clone().unwrap_or_default();
        let texts = table
            .inner()
            .iter()
            .filter_map(|(name, value)| Some((name.to_string(), value.as_long_string()?.to_string())));
        Delivery { body: delivery.data, headers: texts.collect(), redelivered: delivery.redelivered }
    }

    fn ack(&mut self) {
        wait(self.client.channel.basic_ack(self.last_tag, Default::default())).unwrap();
    }

    fn close(self: Box<Self>) {
        wait(self.client.channel.close(200, "done".into())).unwrap();
        wait(self.client.connection.close(200, "done".into())).unwrap();
    }
}
