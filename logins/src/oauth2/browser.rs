//! A browser's login at the issuer: the authorization code flow with PKCE, in which the broker fetches the token.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use crossdock_core::login::Denial;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{SHA256, digest};
use serde_json::Value as Json;

use super::TokenLogins;
use crate::web::check_url;

const DEFAULT_SCOPES: &str = "openid profile";

fn endpoint(name: &str, url: Option<String>) -> Result<String, Denial> {
    let url = url.unwrap_or_default();
    check_url(name, &url, true).map(|()| url).map_err(|error| Denial::Failed(format!("the issuer's {error}")))
}

impl TokenLogins {
    pub fn serves_browsers(&self) -> bool {
        self.settings.console_client_id.is_some()
    }

    /// The issuer's page for a login. `state` and `verifier` are secrets that the browser has made up.
    pub async fn login_page(&self, redirect_uri: &str, state: &str, verifier: &str) -> Result<String, Denial> {
        let page = endpoint("authorization_endpoint", self.keys.endpoints().await?.authorization_endpoint)?;
        let challenge = BASE64.encode(digest(&SHA256, verifier.as_bytes()));
        let query = [
            ("response_type", "code"),
            ("client_id", self.settings.console_client_id.as_deref().unwrap_or_default()),
            ("redirect_uri", redirect_uri),
            ("scope", self.settings.console_scopes.as_deref().unwrap_or(DEFAULT_SCOPES)),
            ("audience", &self.settings.audience),
            ("state", state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        let query = query.map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        Ok(format!("{page}{}{}", if page.contains('?') { '&' } else { '?' }, query.join("&")))
    }

    /// Exchanges the code that the browser has come back with for its access token.
    pub async fn redeem(&self, redirect_uri: &str, code: &str, verifier: &str) -> Result<String, Denial> {
        let url = endpoint("token_endpoint", self.keys.endpoints().await?.token_endpoint)?;
        let fields = [
            ("grant_type", Some("authorization_code")),
            ("client_id", self.settings.console_client_id.as_deref()),
            ("client_secret", self.settings.console_client_secret.as_deref()),
            ("redirect_uri", Some(redirect_uri)),
            ("code", Some(code)),
            ("code_verifier", Some(verifier)),
        ];
        let form: Vec<_> = fields.into_iter().filter_map(|(name, value)| Some((name, value?.to_owned()))).collect();
        let target = url.clone();
        let answer = self.for_browsers.text(&url, move |agent| agent.post(target).send_form(form)).await?;
        let token =
            serde_json::from_str::<Json>(&answer).ok().and_then(|it| Some(it["access_token"].as_str()?.to_owned()));
        token.ok_or_else(|| Denial::Failed("the issuer's answer has no access token".into()))
    }
}
