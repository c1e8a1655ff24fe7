//! Detecting a WebSocket that another site's page has opened. Browsers let any page open one to any address.

use std::net::IpAddr;

use tokio_tungstenite::tungstenite::http::header::{HOST, ORIGIN};
use tokio_tungstenite::tungstenite::http::{HeaderMap, HeaderName, Uri};

use crate::transport::machine_name;

/// Whether the request comes from another site's page. A browser always sends `Origin`. Other clients send none, or the
/// address that they connect to.
pub(super) fn is_cross_site(headers: &HeaderMap, is_secure: bool) -> bool {
    if !headers.contains_key(ORIGIN) {
        return false;
    }
    // `null` is the origin of a sandboxed frame, which any page can make.
    let has_scheme = headers.get(ORIGIN).and_then(|origin| origin.to_str().ok()).is_some_and(|it| it.contains("://"));
    let (true, Some(page), Some(host)) = (has_scheme, host_in(headers, ORIGIN), host_in(headers, HOST)) else {
        return true;
    };
    if is_loopback(&page) && is_loopback(&host) {
        return false;
    }
    // DNS rebinding: the owner of a domain can point it at this machine. With TLS that fails, since this broker has no
    // certificate for the domain.
    let is_rebindable = page.contains('.') && page.parse::<IpAddr>().is_err() && !is_secure;
    page != host || (is_rebindable && !page.eq_ignore_ascii_case(&machine_name()))
}

fn host_in(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    let uri = Uri::try_from(headers.get(name)?.as_bytes()).ok()?;
    Some(uri.host()?.trim_matches(['[', ']', '.']).to_ascii_lowercase())
}

fn is_loopback(host: &str) -> bool {
    let is_address = host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback());
    is_address || host == "localhost" || host.ends_with(".localhost")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_foreign(origin: &str, host: &str, is_secure: bool) -> bool {
        let headers = [(ORIGIN, origin.parse().unwrap()), (HOST, host.parse().unwrap())];
        is_cross_site(&headers.into_iter().collect(), is_secure)
    }

    #[test]
    fn pages_of_this_machine_and_of_the_dialled_host_are_no_other_site() {
        assert!(!is_cross_site(&HeaderMap::new(), false));
        assert!(!is_foreign("http://localhost:3000", "127.0.0.1:15674", false));
        assert!(!is_foreign("http://[::1]:8080", "LOCALHOST:15674", false));
        assert!(!is_foreign("http://broker:15674", "broker:15674", false));
        assert!(!is_foreign("https://mq.example.org:15676", "mq.example.org:15676", true));
    }

    #[test]
    fn all_other_pages_are() {
        for origin in ["https://example.org", "http://localhost.example.org", "http://192.0.2.1", "null", "file://", ""]
        {
            assert!(is_foreign(origin, "localhost:15674", true), "{origin}");
        }
        assert!(is_foreign("http://rebound.example.org:15674", "rebound.example.org:15674", false));
        assert!(is_foreign("http://localhost", "mq.example.org", true));
    }
}
