//! Hands the console's single sign-on to the back end for tokens.

use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::login::Denial;
use crossdock_http::SignOn;
use crossdock_logins::oauth2::TokenLogins;

use super::Management;

struct Issuer(Arc<TokenLogins>);

#[async_trait]
impl SignOn for Issuer {
    async fn login_page(&self, redirect_uri: &str, state: &str, verifier: &str) -> Result<String, Denial> {
        self.0.login_page(redirect_uri, state, verifier).await
    }

    async fn redeem(&self, redirect_uri: &str, code: &str, verifier: &str) -> Result<String, Denial> {
        self.0.redeem(redirect_uri, code, verifier).await
    }
}

impl Management {
    pub(crate) fn offer_sign_on(&self, tokens: Option<Arc<TokenLogins>>) {
        if let Some(tokens) = tokens.filter(|tokens| tokens.serves_browsers()) {
            self.adapter.set_sign_on(Arc::new(Issuer(tokens)));
        }
    }
}
