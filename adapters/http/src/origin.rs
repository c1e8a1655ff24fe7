//! Protection against cross-site request forgery and DNS rebinding.
//!
//! The console's login is not a cookie, so no other page can use it. But a browser also repeats basic-auth credentials
//! that were once typed into it, and every page knows the password of `guest`.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};

use crate::caller::credentials;
use crate::error::{ApiError, Result};

pub(crate) fn check(request: &Parts, machine_name: &str) -> Result<()> {
    let refuse = |reason| Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", reason));
    if !request.method.is_safe() && is_cross_site(&request.headers) {
        return refuse("a page of another site may not change the broker");
    }
    if may_be_rebound(request, machine_name) && credentials(request).is_some_and(|(user, _)| user == "guest") {
        return refuse("'guest' can log in only at localhost or an IP address: add another user for this host name");
    }
    Ok(())
}

/// Whether the `Host` header allows that a request from loopback comes from another site's page, through DNS rebinding.
pub(crate) fn may_be_rebound(request: &Parts, machine_name: &str) -> bool {
    let host = request.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| is_rebindable(host.host(), machine_name))
}

/// Whether a browser sent the request for another site's page. A page cannot set either header. Over plain HTTP,
/// browsers send only `Origin`.
fn is_cross_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let Some(origin) = headers.get(ORIGIN) else { return false };
    let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    !origin.zip(headers.get(HOST)).is_some_and(|((_, own), host)| own.as_bytes().eq_ignore_ascii_case(host.as_bytes()))
}

/// Whether somebody else could own this host name. Its owner can point it at 127.0.0.1, which makes their page
/// same-origin.
fn is_rebindable(host: &str, machine_name: &str) -> bool {
    let name = host.trim_end_matches('.').to_ascii_lowercase();
    let is_address = name.starts_with('[') || name.parse::<IpAddr>().is_ok();
    !is_address && name.contains('.') && !name.ends_with(".localhost") && !name.eq_ignore_ascii_case(machine_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_with_a_domain_are_rebindable() {
        for own in ["localhost", "LOCALHOST.", "mq.localhost", "127.0.0.1", "[::ffff:127.0.0.1]", "mq", "Box.lan"] {
            assert!(!is_rebindable(own, "box.lan"), "{own}");
        }
        for foreign in ["example.org", "localhost.example.org", "127.0.0.1.example.org", "box.lan.example.org."] {
            assert!(is_rebindable(foreign, "box.lan"), "{foreign}");
        }
    }
}
