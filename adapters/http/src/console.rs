//! Serving the console's files, which are built into the program. They need no login, since all data comes from the
//! API.

use axum::Router;
use axum::extract::Path;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use include_dir::{Dir, include_dir};
use twox_hash::XxHash3_64;

use crate::error::{ApiError, Result};

static SITE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console/site");

/// The content security policy: only the console's own scripts run, no other host is contacted, no string becomes
/// markup, and no other page may frame the console.
const CSP: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const CONTENT_TYPES: [(&str, &str); 5] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
    (".txt", "text/plain; charset=utf-8"),
];

pub(crate) fn router() -> Router {
    Router::new()
        .route("/", get(async |headers: HeaderMap| file("index.html", &headers)))
        .route("/console/{*path}", get(async |Path(path): Path<String>, headers: HeaderMap| file(&path, &headers)))
}

fn file(path: &str, request: &HeaderMap) -> Result<Response> {
    let kind = CONTENT_TYPES.iter().find(|(ending, _)| path.ends_with(ending));
    let (file, (_, kind)) =
        SITE.get_file(path).zip(kind).ok_or_else(|| ApiError::not_found("there is no such path"))?;
    let tag = format!("\"{:016x}\"", XxHash3_64::oneshot(file.contents()));
    let headers = [
        (CONTENT_TYPE, *kind),
        (ETAG, &tag),
        // The browser revalidates every file, so an upgrade never leaves it with a mix of old and new ones.
        (CACHE_CONTROL, "no-cache"),
        (CONTENT_SECURITY_POLICY, CSP),
        (REFERRER_POLICY, "same-origin"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok(match request.get(IF_NONE_MATCH) {
        Some(known) if known == &tag => (StatusCode::NOT_MODIFIED, headers).into_response(),
        _ => (headers, file.contents()).into_response(),
    })
}
