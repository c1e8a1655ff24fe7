//! Transactions that take an order from one shard and write it to two others. Each order is booked exactly once.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::{Client, Event, Outcome, Transaction};
use parking_lot::Mutex;

use super::client::{connect, declare, events, ids_in, keep_publishing, persistent, subscribe, until_empty};
use super::{Host, Workload};
use crate::ledger::{self, Id, Ledger};

const ORDERS: &str = "orders";
const BOOKS: [&str; 2] = ["debits", "credits"];

#[derive(Default)]
pub struct Transactions {
    orders: Ledger,
    /// A booking is one attempt at an order. It counts as confirmed if its commit has succeeded.
    bookings: Ledger,
    order_of: Mutex<BTreeMap<Id, Id>>,
}

#[async_trait]
impl Workload for Transactions {
    async fn declare(&self, client: &mut Client) {
        declare(client, &[ORDERS, BOOKS[0], BOOKS[1]]).await;
    }

    async fn run_on(self: Arc<Self>, host: Host) {
        tokio::join!(keep_publishing(&host, ORDERS, &self.orders, 100), async {
            loop {
                self.book(connect(&host.broker).await).await;
            }
        });
    }

    async fn audit(&self, client: &mut Client) {
        until_empty(client, ORDERS).await;
        let mut books = [ids_in(client, BOOKS[0]).await, ids_in(client, BOOKS[1]).await];
        for (name, book) in BOOKS.into_iter().zip(&mut books) {
            book.sort_unstable();
            self.bookings.check_exactly_once(name, book.iter().copied());
            self.orders
                .check_exactly_once(&format!("the orders in {name}"), book.iter().map(|id| self.order_of.lock()[id]));
        }
        assert!(books[0] == books[1], "a transaction has taken effect in part");
    }
}

impl Transactions {
    /// Returns when the connection has failed.
    async fn book(&self, mut client: Client) -> Option<()> {
        subscribe(&mut client, ORDERS, 10).await?;
        loop {
            let mut transaction = Transaction::default();
            let mut bookings = Vec::new();
            for event in events(&mut client).await {
                let Event::Delivery(delivery) = event else { return None };
                let booking = self.bookings.next_id();
                let order = ledger::id_of(&delivery.message);
                tracing::debug!(order, booking, "an order has come");
                self.order_of.lock().insert(booking, order);
                for book in BOOKS {
                    client.publish_in(&mut transaction, &persistent(book, &ledger::body(booking)), false).ok()?;
                }
                transaction.settle(delivery.lease, Outcome::Ack);
                bookings.push(booking);
            }
            let outcome = client.commit(transaction).await;
            tracing::debug!(?bookings, ?outcome, "a commit has ended");
            outcome.ok()?;
            bookings.into_iter().for_each(|booking| self.bookings.confirm(booking));
        }
    }
}
