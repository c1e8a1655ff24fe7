//! What importing a definitions file would replace, and what its policies would cost.

use std::collections::BTreeMap;

use crossdock_core::admin::{Admin, Definition, Policy};

use super::parse::ParsedFile;
use crate::caller::Caller;
use crate::condition::ABSENT;
use crate::error::Result;
use crate::impact::words::{named, some};
use crate::impact::{Impact, policies};

pub(super) async fn describe(caller: &Caller, mut parsed: ParsedFile) -> Result<Impact> {
    let mut impact = Impact::new("definitions", "", caller.optional_segment("vhost"), !ABSENT);
    impact.figure(format!("The file has {}.", some(parsed.entries(), "entry")));
    for skipped in parsed.list_skipped() {
        impact.figure(format!("It passes over {skipped}."));
    }
    let definitions = parsed.definitions;
    let (replaced, definitions) =
        caller.read_blocking(|admin| Ok((replaced(admin, &definitions), definitions))).await?;
    for (noun, names) in &replaced {
        impact.depend_on(names);
        impact.figure(format!("It replaces {}.", named(names, noun).unwrap_or_default()));
    }
    let mut by_vhost = BTreeMap::<String, Vec<Policy>>::new();
    for definition in definitions {
        match definition {
            Definition::Policy(policy) if caller.admin.vhost(&policy.vhost).is_ok() => {
                by_vhost.entry(policy.vhost.clone()).or_default().push(policy);
            }
            Definition::User(user)
                if user.name == caller.user()
                    && caller.identity.has_account()
                    && user.password != caller.admin.user(&user.name)?.password =>
            {
                impact.effect("It sets your own password. If that is another, you have to log in again.".into());
            }
            _ => {}
        }
    }
    for (vhost, put) in by_vhost {
        // A policy that fails the stricter checks for new ones can still be imported, and has no preview.
        let affected = policies::preview(caller, &mut impact, &vhost, put, None).await.unwrap_or_default();
        policies::add_losses(&mut impact, &affected, &format!(" in vhost '{vhost}'"));
    }
    Ok(impact)
}

/// The names of what exists and would be another afterwards, by its kind.
fn replaced(admin: &Admin, definitions: &[Definition]) -> BTreeMap<&'static str, Vec<String>> {
    let mut replaced = BTreeMap::<_, Vec<_>>::new();
    for new in definitions {
        let Some(old) = new.subject().and_then(|subject| admin.stored(&subject).pop()) else { continue };
        let (noun, name) = match (new, &old) {
            _ if *new == old => continue,
            (Definition::Link(new), Definition::Link(old)) if new.value == old.value => continue,
            (Definition::Vhost(new), Definition::Vhost(old))
                if new.description == old.description && new.protected == old.protected =>
            {
                continue;
            }
            (Definition::Vhost(spec), _) => ("vhost", spec.name.clone()),
            (Definition::User(user), _) => ("user", user.name.clone()),
            (Definition::AccessSecret(secret), _) => ("access secret", secret.user.clone()),
            (Definition::Permission(it), _) => ("permission", format!("{}' in '{}", it.user, it.vhost)),
            (Definition::TopicPermission(it), _) => ("topic permission", format!("{}' in '{}", it.user, it.vhost)),
            (Definition::Policy(it), _) => ("policy", format!("{}' in '{}", it.name, it.vhost)),
            (Definition::Link(it), _) => ("link", format!("{}' in '{}", it.name, it.vhost)),
            (Definition::Parameter(it), _) => ("global parameter", it.name.clone()),
            _ => continue,
        };
        replaced.entry(noun).or_default().push(name);
    }
    replaced
}
