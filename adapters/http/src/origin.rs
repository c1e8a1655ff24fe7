//! Keeps other sites from acting through a browser.
//!
//! The console's login is not a cookie, so no other page can borrow it. But a browser also repeats a basic-auth login
//! that was once typed into it, and every page knows the password of `guest`.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};

use crate::caller::credentials;
use crate::problem::{Problem, Result};

pub(crate) fn check(request: &Parts, machine: &str) -> Result<()> {
    let refuse = |reason| Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", reason));
    if !request.method.is_safe() && is_from_another_site(&request.headers) {
        return refuse("a page of another site may not change the broker");
    }
    if may_be_rebound(request, machine) && credentials(request).is_some_and(|(user, _)| user == "guest") {
        return refuse("'guest' can log in only at localhost or an IP address: add another user for this host name");
    }
    Ok(())
}

/// Whether a request from loopback may yet come from a page of another site.
pub(crate) fn may_be_rebound(request: &Parts, machine: &str) -> bool {
    let host = request.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| could_be_anyones(host.host(), machine))
}

/// Only browsers send these headers, and a page cannot set them. Over plain HTTP, they send only `Origin`.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let Some(origin) = headers.get(ORIGIN) else { return false };
    let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    !origin.zip(headers.get(HOST)).is_some_and(|((_, own), host)| own.as_bytes().eq_ignore_ascii_case(host.as_bytes()))
}

/// The owner of a public name can point it at 127.0.0.1, and so make their page one of ours.
fn could_be_anyones(host: &str, machine: &str) -> bool {
    let name = host.trim_end_matches('.').to_ascii_lowercase();
    let is_address = name.starts_with('[') || name.parse::<IpAddr>().is_ok();
    !is_address && name.contains('.') && !name.ends_with(".localhost") && !name.eq_ignore_ascii_case(machine)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_with_a_domain_could_be_anyones() {
        for own in ["localhost", "LOCALHOST.", "mq.localhost", "127.0.0.1", "[::ffff:127.0.0.1]", "mq", "Box.lan"] {
            assert!(!could_be_anyones(own, "box.lan"), "{own}");
        }
        for foreign in ["example.org", "localhost.example.org", "127.0.0.1.example.org", "box.lan.example.org."] {
            assert!(could_be_anyones(foreign, "box.lan"), "{foreign}");
        }
    }
}
