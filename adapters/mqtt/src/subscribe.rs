//! SUBSCRIBE and UNSUBSCRIBE.

use crate::codec::Version;
use crate::codec::subscribe::{SubscribeFilter, suback, unsuback};
use crate::connection::Connection;
use crate::fault::{Fault, Reason, Result};
use crate::statistics::Tally;
use crate::topic::Filter;

impl Connection {
    pub(crate) async fn subscribe(&mut self, id: u16, mut filters: Vec<SubscribeFilter>) -> Result<()> {
        for wanted in &mut filters {
            let (_, is_shared) = Filter::parse(&wanted.filter)?;
            if is_shared && wanted.options.no_local {
                return Err(Fault::protocol("a shared subscription cannot have No Local"));
            }
            if self.is_bridge {
                wanted.options.no_local = !is_shared;
                wanted.options.retain_as_published = true;
            }
        }
        let mut outcomes = Vec::with_capacity(filters.len());
        let mut is_logged = false;
        for wanted in &filters {
            outcomes.push(match self.session.subscribe(wanted).await {
                Ok(()) => Ok(wanted.options.qos),
                // MQTT 3.1 has no way to refuse a subscription.
                Err(fault) if self.version == Version::V31 => return Err(fault),
                Err(fault) => Err(self.refusal_code(fault, &mut is_logged)?),
            });
            tokio::task::coop::consume_budget().await;
        }
        self.commit_and_answer(&suback(id, &outcomes, self.version)).await
    }

    pub(crate) async fn unsubscribe(&mut self, id: u16, filters: &[String]) -> Result<()> {
        let mut outcomes = Vec::with_capacity(filters.len());
        let mut is_logged = false;
        for filter in filters {
            outcomes.push(match self.session.unsubscribe(filter).await {
                Ok(existed) => Ok(existed),
                Err(fault) if self.version != Version::V5 => return Err(fault),
                Err(fault) => Err(self.refusal_code(fault, &mut is_logged)?),
            });
            tokio::task::coop::consume_budget().await;
        }
        self.commit_and_answer(&unsuback(id, &outcomes, self.version)).await
    }

    /// The reason code for a refused filter. Only a packet's first refusal is logged, and a failure of the broker's
    /// own ends the connection.
    fn refusal_code(&self, fault: Fault, is_logged: &mut bool) -> Result<Reason> {
        if fault.reason() == Reason::Unspecified {
            return Err(fault);
        }
        if !std::mem::replace(is_logged, true) {
            self.session.log_error("refusing an MQTT subscription", &fault);
        }
        Ok(fault.reason())
    }

    async fn commit_and_answer(&mut self, packet: &[u8]) -> Result<()> {
        self.session.commit().await?;
        if packet.len() > self.max_outgoing {
            return Err(Fault::new(Reason::PacketTooLarge, "the answer would exceed the client's maximum packet size"));
        }
        self.output.buffer().extend_from_slice(packet);
        self.count(Tally::packet_sent);
        Ok(())
    }
}
