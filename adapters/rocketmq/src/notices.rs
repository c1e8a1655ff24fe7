//! The requests that the broker sends to a client.

use bytes::Bytes;
use crossdock_core::topics::{Notice, Question};
use foldhash::HashMap;

use crate::codec::reply::{Kind, Reply};
use crate::connection::{Answer, Connection};
use crate::produce::pending;

const GROUP_CHANGED: i32 = 40;

/// What other connections have asked this client, by the `opaque` under which it was passed on.
#[derive(Default)]
pub(crate) struct Questions {
    open: HashMap<i32, Question>,
    last_opaque: i32,
}

impl Questions {
    fn add(&mut self, mut question: Question) -> i32 {
        if self.open.len() == self.open.capacity() {
            self.open.retain(|_, question| !question.is_abandoned());
            self.open.reserve(self.open.len());
        }
        question.request = Bytes::new();
        self.last_opaque = self.last_opaque % i32::MAX + 1;
        self.open.insert(self.last_opaque, question);
        self.last_opaque
    }

    pub(crate) fn answer(&mut self, opaque: i32, frame: &[u8]) {
        if let Some(question) = self.open.remove(&opaque) {
            question.answer(Bytes::copy_from_slice(frame));
        }
    }
}

impl Connection {
    pub(crate) fn handle_notices(&mut self) {
        while let Some(notice) = self.roster.next_notice() {
            match notice {
                // A client that reads nothing is told nothing more. It looks at its groups by itself, and checks come again.
                _ if self.output.is_overflowing() => {}
                Notice::GroupChanged(group) => {
                    self.write(Kind::OneWay, 0, Reply::request(GROUP_CHANGED).text("consumerGroup", &*group));
                }
                Notice::ChecksDue { topic, group } => {
                    let session = self.session.clone();
                    self.calls.push(Box::pin(async move {
                        Answer::Requests(pending::checks(&session, &topic, &group).await)
                    }));
                }
                Notice::Question(question) => {
                    let request = Reply::decode(&question.request);
                    let opaque = self.questions.add(question);
                    self.write(Kind::Request, opaque, request);
                }
                _ => {}
            }
        }
    }
}
