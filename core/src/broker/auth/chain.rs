//! Taking a login through the back ends in their order.

use std::pin::pin;
use std::time::Duration;

use super::gate::Attempt;
use super::outside::Outside;
use super::{Identity, check_origin, refusal};
use crate::broker::Broker;
use crate::types::error::Result;
use crate::types::login::{Authenticator, Backend, Denial, Login, LoginRules, LoginStep};

/// After this long with an outside back end, the broker's own users get their turn meanwhile. So a back end that
/// hangs does not hold them up.
const PATIENCE: Duration = Duration::from_secs(1);

impl LoginStep {
    fn is_internal(&self) -> bool {
        matches!(self, Self { authenticate: Backend::Internal, authorize: None | Some(Backend::Internal) })
    }
}

impl Broker {
    pub(super) async fn check_chain(&self, rules: &LoginRules, login: Login<'_>) -> Result<Identity> {
        check_origin(rules, login.user, login.peer)?;
        match &rules.chain[..] {
            [only] if only.is_internal() => self.check_account(login).await,
            _ => Box::pin(self.check_steps(rules, login)).await,
        }
    }

    async fn check_steps(&self, rules: &LoginRules, login: Login<'_>) -> Result<Identity> {
        let has_account = self.identity_of(login.user).is_ok();
        let attempt = Attempt::new(login.user, login.peer);
        drop(self.0.gate.await_turn(attempt).await);
        let mut is_guess = false;
        let mut problem = "wrong name or password";
        for (index, step) in rules.chain.iter().enumerate() {
            // Most outside users have no account, and must not be slowed as if they had guessed.
            if matches!(step.authenticate, Backend::Internal) && !has_account {
                continue;
            }
            let mut checking = pin!(self.check_step(step, login));
            let may_overtake = has_account && rules.chain[index + 1..].iter().any(LoginStep::is_internal);
            let outcome = match tokio::time::timeout(PATIENCE, &mut checking).await {
                Ok(outcome) => outcome,
                Err(_) if may_overtake && let Ok(identity) = self.check_account(login).await => Ok(identity),
                Err(_) => checking.await,
            };
            match outcome {
                Ok(identity) => {
                    self.0.gate.record(attempt, true);
                    // A token names its own user.
                    return check_origin(rules, identity.user(), login.peer).map(|()| identity);
                }
                Err(Denial::Refused(reason)) => {
                    is_guess = true;
                    tracing::debug!(user = login.user, reason, "a back end has refused a login");
                }
                Err(Denial::Failed(reason)) => {
                    problem = "a back end for logins does not answer";
                    self.log_peer_error(login.peer, "a back end for logins has failed", reason);
                }
            }
        }
        if is_guess {
            self.0.gate.record(attempt, false);
        }
        Err(refusal(login.user, problem))
    }

    async fn check_step(&self, step: &LoginStep, login: Login<'_>) -> Result<Identity, Denial> {
        let identity = self.check_with(&step.authenticate, login).await?;
        let Some(backend) = &step.authorize else { return Ok(identity) };
        let authorized = self.check_with(backend, Login { user: identity.user(), password: None, ..login }).await?;
        let Some(expires_at) = identity.outside.as_ref().and_then(|outside| outside.expiry()) else {
            return Ok(authorized);
        };
        let authority = authorized.outside.as_ref().and_then(|outside| outside.authority());
        Ok(Identity { outside: Some(Outside::new(authority, Some(expires_at))), ..authorized })
    }

    async fn check_with(&self, backend: &Backend, login: Login<'_>) -> Result<Identity, Denial> {
        match backend {
            Backend::Internal => self.check_account(login).await.map_err(|error| Denial::Refused(error.to_string())),
            Backend::Outside(backend) => admit(&**backend, login).await,
        }
    }
}

pub(super) async fn admit(backend: &dyn Authenticator, login: Login<'_>) -> Result<Identity, Denial> {
    Identity::admitted(backend.admit(login).await?).map_err(|error| Denial::Refused(error.to_string()))
}
