//! Sending the figures to a client that has subscribed under `$SYS`.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::watch::Receiver;

use super::{Figure, Figures, Statistics};
use crate::codec::Qos;
use crate::codec::publish::OutgoingPublish;
use crate::connection::Connection;
use crate::session::Grant;
use crate::topic::Filter;

type Latest = Receiver<Arc<Figures>>;

pub(crate) struct Feed {
    /// The figures that the client has, as far as its subscriptions match them.
    sent: Arc<Figures>,
    next_change: Pin<Box<dyn Future<Output = Latest> + Send + Sync>>,
    /// New subscriptions, which are owed all figures as retained messages.
    pub owed: VecDeque<Filter>,
}

impl Feed {
    pub(crate) fn new(statistics: &Statistics) -> Box<Self> {
        Box::new(Self::from(statistics.watch()))
    }
}

impl From<Latest> for Feed {
    fn from(mut latest: Latest) -> Self {
        let sent = latest.borrow_and_update().clone();
        let next_change = Box::pin(async move {
            // The sender lives as long as any connection.
            let _ = latest.changed().await;
            latest
        });
        Self { sent, next_change, owed: VecDeque::new() }
    }
}

impl Connection {
    /// A client that falls behind skips figures, so nothing piles up for it.
    pub(crate) fn send_statistics(&mut self, cx: &mut Context<'_>) {
        let Some(mut feed) = self.session.feed.take() else { return };
        while self.can_send() && self.unsynced.is_empty() {
            if let Some(filter) = feed.owed.pop_front() {
                let Some(options) = self.session.subscriptions.get(&filter) else { continue };
                let grant = Grant::of(options);
                for figure in feed.sent.changed_since(&Figures::default()) {
                    if filter.matches(figure.key.as_bytes()) {
                        self.send_figure(figure, &grant, true);
                    }
                }
            } else if let Poll::Ready(latest) = feed.next_change.as_mut().poll(cx) {
                let earlier = std::mem::replace(&mut *feed, latest.into()).sent;
                for figure in feed.sent.changed_since(&earlier) {
                    let mut grant = Grant::new(Qos::Zero);
                    if self.session.subscriptions.grant(figure.key.as_bytes(), false, &mut grant) {
                        self.send_figure(figure, &grant, grant.retain_as_published);
                    }
                }
            } else {
                break;
            }
        }
        self.session.feed = Some(feed);
    }

    /// At QoS 0, since anything higher would be written to a stored session.
    fn send_figure(&mut self, figure: &Figure, grant: &Grant, retain: bool) {
        let packet = OutgoingPublish {
            key: figure.key.as_bytes(),
            qos: Qos::Zero,
            retain,
            duplicate: false,
            id: 0,
            alias: None,
            expiry: None,
            subscription_ids: &grant.ids,
            properties: &[],
            payload: figure.text.as_bytes(),
        };
        let size = packet.size(self.version);
        if size <= self.max_outgoing && !self.session.hides(packet.key) {
            self.write(packet, size, false, None);
        }
    }
}
