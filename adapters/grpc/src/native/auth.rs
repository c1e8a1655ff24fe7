//! The native API's credentials: HTTP basic authentication, or a bearer token, in each call's metadata.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use crossdock_core::Credentials;
use hyper::http::request::Parts;
use hyper::http::{Response, header};
use tonic::body::Body;
use tonic::{Code, Status};

use super::Result;
use super::call::REFUSING;
use super::fault::{decoding_error, refusal};
use crate::auth::{AuthScheme, Authenticated};
use crate::connection::ConnectionState;

#[derive(Clone)]
pub(crate) struct BasicAuth;

impl AuthScheme for BasicAuth {
    type Refusal = Status;

    async fn authenticate(connection: &ConnectionState, head: &Parts) -> Result<Authenticated> {
        let Some(header) = head.headers.get(header::AUTHORIZATION) else {
            return Authenticated::by(Credentials::implied_by(&connection.peer), connection).await.map_err(refusal);
        };
        let Some((user, password)) = header.to_str().ok().and_then(user_and_password) else {
            let problem = "'authorization' must be 'Basic' and user:password in Base64, or 'Bearer' and a token";
            connection.broker.log_peer_error(&connection.peer, REFUSING, problem);
            return Err(Status::unauthenticated(problem));
        };
        Authenticated::by(Credentials::Password { user: &user, password: &password }, connection).await.map_err(refusal)
    }

    fn refuse(status: Status, _: &ConnectionState, _: &Parts) -> Response<Body> {
        status.into_http()
    }

    fn reword(error: &Status) -> Option<Response<Body>> {
        (error.code() == Code::OutOfRange).then(|| decoding_error(error.clone()).into_http())
    }
}

fn user_and_password(header: &str) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = header.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some((String::new(), encoded.trim().into()));
    }
    let mut user = BASE64.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let password = user.split_off(user.iter().position(|&byte| byte == b':')? + 1);
    user.pop();
    Some((String::from_utf8(user).ok()?, password))
}
