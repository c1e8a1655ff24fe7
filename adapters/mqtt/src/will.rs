//! A client's last will, from its CONNECT to the end of its connection.

use std::time::Duration;

use crossdock_core::{Charge, Client, ErrorKind};

use crate::codec::Version;
use crate::codec::connect::Will;
use crate::dialect::{self, Origin};
use crate::fault::{Fault, Reason, Result};
use crate::session::Session;
use crate::topic;

pub(crate) struct StoredWill {
    stored: crossdock_core::Will,
    topic: Box<[u8]>,
    /// The Will Delay Interval, in seconds.
    delay: u32,
}

impl StoredWill {
    /// A client whose will does not fit is refused, since it may fit later.
    pub(crate) fn reserve(client: &mut Client, will: Option<&Will>, version: Version) -> Result<Option<Charge>> {
        let bytes = will.map_or(0, |will| 2 * will.topic.len() + will.properties.len() + will.payload.len());
        // Older versions would show an exceeded quota as "not authorized", after which clients give up.
        let reason = if version == Version::V5 { Reason::QuotaExceeded } else { Reason::Unspecified };
        client.wills().reserve(bytes).map_err(|error| Fault::new(reason, error.to_string()))
    }

    /// Asks the user's back end now, since a will cannot wait for that. Without an answer, the client must try again.
    pub(crate) async fn ask_for(client: &mut Client, will: Option<&Will>) -> Result<()> {
        let Some(will) = will else { return Ok(()) };
        let mut key = Vec::new();
        let draft = topic::draft(&will.topic, b"", &mut key);
        if !client.must_ask(&draft) {
            return Ok(());
        }
        client.ask_to_publish(&draft).await;
        match client.check_publish(&draft) {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// As in RabbitMQ, a client whose will would be refused may still connect.
    pub(crate) fn store(session: &mut Session, will: Will, room: Option<Charge>) -> Option<Self> {
        match store(session, &will) {
            Ok(mut stored) => {
                if let Some(room) = room {
                    stored.keep(room);
                }
                Some(Self { stored, topic: will.topic.into(), delay: will.delay })
            }
            Err(fault) => {
                session.log_error("an MQTT will is ignored", &fault);
                None
            }
        }
    }

    pub(crate) fn cancel(self, session: &mut Session) {
        session.client.wills().cancel(self.stored);
    }

    /// The user's permissions may have changed since the will was stored.
    pub(crate) fn publish(self, session: &mut Session) {
        let delay = Duration::from_secs(self.delay.min(session.expiry).into());
        let outcome = match session.check_reserved_topic(&self.topic) {
            Ok(()) => session.client.wills().publish(self.stored, delay).map_err(Into::into),
            Err(fault) => {
                self.cancel(session);
                Err(fault)
            }
        };
        if let Err(fault) = outcome {
            session.log_error("an MQTT will is not published", &fault);
        }
    }
}

fn store(session: &mut Session, will: &Will) -> Result<crossdock_core::Will> {
    session.check_reserved_topic(&will.topic)?;
    let mut key = Vec::new();
    let mut raw = Vec::new();
    dialect::begin(&mut raw, Some(Origin::of(&session.client_id)));
    raw.extend_from_slice(&will.properties);
    let mut draft = topic::draft(&will.topic, &will.payload, &mut key);
    dialect::finish(&mut draft, &mut raw, will.qos, will.retain, will.expiry);
    let retain = will.retain && !draft.exchange.is_empty();
    let delay = will.delay.min(session.expiry);
    Ok(session.client.wills().set(&session.client_id, &draft, retain, Duration::from_secs(delay.into()))?)
}
