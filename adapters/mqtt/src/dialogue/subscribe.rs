//! SUBSCRIBE and UNSUBSCRIBE.

use super::Dialogue;
use crate::codec::Version;
use crate::codec::subscribe::{Wish, suback, unsuback};
use crate::fault::{Fault, Reason, Result};
use crate::topic::Filter;

impl Dialogue {
    pub(super) async fn subscribe(&mut self, id: u16, mut wishes: Vec<Wish>) -> Result<()> {
        for wish in &mut wishes {
            let (_, is_shared) = Filter::parse(&wish.filter)?;
            if is_shared && wish.options.no_local {
                return Err(Fault::protocol("a shared subscription cannot have No Local"));
            }
            if self.is_bridge {
                wish.options.no_local = !is_shared;
                wish.options.retain_as_published = true;
            }
        }
        let (mut outcomes, mut is_logged) = (Vec::with_capacity(wishes.len()), false);
        for wish in &wishes {
            outcomes.push(match self.session.subscribe(wish).await {
                Ok(()) => Ok(wish.options.qos),
                // MQTT 3.1 has no way to refuse a subscription.
                Err(fault) if self.version == Version::V31 => return Err(fault),
                Err(fault) => Err(self.report(fault, &mut is_logged)?),
            });
            tokio::task::coop::consume_budget().await;
        }
        self.answer(&suback(id, &outcomes, self.version)).await
    }

    pub(super) async fn unsubscribe(&mut self, id: u16, filters: &[String]) -> Result<()> {
        let (mut outcomes, mut is_logged) = (Vec::with_capacity(filters.len()), false);
        for filter in filters {
            outcomes.push(match self.session.unsubscribe(filter).await {
                Ok(existed) => Ok(existed),
                Err(fault) if self.version != Version::V5 => return Err(fault),
                Err(fault) => Err(self.report(fault, &mut is_logged)?),
            });
            tokio::task::coop::consume_budget().await;
        }
        self.answer(&unsuback(id, &outcomes, self.version)).await
    }

    /// Logs the first refusal in a packet. A failure of the broker's own ends the connection.
    fn report(&self, fault: Fault, is_logged: &mut bool) -> Result<Reason> {
        if fault.reason() == Reason::Unspecified {
            return Err(fault);
        }
        if !std::mem::replace(is_logged, true) {
            self.session.log_error("refusing an MQTT subscription", &fault);
        }
        Ok(fault.reason())
    }

    async fn answer(&mut self, packet: &[u8]) -> Result<()> {
        self.session.commit().await?;
        if packet.len() > self.max_outgoing {
            return Err(Fault::new(Reason::PacketTooLarge, "the answer would exceed the client's maximum packet size"));
        }
        self.output.buffer().extend_from_slice(packet);
        Ok(())
    }
}
