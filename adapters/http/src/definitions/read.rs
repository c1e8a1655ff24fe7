//! From the text of a definitions file to definitions, one entry at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossdock_core::admin::{AccessSecret, Admin, Definition};
use crossdock_core::topics::RetryPolicy;
use crossdock_core::{Destination, Error};
use serde_json::error::Category;
use serde_json::value::RawValue;
use tokio::runtime::Handle;

use crate::api::{bindings, exchanges, groups, limits, parameters, permissions, policies, queues, users, vhosts};
use crate::body::{Object, not_json};
use crate::node::Node;
use crate::problem::{Problem, Result};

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

/// What RabbitMQ writes about the one vhost that a file came from. It does not import them either.
const ABOUT_THE_SOURCE: [&str; 2] = ["limits", "metadata"];

/// Where an entry stands, and its name if it has one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Entry(Section, usize, Option<Box<str>>);

#[derive(Default)]
pub(super) struct Reading {
    pub definitions: Vec<Definition>,
    /// For each of the definitions.
    origins: Vec<Entry>,
    problems: Vec<(Entry, String)>,
    /// With the reason for each.
    passed_over: Vec<(Entry, String)>,
}

/// What the entries of a file are read against.
pub(super) struct Target {
    pub admin: Admin,
    pub node: Arc<Node>,
    /// All goes there, whatever the entries say.
    pub vhost: Option<String>,
    pub default_retries: RetryPolicy,
}

fn sections(text: &str) -> Result<Vec<(Section, Vec<&RawValue>)>> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(|error| match error.classify() {
        Category::Data => Problem::bad("definitions must be a JSON object"),
        _ => not_json(error),
    })?;
    let mut sections = Vec::new();
    for (name, raw) in fields.iter().filter(|(name, _)| !ABOUT_THE_SOURCE.contains(&name.as_str())) {
        let entries = serde_json::from_str::<Option<Vec<&RawValue>>>(raw.get()).map(Option::unwrap_or_default);
        match (SECTIONS.iter().find(|known| known.0 == name), entries) {
            (Some(&(_, section)), Ok(entries)) => sections.push((section, entries)),
            (Some(_), Err(_)) => return Err(Problem::bad(format!("'{name}' must be a list"))),
            (None, Ok(entries)) if !entries.is_empty() => {
                let known = SECTIONS.map(|known| known.0).join(", ");
                return Err(Problem::bad(format!("there is no section '{name}': there are {known}")));
            }
            (None, _) => {}
        }
    }
    if sections.is_empty() && !fields.is_empty() {
        return Err(Problem::bad("this is not a definitions file: it has no list such as 'queues' or 'users'"));
    }
    Ok(sections)
}

pub(super) fn has_users(text: &str) -> Result<bool> {
    Ok(sections(text)?.iter().any(|(section, entries)| *section == Section::Users && !entries.is_empty()))
}

impl Reading {
    /// Blocks, also while it hashes passwords that are given in the clear.
    pub(super) fn of(target: &Target, text: &str) -> Result<Self> {
        let mut reading = Self::default();
        for (section, entries) in sections(text)? {
            entries.iter().enumerate().for_each(|(index, raw)| reading.add(target, section, index, raw));
        }
        Ok(reading)
    }

    fn add(&mut self, target: &Target, section: Section, index: usize, raw: &RawValue) {
        let body = Object::parse(raw.get());
        let name = body.as_ref().ok().and_then(|body| {
            ["name", "user", "destination"].iter().find_map(|field| body.text(field).ok().flatten()).map(Box::from)
        });
        let entry = Entry(section, index, name);
        match body.and_then(|body| parse(target, section, &body)) {
            Ok(definitions) if definitions.iter().any(Definition::is_of_reserved_queue) => {
                self.passed_over.push((entry, "the prefix 'amq.' is reserved".into()));
            }
            Ok(definitions) => {
                self.origins.extend(std::iter::repeat_n(entry, definitions.len()));
                self.definitions.extend(definitions);
            }
            Err(problem) => self.problems.push((entry, problem.reason)),
        }
    }

    pub(super) fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    /// Takes problems by the index of their definition.
    pub(super) fn blame(&mut self, problems: Vec<(usize, Error)>) {
        let found = problems.into_iter().map(|(index, error)| (self.origins[index].clone(), error.to_string()));
        self.problems.extend(found);
    }

    /// Takes definitions out by their index.
    pub(super) fn pass_over(&mut self, conflicts: Vec<(usize, Error)>) {
        let mut conflicts = BTreeMap::from_iter(conflicts);
        let all = std::mem::take(&mut self.definitions).into_iter().zip(std::mem::take(&mut self.origins));
        for (index, (definition, entry)) in all.enumerate() {
            match conflicts.remove(&index) {
                Some(error) => self.passed_over.push((entry, error.to_string())),
                None => {
                    self.definitions.push(definition);
                    self.origins.push(entry);
                }
            }
        }
    }

    /// Names what is passed over, if anything is.
    pub(super) fn remarks(&mut self) -> Option<String> {
        (!self.passed_over.is_empty()).then(|| name_each(&mut self.passed_over))
    }

    pub(super) fn refusal(mut self, outcome: &str) -> Problem {
        Problem::bad(format!("{outcome}; these entries cannot be honoured: {}", name_each(&mut self.problems)))
    }
}

fn name_each(problems: &mut Vec<(Entry, String)>) -> String {
    problems.sort();
    problems.dedup();
    let describe = |(Entry(section, index, name), problem): &(Entry, String)| {
        let name = name.as_ref().map(|name| format!(" '{name}'")).unwrap_or_default();
        format!("{}[{index}]{name}: {problem}", SECTIONS[*section as usize].0)
    };
    let mut named: Vec<_> = problems.iter().take(MAX_NAMED_PROBLEMS).map(describe).collect();
    named.extend((problems.len() > named.len()).then(|| format!("and {} more", problems.len() - named.len())));
    named.join("; ")
}

fn parse(target: &Target, section: Section, body: &Object) -> Result<Vec<Definition>> {
    let (admin, into) = (&target.admin, target.vhost.as_deref());
    if into.is_some() && section < Section::Parameters {
        return Err(Problem::bad("it does not belong to one vhost: import this file at /api/definitions"));
    }
    let name = || body.required_text("name");
    let vhost = || {
        let hint = || Problem::bad("'vhost' is missing: import the file of one vhost at /api/definitions/VHOST");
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
                _ => return Err(Problem::bad("'destination_type' must be queue or exchange")),
            };
            let binding = bindings::parse(body.required_text("source")?, destination, body)?;
            Definition::Binding(vhost()?.into(), Arc::new(binding))
        }
    }])
}
