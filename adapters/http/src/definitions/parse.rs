//! Parsing a definitions file. Each entry is parsed on its own, so that every faulty one can be reported.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossdock_core::admin::{AccessSecret, Admin, Definition};
use crossdock_core::topics::RetryPolicy;
use crossdock_core::{Destination, Error};
use serde_json::error::Category;
use serde_json::value::RawValue;
use tokio::runtime::Handle;

use crate::api::{bindings, exchanges, groups, limits, parameters, permissions, policies, queues, users, vhosts};
use crate::body::{JsonObject, not_json};
use crate::error::{ApiError, Result};
use crate::node::Node;

const MAX_NAMED_PROBLEMS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Users,
    Vhosts,
    Permissions,
    TopicPermissions,
    GlobalParameters,
    Parameters,
    Policies,
    Exchanges,
    Queues,
    Bindings,
    Groups,
}

/// In the order of [`Section`].
const SECTIONS: [(&str, Section); 11] = [
    ("users", Section::Users),
    ("vhosts", Section::Vhosts),
    ("permissions", Section::Permissions),
    ("topic_permissions", Section::TopicPermissions),
    ("global_parameters", Section::GlobalParameters),
    ("parameters", Section::Parameters),
    ("policies", Section::Policies),
    ("exchanges", Section::Exchanges),
    ("queues", Section::Queues),
    ("bindings", Section::Bindings),
    ("groups", Section::Groups),
];

/// RabbitMQ's export of one vhost describes that vhost in these sections. RabbitMQ does not import them either.
const IGNORED_SECTIONS: [&str; 2] = ["limits", "metadata"];

/// An entry's section, its index there, and its name if it has one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct EntryId(Section, usize, Option<Box<str>>);

#[derive(Default)]
pub(super) struct ParsedFile {
    pub definitions: Vec<Definition>,
    /// The entry from which each of `definitions` came.
    origins: Vec<EntryId>,
    problems: Vec<(EntryId, String)>,
    /// Entries that are left out without failing the import, each with the reason.
    skipped: Vec<(EntryId, String)>,
}

/// Where a file is imported.
#[derive(Clone)]
pub(super) struct ImportTarget {
    pub admin: Admin,
    pub node: Arc<Node>,
    /// If set, every entry goes into this vhost, whichever vhost the entry names.
    pub vhost: Option<String>,
    pub default_retries: RetryPolicy,
}

fn sections(text: &str) -> Result<Vec<(Section, Vec<&RawValue>)>> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(|error| match error.classify() {
        Category::Data => ApiError::bad_request("definitions must be a JSON object"),
        _ => not_json(error),
    })?;
    let mut sections = Vec::new();
    for (name, raw) in fields.iter().filter(|(name, _)| !IGNORED_SECTIONS.contains(&name.as_str())) {
        let entries = serde_json::from_str::<Option<Vec<&RawValue>>>(raw.get()).map(Option::unwrap_or_default);
        match (SECTIONS.iter().find(|known| known.0 == name), entries) {
            (Some(&(_, section)), Ok(entries)) => sections.push((section, entries)),
            (Some(_), Err(_)) => return Err(ApiError::bad_request(format!("'{name}' must be a list"))),
            (None, Ok(entries)) if !entries.is_empty() => {
                let known = SECTIONS.map(|known| known.0).join(", ");
                return Err(ApiError::bad_request(format!("there is no section '{name}': there are {known}")));
            }
            (None, _) => {}
        }
    }
    if sections.is_empty() && !fields.is_empty() {
        return Err(ApiError::bad_request(
            "this is not a definitions file: it has no list such as 'queues' or 'users'",
        ));
    }
    Ok(sections)
}

/// Whether a file defines any user, and any vhost.
pub(super) fn has_users_and_vhosts(text: &str) -> Result<[bool; 2]> {
    let sections = sections(text)?;
    Ok([Section::Users, Section::Vhosts].map(|wanted| sections.iter().any(|it| it.0 == wanted && !it.1.is_empty())))
}

impl ParsedFile {
    /// Parses a whole file. The call blocks, since it hashes passwords that are given in the clear.
    pub(super) fn of(target: &ImportTarget, text: &str) -> Result<Self> {
        let mut parsed = Self::default();
        for (section, entries) in sections(text)? {
            for (index, raw) in entries.iter().enumerate() {
                parsed.add(target, section, index, raw);
            }
        }
        Ok(parsed)
    }

    fn add(&mut self, target: &ImportTarget, section: Section, index: usize, raw: &RawValue) {
        let body = JsonObject::parse(raw.get());
        let name = body.as_ref().ok().and_then(|body| {
            ["name", "user", "destination"].iter().find_map(|field| body.text(field).ok().flatten()).map(Box::from)
        });
        let entry = EntryId(section, index, name);
        match body.and_then(|body| parse(target, section, &body)) {
            Ok(definitions) if definitions.iter().any(Definition::is_of_reserved_queue) => {
                self.skipped.push((entry, "the prefix 'amq.' is reserved".into()));
            }
            Ok(definitions) => {
                self.origins.extend(std::iter::repeat_n(entry, definitions.len()));
                self.definitions.extend(definitions);
            }
            Err(error) => self.problems.push((entry, error.reason)),
        }
    }

