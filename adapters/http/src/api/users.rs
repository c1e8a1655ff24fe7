//! Users, their tags and their password hashes.

use axum::http::StatusCode;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use crossdock_core::ErrorKind;
use crossdock_core::admin::{Admin, Definition, HashAlgorithm, Password, Removal, User};
use serde_json::{Value as Json, json};

use super::{NO_CONTENT, created_if, limits};
use crate::body::{JsonObject, missing};
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::impact;

const ALGORITHMS: [(&str, HashAlgorithm); 4] = [
    ("rabbit_password_hashing_sha256", HashAlgorithm::Sha256),
    ("rabbit_password_hashing_sha512", HashAlgorithm::Sha512),
    ("rabbit_password_hashing_md5", HashAlgorithm::Md5),
    ("crossdock_password_hashing_argon2id", HashAlgorithm::Argon2id),
];

/// Parses a user. As in RabbitMQ, a body without a password or a hash removes the password. Without tags, the user
/// keeps the old ones.
pub(crate) async fn parse(admin: &Admin, name: &str, body: &JsonObject) -> Result<User> {
    // RabbitMQ's first releases had this flag in the place of tags.
    let by_flag = body.flag("administrator")?.map(|is_one| Vec::from_iter(is_one.then(|| "administrator".to_owned())));
    let tags =
        body.words("tags")?.or(by_flag).or_else(|| Some(admin.user(name).ok()?.tags.clone())).unwrap_or_default();
    let password = match (body.text("password")?, body.text("password_hash")?) {
        (None | Some(""), None | Some("")) => None,
        (Some(password), None | Some("")) => Some(admin.hash_password(password.into()).await?),
        (None | Some(""), Some(hash)) => Some(parse_hash(hash, body.text("hashing_algorithm")?)?),
        (Some(_), Some(_)) => return Err(ApiError::bad_request("give either 'password' or 'password_hash', not both")),
    };
    Ok(User { name: name.to_owned(), password, tags })
}

fn parse_hash(hash: &str, algorithm: Option<&str>) -> Result<Password> {
    const SALTED_MD5_LEN: usize = 20;
    let hash = BASE64.decode(hash.trim()).map_err(|_| ApiError::bad_request("'password_hash' is not base64"))?;
    let algorithm = match algorithm.filter(|name| !name.is_empty()).map(str::to_lowercase) {
        // Old RabbitMQ releases had only MD5, and did not name it.
        None if hash.len() == SALTED_MD5_LEN => HashAlgorithm::Md5,
        None => HashAlgorithm::Sha256,
        Some(name) => {
            let known = ALGORITHMS.iter().find(|known| known.0 == name || known.0.ends_with(&format!("_{name}")));
            let choices = ALGORITHMS.map(|known| known.0).join(", ");
            known.ok_or_else(|| ApiError::bad_request(format!("'hashing_algorithm' must be one of {choices}")))?.1
        }
    };
    Ok(Password::from_hash(algorithm, hash)?)
}

pub(crate) fn describe(admin: &Admin, user: &User) -> Json {
    let algorithm = user.password.as_ref().map_or(HashAlgorithm::Sha256, Password::algorithm);
    json!({
        "name": user.name,
        "password_hash": BASE64.encode(user.password.as_ref().map_or(&[][..], Password::hash)),
        "hashing_algorithm": ALGORITHMS.iter().find(|known| known.1 == algorithm).map(|known| known.0),
        "tags": user.tags,
        "limits": limits::describe(&admin.user_limits(&user.name).unwrap_or_default()),
    })
}

pub(crate) fn describe_all(admin: &Admin) -> Vec<Json> {
    admin.users().iter().map(|user| describe(admin, user)).collect()
}

pub(crate) async fn whoami(caller: Caller) -> Result<Response> {
    let tags = if caller.is_owner { json!(["administrator"]) } else { json!(caller.identity.tags()) };
    caller.show(&json!({ "name": caller.user(), "tags": tags, "is_internal_user": caller.identity.has_account() }))
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    caller.require_administrator()?;
    caller.list(|caller| Ok(describe_all(&caller.admin))).await
}

pub(crate) async fn list_without_permissions(caller: Caller) -> Result<Response> {
    caller.require_administrator()?;
    let find = |Caller { admin, .. }: &Caller| {
        let users = admin.users().into_iter().filter(|user| admin.permissions(Some(&user.name)).is_empty());
        Ok(users.map(|user| describe(admin, &user)).collect())
    };
    caller.list(find).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.require_administrator()?;
    caller.tagged(&subject(&caller), || {
        caller.show(&describe(&caller.admin, &*caller.admin.user(caller.segment("user"))?))
    })
}

fn subject(caller: &Caller) -> Removal {
    Removal::User(caller.segment("user").to_owned())
}

pub(crate) async fn put(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    caller.require_administrator()?;
    let user = parse(&caller.admin, caller.segment("user"), &body).await?;
    Ok(created_if(caller.admin_for(subject(&caller)).define(Definition::User(user)).await?))
}

pub(crate) async fn delete(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator()?;
    caller.require_as_shown(impact::access::delete_user(&caller)).await?;
    caller.admin_for(subject(&caller)).remove(subject(&caller)).await?;
    Ok(NO_CONTENT)
}

pub(crate) async fn delete_many(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    caller.require_administrator()?;
    for name in body.words("users")?.ok_or_else(|| missing("users"))? {
        match caller.admin.remove(Removal::User(name)).await {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    Ok(NO_CONTENT)
}
