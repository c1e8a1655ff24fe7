//! The confirms that a publisher is owed.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Event;
use crate::cluster::relay::{Receipt, Refusals};
use crate::error::Result;
use crate::shard::{Position, Verdict};
use crate::shards::{Shards, Site};

pub(crate) enum Wait {
    Sync(u8, Position),
    Receipt(Arc<Receipt>),
}

pub(crate) type Waits = SmallVec<[Wait; 2]>;

impl Wait {
    fn is_over(&self, shards: &Shards) -> bool {
        match self {
            Self::Sync(shard, end) => matches!(shards.site(*shard), Site::Local(engine) if engine.is_synced(*end)),
            Self::Receipt(receipt) => receipt.get().is_some(),
        }
    }

    /// Returns whether another node's full queue has refused a message.
    pub(crate) async fn finish(&self, shards: &Shards) -> Result<bool> {
        match self {
            Self::Sync(shard, end) => match shards.site(*shard) {
                Site::Local(engine) => engine.synced(*end).await.map(|()| false),
                Site::Relayed(_) => Ok(false),
            },
            Self::Receipt(receipt) => receipt.wait().await,
        }
    }
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Tickets(VecDeque<(Waits, Owed)>);

enum Owed {
    Answers(Vec<Event>),
    /// Tokens and their verdicts, which other nodes have yet to add to.
    Undecided(Vec<u64>, Vec<Verdict>),
}

impl Tickets {
    /// The verdict on each token is one further on. What needs no wait goes to `now`.
    pub(super) fn issue(&mut self, tokens: Vec<u64>, verdicts: Vec<Verdict>, waits: Waits, now: &mut Vec<Event>) {
        if waits.iter().any(|wait| matches!(wait, Wait::Receipt(_))) {
            return self.0.extend((!tokens.is_empty()).then_some((waits, Owed::Undecided(tokens, verdicts))));
        }
        let mut later = Vec::new();
        for (&token, &verdict) in tokens.iter().zip(&verdicts[1..]) {
            answer(token, verdict, if verdict == Verdict::TakenOnceSynced { &mut later } else { &mut *now });
        }
        self.0.extend((!later.is_empty()).then_some((waits, Owed::Answers(later))));
    }

    pub(super) fn redeem(&mut self, shards: &Shards, out: &mut Vec<Event>) {
        while let Some((waits, owed)) = self.0.pop_front_if(|(waits, _)| waits.iter().all(|wait| wait.is_over(shards)))
        {
            let (tokens, mut verdicts) = match owed {
                Owed::Undecided(tokens, verdicts) => (tokens, verdicts),
                Owed::Answers(answers) => {
                    out.extend(answers);
                    continue;
                }
            };
            for wait in &waits {
                match if let Wait::Receipt(receipt) = wait { receipt.get() } else { None } {
                    Some(Refusals::All) => verdicts.fill(Verdict::Refused),
                    Some(Refusals::These(refused)) => {
                        refused.iter().for_each(|&at| {
                            verdicts.get_mut(at as usize).into_iter().for_each(|it| *it = Verdict::Refused)
                        });
                    }
                    None => {}
                }
            }
            tokens.iter().zip(&verdicts[1..]).for_each(|(&token, &verdict)| answer(token, verdict, out));
        }
    }
}

#[inline]
fn answer(token: u64, verdict: Verdict, events: &mut Vec<Event>) {
    match events.last_mut() {
        _ if verdict == Verdict::Refused => events.push(Event::Refused(token)),
        Some(Event::Confirmed(run)) if run.end == token => run.end += 1,
        _ => events.push(Event::Confirmed(token..token + 1)),
    }
}
