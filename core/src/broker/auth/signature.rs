//! Logging in by signature. A password's hash cannot check one, so a user may have a second, readable secret.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Attempt, Identity, Login, check_origin, refusal};
use crate::broker::Broker;
use crate::types::error::{Error, Resource, Result};
use crate::types::names::GUEST;
use crate::types::peer::Peer;

const MAX_LEN: usize = 1024;

/// Good for signing only, never as a password.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AccessSecret {
    pub user: String,
    pub secret: String,
}

impl AccessSecret {
    pub fn random(user: String) -> Self {
        Self { user, secret: uuid::Uuid::new_v4().simple().to_string() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.secret.len() {
            1..=MAX_LEN => Ok(()),
            _ => Err(Error::invalid("secret", format!("it must have 1 to {MAX_LEN} bytes"))),
        }
    }

    pub(crate) fn missing(user: &str) -> Error {
        Error::NotFound(Resource::global("access secret of user", user))
    }
}

impl fmt::Debug for AccessSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessSecret").field("user", &self.user).finish_non_exhaustive()
    }
}

impl Broker {
    /// Passes if the adapter finds that the call `is_signed_with` the user's access secret.
    ///
    /// Until it is given another, guest's is `guest`, for as long as that is also its password.
    pub(super) async fn check_signature(
        &self,
        user: &str,
        is_signed_with: impl FnOnce(&[u8]) -> bool,
        peer: &Peer,
    ) -> Result<Identity> {
        check_origin(self.login_rules(peer), user, peer)?;
        let wrong = || refusal(user, "wrong name or access secret");
        let mut signer = None;
        let check = || {
            let found =
                self.0.directory.read().account(user).map(|found| (found.user.clone(), found.access_secret.clone()));
            signer = found.ok().filter(|(_, own)| is_signed_by(user, own.as_ref(), is_signed_with));
            signer.is_some()
        };
        self.0.gate.check_signature(Attempt::new(user, peer), check).await;
        match signer.ok_or_else(wrong)? {
            (user, Some(_)) => Ok(Identity::of_account(user)),
            (_, None) => {
                check_origin(self.login_rules(peer), GUEST, peer).map_err(|_| wrong())?;
                self.check_account(Login::new(GUEST, Some(GUEST.as_bytes()), peer)).await.map_err(|_| wrong())
            }
        }
    }
}

impl crate::broker::BrokerState {
    /// Whether a request is signed with the user's current access secret.
    pub(crate) fn is_signed_by(&self, user: &str, is_signed_with: impl FnOnce(&[u8]) -> bool) -> bool {
        let secret = self.directory.read().account(user).map(|found| found.access_secret.clone());
        secret.is_ok_and(|own| is_signed_by(user, own.as_ref(), is_signed_with))
    }
}

fn is_signed_by(user: &str, own: Option<&AccessSecret>, is_signed_with: impl FnOnce(&[u8]) -> bool) -> bool {
    match own {
        Some(own) => is_signed_with(own.secret.as_bytes()),
        None => user == GUEST && is_signed_with(GUEST.as_bytes()),
    }
}
