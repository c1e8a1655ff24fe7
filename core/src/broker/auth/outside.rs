//! A login that a back end has admitted: its authority, the answers that it has given, and its expiry.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::types::error::{Error, Result};
use crate::types::login::{Authority, OpenQuestion, Question};

/// An older yes still counts, but is asked again in the background.
pub(crate) const YES_LASTS: Duration = Duration::from_secs(60);
/// Long enough for the request that asked to go on. A failure lasts as long.
const NO_LASTS: Duration = Duration::from_secs(2);
const MAX_ANSWERS: usize = 2048;
/// The first answers are about a client's vhost, session and will. They stay, since those cannot wait for one later.
const KEPT_ANSWERS: usize = 64;

pub(crate) struct Outside {
    /// `None` if the rights are those of the account with the user's name.
    authority: Option<RwLock<Arc<dyn Authority>>>,
    /// `None` where the back end has failed.
    answers: Mutex<IndexMap<OpenQuestion, (Option<bool>, Instant)>>,
    /// `None` if the login does not expire, which spares most devices the channel.
    pub expires_at: Option<watch::Sender<Option<SystemTime>>>,
}

impl std::fmt::Debug for Outside {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Outside")
    }
}

impl Outside {
    pub(super) fn new(authority: Option<Arc<dyn Authority>>, expires_at: Option<SystemTime>) -> Arc<Self> {
        let expires_at = expires_at.map(|at| watch::Sender::new(Some(at)));
        Arc::new(Self { authority: authority.map(RwLock::new), answers: Mutex::default(), expires_at })
    }

    pub(super) fn has_authority(&self) -> bool {
        self.authority.is_some()
    }

    pub(super) fn authority(&self) -> Option<Arc<dyn Authority>> {
        self.authority.as_ref().map(|authority| authority.read().clone())
    }

    pub(crate) fn expiry(&self) -> Option<SystemTime> {
        *self.expires_at.as_ref()?.borrow()
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expiry().is_some_and(|at| at <= SystemTime::now())
    }

    /// Whether the authority says so of itself.
    pub(crate) fn is(&self, property: fn(&dyn Authority) -> bool) -> bool {
        self.authority.as_ref().is_some_and(|authority| property(&**authority.read()))
    }

    /// Takes over the rights and the expiry of a newer login. Returns false if that is of another kind.
    pub(crate) fn renew(&self, newer: &Self) -> bool {
        if self.has_authority() != newer.has_authority() || (self.expires_at.is_none() && newer.expiry().is_some()) {
            return false;
        }
        if let Some((own, newer)) = self.authority.as_ref().zip(newer.authority()) {
            *own.write() = newer;
        }
        self.expires_at.iter().for_each(|own| _ = own.send_replace(newer.expiry()));
        true
    }

    /// Fails with [`Error::Undecided`] if the authority has to be [asked](Self::ask) first.
    pub(crate) fn answer(self: &Arc<Self>, question: Question<'_>) -> Result<bool> {
        if let Some(answer) = self.authority.as_ref().map_or(Some(false), |it| it.read().decide(question)) {
            return Ok(answer);
        }
        let open = OpenQuestion::new(question);
        match self.answers.lock().get_mut(&open) {
            Some((Some(true), given_at)) => {
                if given_at.elapsed() > YES_LASTS
                    && let Ok(runtime) = tokio::runtime::Handle::try_current()
                {
                    *given_at = Instant::now();
                    runtime.spawn(self.clone().ask(open));
                }
                Ok(true)
            }
            // A failure is no refusal: an adapter may go on without what it is refused, such as a stored session.
            Some((answer, given_at)) if given_at.elapsed() < NO_LASTS => {
                answer.ok_or_else(|| Error::Unavailable("the user's back end does not answer: try again".into()))
            }
            _ => Err(Error::Undecided(Box::new(open))),
        }
    }

    /// A back end that fails allows nothing new, and takes nothing back.
    pub(crate) async fn ask(self: Arc<Self>, question: OpenQuestion) {
        let Some(authority) = self.authority() else { return };
        let answer = authority.ask(question.borrowed()).await;
        let answer = answer.inspect_err(|denial| tracing::debug!(%denial, "a back end has not answered")).ok();
        let mut answers = self.answers.lock();
        let answer = answer.or_else(|| answers.get(&question)?.0.filter(|&was_allowed| was_allowed));
        if answers.len() >= MAX_ANSWERS {
            answers.truncate(KEPT_ANSWERS);
        }
        answers.insert(question, (answer, Instant::now()));
    }
}
