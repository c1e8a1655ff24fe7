//! A client whose login comes from a back end: waiting for that back end's answers, expiry, and logging in again.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::SystemTime;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Client;
use super::publish::readdress;
use crate::broker::auth::outside::YES_LASTS;
use crate::broker::auth::{Credentials, Identity, Right};
use crate::broker::sessions::ClientSession;
use crate::types::error::{Error, Result};
use crate::types::login::LoginContext;
use crate::types::message::Draft;

/// What a client needs if its login expires, or its authority answers from afar.
pub(super) struct OutsideTasks {
    asks: bool,
    asking: Option<AbortOnDropHandle<()>>,
    _timers: [Option<AbortOnDropHandle<()>>; 2],
}

impl OutsideTasks {
    pub(super) fn start(session: &Arc<ClientSession>) -> Option<Box<Self>> {
        let outside = session.identity.outside.as_ref()?;
        let asks = outside.is(|it| it.asks());
        let expiry = outside.expires_at.as_ref().map(watch::Sender::subscribe);
        (asks || expiry.is_some()).then(|| {
            let expiring = expiry.map(|expiry| tokio::spawn(evict_at_expiry(session.clone(), expiry)));
            let ageing = asks.then(|| tokio::spawn(age_permissions(session.clone())));
            Box::new(Self { asks, asking: None, _timers: [expiring, ageing].map(|it| it.map(AbortOnDropHandle::new)) })
        })
    }

    #[inline]
    pub(super) fn is_asking(&self) -> bool {
        self.asking.is_some()
    }

    pub(super) fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.asking.take_if(|asking| Pin::new(asking).poll(cx).is_ready());
        if self.asking.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

async fn evict_at_expiry(session: Arc<ClientSession>, mut expiry: watch::Receiver<Option<SystemTime>>) {
    loop {
        let left = expiry.borrow_and_update().map(|at| at.duration_since(SystemTime::now()));
        let wait = match left {
            Some(Err(_)) => return session.evict("its credentials have expired"),
            // The timer does not follow a change of the date.
            Some(Ok(left)) => left.min(YES_LASTS),
            None => YES_LASTS,
        };
        let _ = tokio::time::timeout(wait, expiry.changed()).await;
    }
}

/// Makes a publisher look at the answers again, which renews those that it still uses.
async fn age_permissions(session: Arc<ClientSession>) {
    loop {
        tokio::time::sleep(YES_LASTS).await;
        session.grant_version.fetch_add(1, Ordering::Release);
    }
}

impl Client {
    /// Whether the user's back end has to be asked before this message can be published. If so, the question is on its
    /// way, and the client [is throttled](Self::is_throttled) until the answer is there. Then ask again.
    #[inline]
    pub fn must_ask(&mut self, draft: &Draft<'_>) -> bool {
        self.outside.as_ref().is_some_and(|tasks| tasks.asks) && self.start_asking(draft)
    }

    #[inline(never)]
    fn start_asking(&mut self, draft: &Draft<'_>) -> bool {
        let Err(Error::Undecided(question)) = self.require_publish(&readdress(draft).unwrap_or(*draft)) else {
            return false;
        };
        let Some((tasks, outside)) = self.outside.as_mut().zip(self.session.identity.authority()) else { return false };
        tasks.asking.get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(outside.clone().ask(*question))));
        true
    }

    /// Whether a question that [`Self::must_ask`] has sent is still open.
    #[inline]
    pub fn is_asking(&self) -> bool {
        self.outside.as_ref().is_some_and(|tasks| tasks.is_asking())
    }

    /// Waits for the answer to the question that [`Self::must_ask`] has sent. Returns false if there is none.
    pub async fn await_answer(&mut self) -> bool {
        let Some(tasks) = self.outside.as_mut().filter(|tasks| tasks.is_asking()) else { return false };
        poll_fn(|cx| tasks.poll_answer(cx)).await;
        true
    }

    /// Gets every answer that publishing this message takes.
    pub async fn ask_to_publish(&mut self, draft: &Draft<'_>) {
        while self.must_ask(draft) {
            self.await_answer().await;
        }
    }

    /// Gets the answer that a call which cannot wait, such as [`Self::open_writer`], needs about a queue.
    pub async fn ask_for_queue(&self, right: Right, name: &str) {
        let grant = self.access().grant();
        let _ = self.session.identity.decide(|| self.session.may_use_queue(&grant, right, name)).await;
    }

    /// Whether the user's rules are like Mosquitto's: see [`Authority::filters_messages`](crate::login::Authority).
    pub fn filters_messages(&self) -> bool {
        self.session.filters_messages()
    }

    /// For a client that [filters messages](Self::filters_messages): whether it may be shown one with this key.
    pub fn may_receive(&self, exchange: &str, key: &[u8]) -> bool {
        self.session.authority_allows_topic(Right::Read, exchange, &String::from_utf8_lossy(key)).unwrap_or(false)
    }

    /// Checks a new password or token, and [renews](Self::renew) the login with it.
    pub async fn update_secret(&mut self, secret: &[u8]) -> Result<()> {
        // An account's login does not expire and outlasts a change of password, so there is nothing to renew.
        if self.session.identity.outside.is_none() {
            return Ok(());
        }
        let info = &self.session.info;
        let context = LoginContext { client_id: info.client_id.as_deref(), vhost: Some(self.vhost()) };
        let credentials = Credentials::Password { user: self.user(), password: secret };
        let newer = self.broker.authenticate_in(context, credentials, &info.peer).await?;
        self.renew(&newer)
    }

    /// Puts the connection's expiry off to that of a newer login, if that is later.
    pub fn extend_login(&self, newer: &Identity) {
        let own = self.session.identity.outside.as_ref().and_then(|outside| outside.expires_at.as_ref());
        if let Some((own, at)) = own.zip(newer.outside.as_ref().and_then(|outside| outside.expiry())) {
            own.send_if_modified(|own| own.as_mut().filter(|own| **own < at).map(|own| *own = at).is_some());
        }
    }

    /// Gives the connection the permissions and the expiry of a newer login of the same user.
    pub fn renew(&self, newer: &Identity) -> Result<()> {
        let refusal = |problem| Error::LoginRefused { user: newer.user().to_owned(), problem };
        if newer.user() != self.user() {
            return Err(refusal("a connection cannot change its user"));
        }
        match (&self.session.identity.outside, &newer.outside) {
            (None, None) => return Ok(()),
            (Some(own), Some(newer)) if own.renew(newer) => self.broker.0.enforce_authority(&self.session),
            _ => return Err(refusal("a connection cannot change its kind of login")),
        }
        Ok(())
    }
}
