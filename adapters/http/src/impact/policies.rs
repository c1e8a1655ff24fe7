//! What a change of policies would do.

use crossdock_core::Destination;
use crossdock_core::admin::{Affected, Definition, Policy};

use super::Impact;
use super::words::{named, some, time};
use crate::api::policies;
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};

/// How many queues that lose something get a sentence each.
const MAX_LOSSES: usize = 20;

fn about<const OPERATOR: bool>(caller: &Caller) -> Result<Impact> {
    let kind = if OPERATOR { "operator policy" } else { "policy" };
    Ok(Impact::of_definition(caller, kind, caller.segment("name"), &policies::subject(caller, OPERATOR)?))
}

pub(crate) async fn put<const OPERATOR: bool>(caller: &Caller, body: &JsonObject) -> Result<Impact> {
    let mut impact = about::<OPERATOR>(caller)?;
    let (vhost, name) = (caller.vhost()?, caller.segment("name"));
    let Definition::Policy(policy) = policies::parse(vhost, name, OPERATOR, body)? else { return Ok(impact) };
    let affected = preview(caller, &mut impact, vhost, vec![policy], None).await?;
    let (within, outside): (Vec<_>, Vec<_>) = affected.iter().partition(|it| it.policies.iter().any(|own| own == name));
    match list(&within) {
        Some(list) => impact.figure(format!("It changes the settings of {list}.")),
        None => impact.figure("It changes no queue or exchange that exists.".into()),
    }
    if let Some(list) = list(&outside) {
        impact.figure(format!("It no longer applies to {list}."));
    }
    add_losses(&mut impact, &affected, "");
    Ok(impact)
}

pub(crate) async fn delete<const OPERATOR: bool>(caller: &Caller) -> Result<Impact> {
    let mut impact = about::<OPERATOR>(caller)?;
    let (vhost, name) = (caller.vhost()?, caller.segment("name"));
    if caller.admin.version_of(&policies::subject(caller, OPERATOR)?).is_none() {
        return Err(ApiError::not_found(format!("no policy '{name}'")));
    }
    let affected = preview(caller, &mut impact, vhost, Vec::new(), Some((name.to_owned(), OPERATOR))).await?;
    impact.figure(match list(&Vec::from_iter(&affected)) {
        Some(list) => format!("Its settings are taken from {list}."),
        None => "It applies to nothing.".into(),
    });
    if let Some(others) = named(affected.iter().flat_map(|it| &it.policies), "policy") {
        impact.figure(format!("They are then under {others}."));
    }
    add_losses(&mut impact, &affected, "");
    Ok(impact)
}

pub(crate) async fn preview(
    caller: &Caller,
    impact: &mut Impact,
    vhost: &str,
    put: Vec<Policy>,
    removed: Option<(String, bool)>,
) -> Result<Vec<Affected>> {
    if !caller.admin.refresh_reports(vhost, None).await? {
        impact.counts_are_old();
    }
    let vhost = vhost.to_owned();
    let preview = move |admin: &crossdock_core::admin::Admin| {
        admin.preview_policies(&vhost, put, removed.as_ref().map(|(name, operator)| (&**name, *operator)))
    };
    caller.read_blocking(preview).await
}

fn list(affected: &[&Affected]) -> Option<String> {
    let names = |queues: bool| {
        let of_kind = affected.iter().filter(move |it| matches!(it.subject, Destination::Queue(_)) == queues);
        of_kind.map(|it| it.subject.name())
    };
    let lists: Vec<_> = [named(names(true), "queue"), named(names(false), "exchange")].into_iter().flatten().collect();
    (!lists.is_empty()).then(|| lists.join(" and "))
}

/// `place` follows each queue's name.
pub(crate) fn add_losses(impact: &mut Impact, affected: &[Affected], place: &str) {
    let mut sentences = Vec::new();
    for (name, loss) in affected.iter().filter_map(|it| Some((it.subject.name(), it.loss?))) {
        if loss.messages > 0 {
            impact.depend_on(&name);
            impact.cost(0, loss.messages);
            let about = if loss.is_estimate { "about " } else { "" };
            let verb = if loss.is_dead_lettered { "dead-letters" } else { "drops" };
            sentences
                .push(format!("'{name}'{place} {verb} {about}{} at once, its oldest.", some(loss.messages, "message")));
        }
        if let Some(age) = loss.older_than {
            impact.depend_on(&name);
            sentences.push(format!("'{name}'{place} drops its messages that are older than {} at once.", time(age)));
        }
        if let Some(unused) = loss.expires_after {
            sentences
                .push(format!("'{name}'{place} has no consumer, and is deleted after {} without use.", time(unused)));
        }
    }
    impact.destroys |= !sentences.is_empty();
    let rest = sentences.split_off(sentences.len().min(MAX_LOSSES));
    sentences.into_iter().for_each(|sentence| impact.figure(sentence));
    if !rest.is_empty() {
        let total: u64 = affected.iter().filter_map(|it| it.loss).map(|loss| loss.messages).sum();
        impact.figure(format!(
            "There are {}. In all, {} go at once.",
            some(rest.len(), "more such effect"),
            some(total, "message")
        ));
    }
}
