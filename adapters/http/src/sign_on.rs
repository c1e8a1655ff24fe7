//! The console's login at an OpenID Connect issuer. These routes need no login, and give none: the browser ends up
//! with a token, which it then sends like any other client.

use std::sync::Arc;

use async_trait::async_trait;
use axum::Extension;
use axum::response::Response;
use crossdock_core::login::Denial;
use serde_json::json;

use crate::body::JsonObject;
use crate::connection::Context;
use crate::error::{ApiError, Result};
use crate::json;

/// An issuer at which the console's users can log in.
#[async_trait]
pub trait SignOn: Send + Sync {
    /// The address to send the browser to.
    async fn login_page(&self, redirect_uri: &str, state: &str, verifier: &str) -> Result<String, Denial>;

    /// The access token for the code that the browser has come back with.
    async fn redeem(&self, redirect_uri: &str, code: &str, verifier: &str) -> Result<String, Denial>;
}

fn issuer(context: &Context) -> Result<&Arc<dyn SignOn>> {
    context.node.sign_on.get().ok_or_else(|| ApiError::not_found("single sign-on is not set up"))
}

/// The cause goes to the log alone, since it names hosts.
fn failure(context: &Context, denial: &Denial) -> ApiError {
    context.broker.log_peer_error(&context.peer, "a single sign-on has failed", denial);
    ApiError::unavailable("the issuer has not accepted this login: the broker's log says why")
}

pub(crate) async fn show(Extension(context): Extension<Context>) -> Response {
    json::response(&json!({ "enabled": issuer(&context).is_ok() }))
}

pub(crate) async fn start(Extension(context): Extension<Context>, body: JsonObject) -> Result<Response> {
    let [redirect_uri, state, verifier] = ["redirect_uri", "state", "verifier"].map(|name| body.required_text(name));
    let url = issuer(&context)?.login_page(redirect_uri?, state?, verifier?).await;
    Ok(json::response(&json!({ "url": url.map_err(|denial| failure(&context, &denial))? })))
}

pub(crate) async fn finish(Extension(context): Extension<Context>, body: JsonObject) -> Result<Response> {
    let [redirect_uri, code, verifier] = ["redirect_uri", "code", "verifier"].map(|name| body.required_text(name));
    let token = issuer(&context)?.redeem(redirect_uri?, code?, verifier?).await;
    Ok(json::response(&json!({ "token": token.map_err(|denial| failure(&context, &denial))? })))
}
