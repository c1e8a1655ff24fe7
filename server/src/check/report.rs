//! The findings of `crossdock check`, as text and as JSON.

use crossdock_cli::{bytes, escape_line, plural, timestamp};
use crossdock_core::check::{Findings, Holder, Loss, RECOVERY_VHOST};
use serde_json::{Value as Json, json};

pub(super) fn to_text(findings: &Findings) -> String {
    let Findings { queues, messages, damage, losses, returning, recovered, changes, .. } = findings;
    let intact =
        format!("{} ({}) in {}", plural(*messages, "message"), bytes(findings.bytes), plural(*queues, "queue"));
    if findings.is_sound() {
        return format!("Sound: {intact}.");
    }
    let mut unknown = Vec::new();
    if findings.has_gap {
        unknown.push("Part of the log cannot be replayed. Declarations and acknowledgements in that part are lost,");
        unknown.push("and so is any message there whose own bytes are damaged. Later stream offsets may shift.");
    }
    if findings.has_lost_index {
        unknown.push("The index is made again from what is left of the log. Acknowledged messages may come again.");
        unknown.push("Groups, MQTT subscriptions, retained messages and older definitions may be gone.");
    }
    let again = |(holder, count): &(Holder, u64)| format!("{}: up to {}", name(holder), plural(*count, "message"));
    let kept = |(queue, count): &(String, u64)| format!("queue '{queue}': {}", plural(*count, "message"));
    let sections: [(String, Vec<String>); 6] = [
        ("Damaged files".into(), damage.iter().map(|(file, problem)| format!("{file}: {problem}")).collect()),
        ("Lost messages".into(), losses.iter().flat_map(describe_loss).collect()),
        ("Not known exactly".into(), unknown.into_iter().map(String::from).collect()),
        ("Acknowledged, but delivered again".into(), returning.iter().map(again).collect()),
        (
            format!("Intact but of no known queue, so kept in vhost '{RECOVERY_VHOST}'"),
            recovered.iter().map(kept).collect(),
        ),
        ("Changes to definitions".into(), changes.clone()),
    ];
    let mut text = String::new();
    for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!(
            "{title}:\n{}\n",
            lines.iter().map(|line| format!("  {}\n", escape_line(line))).collect::<String>()
        );
    }
    let none_lost = if losses.is_empty() && !findings.has_gap { " No message is lost." } else { "" };
    format!("{text}Intact: {intact}.{none_lost}")
}

fn name(holder: &Holder) -> String {
    format!(
        "{} '{}' in vhost '{}'",
        if holder.is_exchange { "delayed exchange" } else { "queue" },
        holder.name,
        holder.vhost
    )
}

fn describe_loss(loss: &Loss) -> [String; 2] {
    let span = |first: String, last: String| if first == last { first } else { format!("{first} to {last}") };
    let arrived = loss
        .arrived
        .map(|(first, last)| format!(", {}, arrived {}", bytes(loss.bytes), span(timestamp(first), timestamp(last))));
    let count = plural(loss.messages, "message");
    let at = span(loss.first.to_string(), loss.last.to_string());
    [format!("{}: {count} at {at}{}", name(&loss.holder), arrived.unwrap_or_default()), format!("  {}", loss.problem)]
}

pub(super) fn to_json(findings: &Findings, repaired: bool) -> Json {
    let of = |holder: &Holder, mut row: Json| {
        row["vhost"] = json!(holder.vhost);
        row[if holder.is_exchange { "exchange" } else { "queue" }] = json!(holder.name);
        row
    };
    let loss = |loss: &Loss| {
        let row = json!({
            "first": loss.first.to_string(), "last": loss.last.to_string(), "messages": loss.messages,
            "bytes": loss.bytes, "arrived": loss.arrived, "problem": loss.problem,
        });
        of(&loss.holder, row)
    };
    let recovered =
        |(queue, count): &(String, u64)| json!({ "vhost": RECOVERY_VHOST, "queue": queue, "messages": count });
    json!({
        "sound": findings.is_sound(),
        "repaired": repaired,
        "intact": { "queues": findings.queues, "messages": findings.messages, "bytes": findings.bytes },
        "damage": findings.damage.iter().map(|(file, problem)| json!({ "file": file, "problem": problem })).collect::<Json>(),
        "lost": findings.losses.iter().map(loss).collect::<Json>(),
        "log_has_gap": findings.has_gap,
        "index_lost": findings.has_lost_index,
        "returning": findings.returning.iter().map(|(holder, count)| of(holder, json!({ "messages": count }))).collect::<Json>(),
        "recovered": findings.recovered.iter().map(recovered).collect::<Json>(),
        "changes": findings.changes,
    })
}
