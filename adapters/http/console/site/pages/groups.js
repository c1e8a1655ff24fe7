// Consumer groups, each of which has a position in a topic.

import { ensureNew, path, post, put, remove } from "../lib/api.js";
import { count, duration } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { to } from "../lib/router.js";
import { scoped } from "../lib/session.js";
import { confirmAction, confirmDelete } from "../ui/dialog.js";
import { Choice, Field } from "../ui/form.js";
import { Button, Card, code, link, Page, rowTools } from "../ui/parts.js";
import { numberColumn, Listing, vhostColumn } from "../ui/table.js";

const STARTS = [
  ["first", "The oldest message"],
  ["next", "The next message to come"],
  ["time", "A time"],
  ["offset", "An offset"],
];

const routeOf = (/** @type {Named & {topic: string}} */ { vhost, topic, name }) =>
  path`groups/${vhost}/${topic}/${name}`;

function Start() {
  const [kind, setKind] = useState("first");
  return html`
    <${Choice} label="Read on from" name="start" options=${STARTS} value=${kind} onChange=${(/** @type {InputOf} */ event) => setKind(event.currentTarget.value)} />
    ${kind === "time" && html`<${Field} label="Local time" name="time" type="datetime-local" step="1" required />`}
    ${kind === "offset" && html`<${Field} label="Offset" name="offset" type="number" min="0" required />`}
  `;
}

/** @param {Values} values */
function startOf(values) {
  const kind = values.text("start");
  if (kind === "time") return { time: new Date(values.text("time")).getTime() };
  return kind === "offset" ? { offset: values.number("offset") } : { to: kind };
}

/** @param {Group} group */
function reset(group) {
  const body = html`<p>Going back delivers messages again, and going forward skips them.</p><${Start} />`;
  async function act(/** @type {Values} */ values) {
    const { offset } = await post(`${routeOf(group)}/reset`, startOf(values));
    return `${group.name} reads on from offset ${count(offset)}.`;
  }
  confirmAction({ title: `Move the group ${group.name}`, verb: "Move group", danger: true, body, act });
}

/** @type {(vhost: string, topic: string, existing?: Group) => void} */
function edit(vhost, topic, existing) {
  const body = html`
    ${!existing && html`<${Field} label="Name" name="name" required /><${Start} />`}
    <${Field} label="Most attempts" name="attempts" type="number" min="1" value=${existing?.max_attempts} hint="After these, a message is dead-lettered." />
    <${Field} label="Seconds before each retry" name="delays" pattern="\\s*\\d+(\\.\\d+)?([,\\s]+\\d+(\\.\\d+)?)*\\s*" placeholder="10, 30, 60"
      value=${existing?.retry_delays_ms?.map((delay) => delay / 1000).join(", ")} />
  `;
  async function act(/** @type {Values} */ values) {
    const name = existing?.name ?? values.text("name");
    const route = routeOf({ vhost, topic, name });
    if (!existing) await ensureNew(route, `the group ${name}`);
    const retry_delays_ms = values
      .text("delays")
      .match(/[\d.]+/g)
      ?.map((seconds) => Math.round(Number(seconds) * 1000));
    await put(route, { max_attempts: values.number("attempts"), retry_delays_ms, ...(!existing && startOf(values)) });
    return `${existing ? "Changed" : "Added"} the group ${name}.`;
  }
  confirmAction({
    title: existing ? `Change ${existing.name}` : "Add a group",
    verb: existing ? "Save" : "Add group",
    body,
    act,
  });
}

const destroy = (/** @type {Group} */ group) =>
  confirmDelete("group", group.name, "Its position is forgotten. The topic keeps its messages.", () =>
    remove(routeOf(group)),
  );

/** @param {Group} group */
const retries = ({ vhost, max_attempts, retry_delays_ms, dead_letter_topic: dead }) =>
  html`<span title=${retry_delays_ms?.map(duration).join(", ")}>${max_attempts && `${count(max_attempts)} attempts`}</span>
    ${dead && html`${max_attempts && ", then "}${link(`${to.topic(vhost, dead)}/messages`, dead)}`}`;

/** @type {(hasTopic: boolean) => (Column<Group> | false)[]} */
const columns = (hasTopic) => [
  { title: "Group", sort: "name", cell: (group) => group.name },
  hasTopic && { title: "Topic", sort: "topic", cell: ({ vhost, topic }) => link(to.topic(vhost, topic), topic) },
  hasTopic && vhostColumn(),
  { title: "Filter", cell: (group) => code(group.filter ?? "") },
  { title: "Retries", cell: retries },
  numberColumn("Offset", "offset"),
  numberColumn("Lag", "lag"),
  numberColumn("Pending", "pending"),
  numberColumn("Consumers", "consumers"),
  {
    title: "Actions",
    kind: "tools",
    cell: (
      group,
    ) => html`<${Button} icon="rotate-ccw" kind="quiet" label="Move ${group.name}" onClick=${() => reset(group)} />
      ${rowTools(
        group.name,
        () => edit(group.vhost, group.topic, group),
        () => destroy(group),
      )}`,
  },
];

/** @param {{topic: Named}} props */
export const GroupsOf = ({ topic: { vhost, name } }) =>
  html`<${Card} title="Groups" actions=${html`<${Button} icon="plus" onClick=${() => edit(vhost, name)}>Add group<//>`}>
    <${Listing} minor route=${path`groups/${vhost}/${name}`} columns=${columns(false)} noun="groups" empty="No group reads it." />
  <//>`;

export const Groups = () =>
  html`<${Page} title="Groups" about="The members of a group share a topic's messages. Lag is how many it has yet to finish.">
    <${Card}><${Listing} route=${scoped("groups")} columns=${columns(true)} noun="groups" empty="No group reads a topic yet." /><//>
  <//>`;