    pub(super) fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    /// Records problems that the core has found. Each comes with the index of its definition.
    pub(super) fn add_problems(&mut self, problems: Vec<(usize, Error)>) {
        let found = problems.into_iter().map(|(index, error)| (self.origins[index].clone(), error.to_string()));
        self.problems.extend(found);
    }

    /// Leaves out the definitions with these indexes.
    pub(super) fn skip(&mut self, conflicts: Vec<(usize, Error)>) {
        let mut conflicts = BTreeMap::from_iter(conflicts);
        let all = std::mem::take(&mut self.definitions).into_iter().zip(std::mem::take(&mut self.origins));
        for (index, (definition, entry)) in all.enumerate() {
            match conflicts.remove(&index) {
                Some(error) => self.skipped.push((entry, error.to_string())),
                None => {
                    self.definitions.push(definition);
                    self.origins.push(entry);
                }
            }
        }
    }

    pub(super) fn list_skipped(&mut self) -> Vec<String> {
        list_entries(&mut self.skipped)
    }

    /// How many of the file's entries have a definition.
    pub(super) fn entries(&self) -> usize {
        self.origins.chunk_by(PartialEq::eq).count()
    }

    pub(super) fn into_error(mut self, outcome: &str) -> ApiError {
        let problems = list_entries(&mut self.problems);
        let reason = format!("{outcome}; these entries cannot be honoured: {}", problems.join("; "));
        ApiError { problems, ..ApiError::bad_request(reason) }
    }
}

fn list_entries(problems: &mut Vec<(EntryId, String)>) -> Vec<String> {
    problems.sort();
    problems.dedup();
    let describe = |(EntryId(section, index, name), error): &(EntryId, String)| {
        let name = name.as_ref().map(|name| format!(" '{name}'")).unwrap_or_default();
        format!("{}[{index}]{name}: {error}", SECTIONS[*section as usize].0)
    };
    let mut named: Vec<_> = problems.iter().take(MAX_NAMED_PROBLEMS).map(describe).collect();
    if problems.len() > named.len() {
        named.push(format!("and {} more", problems.len() - named.len()));
    }
    named
}

fn parse(target: &ImportTarget, section: Section, body: &JsonObject) -> Result<Vec<Definition>> {
    let admin = &target.admin;
    let into = target.vhost.as_deref();
    if into.is_some() && section < Section::Parameters {
        return Err(ApiError::bad_request("it does not belong to one vhost: import this file at /api/definitions"));
    }
    let name = || body.required_text("name");
    let vhost = || {
        let hint =
            || ApiError::bad_request("'vhost' is missing: import the file of one vhost at /api/definitions/VHOST");
        into.map_or_else(|| body.text("vhost")?.ok_or_else(hint), Ok)
    };
    let with_limits = |first, names| -> Result<Vec<_>> {
        Ok([vec![first], limits::parse(names, name()?, &body.object("limits")?)?].concat())
    };
    Ok(vec![match section {
        Section::Users => {
            let user = Handle::current().block_on(users::parse(admin, name()?, body))?;
            let secret = body.text("access_secret")?.filter(|secret| !secret.is_empty());
            let secret = secret.map(|secret| AccessSecret { user: user.name.clone(), secret: secret.to_owned() });
            let mut definitions = with_limits(Definition::User(user), limits::OF_USERS)?;
            definitions.extend(secret.map(Definition::AccessSecret));
            return Ok(definitions);
        }
        Section::Vhosts => {
            let (spec, tracing) = vhosts::parse(admin, name()?, body)?;
            let mut definitions = with_limits(spec, limits::OF_VHOSTS)?;
            definitions.extend(tracing);
            return Ok(definitions);
        }
        Section::Permissions => permissions::parse(body.required_text("user")?, vhost()?, body)?,
        Section::TopicPermissions => permissions::parse_topic(body.required_text("user")?, vhost()?, body)?,
        Section::GlobalParameters => parameters::parse_global(name()?, body)?,
        Section::Parameters => {
            return parameters::parse(&target.node, body.required_text("component")?, vhost()?, name()?, body);
        }
        Section::Policies => policies::parse(vhost()?, name()?, false, body)?,
        // Some exports list the broker's own exchanges, and each queue's binding to the default one.
        Section::Exchanges if exchanges::is_built_in(name()?) => return Ok(Vec::new()),
        Section::Bindings if body.required_text("source")?.is_empty() => return Ok(Vec::new()),
        Section::Exchanges => Definition::Exchange(vhost()?.into(), Arc::new(exchanges::parse(name()?, body, true)?)),
        Section::Queues => Definition::Queue(vhost()?.into(), Arc::new(queues::parse(name()?, body, true)?)),
        Section::Groups => groups::parse(vhost()?, name()?, body, &target.default_retries)?,
        Section::Bindings => {
            let name = body.required_text("destination")?.to_owned();
            let destination = match body.required_text("destination_type")? {
                "queue" => Destination::Queue(name),
                "exchange" => Destination::Exchange(name),
                _ => return Err(ApiError::bad_request("'destination_type' must be queue or exchange")),
            };
            let binding = bindings::parse(body.required_text("source")?, destination, body)?;
            Definition::Binding(vhost()?.into(), Arc::new(binding))
        }
    }])
}
