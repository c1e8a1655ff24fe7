// Consumer groups, each of which has a position in a topic.

import { deleting, get, path, posting, putting } from "../lib/api.js";
import { count, duration } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { scoped, useRights } from "../lib/session.js";
import { Choice, Field, NewName } from "../ui/form.js";
import { Badge, Button, Card, code, Facts, link, loaded, Page, rowTools, Tile } from "../ui/parts.js";
import { askToChange, askToDelete, showError } from "../ui/question.js";
import { Listing, none, numberColumn, vhostColumn } from "../ui/table.js";
import { PauseButton, PauseNotice } from "./flow.js";
import { Partitions } from "./partitions.js";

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
    ${kind === "time" && html`<${Field} label="Local time" name="time" data-api="time" type="datetime-local" step="1" required />`}
    ${kind === "offset" && html`<${Field} label="Offset" name="offset" data-api="offset" type="number" min="0" required />`}
  `;
}

/** @param {Values} values */
function startOf(values) {
  const kind = values.text("start");
  if (kind === "time") return { time: new Date(values.text("time")).getTime() };
  return kind === "offset" ? { offset: values.number("offset") } : { to: kind };
}

/** @param {Group} group */
const reset = (group) =>
  askToChange({
    title: `Move the group “${group.name}”`,
    verb: "Move group",
    vhost: group.vhost,
    danger: true,
    body: html`<p>Going back delivers messages again, and going forward skips them.</p><${Start} />`,
    checks: true,
    change: (values) => posting(`${routeOf(group)}/reset`, startOf(values)),
    said: ({ offset }) => `${group.name} reads on from offset ${count(offset)}.`,
  });

/** The broker's default is shown, but is not filled in: saving it would make it the group's own. */
function retryFields(/** @type {Group | undefined} */ group) {
  const [attempts, delays] = [group?.max_attempts, group?.retry_delays_ms?.map((delay) => delay / 1000).join(", ")];
  const shown = group?.default_retries === false ? "value" : "placeholder";
  return html`
    <${Field} label="Most attempts" name="attempts" data-api="max_attempts" type="number" min="1" ...${{ [shown]: attempts }}
      hint="After these, a message is dead-lettered. Empty takes the broker's default." />
    <${Field} label="Seconds before each retry" name="delays" data-api="retry_delays_ms" ...${{ [shown]: delays }}
      pattern="\\s*\\d+(\\.\\d+)?([,\\s]+\\d+(\\.\\d+)?)*\\s*" hint="Such as 10, 30, 60. Empty takes the broker's default." />
  `;
}

/** @param {Values} values */
const retriesOf = (values) => ({
  default_retries: true,
  max_attempts: values.number("attempts"),
  retry_delays_ms: values
    .text("delays")
    .match(/[\d.]+/g)
    ?.map((seconds) => Math.round(Number(seconds) * 1000)),
});

/** @param {Named} topic */
const add = ({ vhost, name: topic }) =>
  askToChange({
    title: `Add a group to ${topic}`,
    verb: "Add group",
    vhost,
    body: html`<${NewName} data-api="group" /><${Start} />${retryFields(undefined)}`,
    change: (values) =>
      putting(routeOf({ vhost, topic, name: values.text("name") }), { ...retriesOf(values), ...startOf(values) }, null),
    said: (_, values) => `Added the group ${values.text("name")}.`,
  });

/** @param {Group} shown */
const edit = (shown) =>
  get(routeOf(shown)).then(
    (/** @type {Group} */ group) =>
      askToChange({
        title: `Change ${group.name}`,
        verb: "Save",
        vhost: group.vhost,
        isEdit: true,
        body: retryFields(group),
        change: (values) => putting(routeOf(group), retriesOf(values), "*"),
        said: () => `Changed the group ${group.name}.`,
      }),
    showError,
  );

/** @type {(group: Group, leaveTo?: string) => void} */
const destroy = (group, leaveTo) =>
  askToDelete({
    title: `Delete the group “${group.name}”?`,
    verb: "Delete group",
    vhost: group.vhost,
    change: deleting(routeOf(group)),
    said: () => `Deleted the group ${group.name}.`,
    leaveTo,
  });

/** @param {Group} group */
const retries = ({ vhost, max_attempts, retry_delays_ms, dead_letter_topic: dead }) =>
  html`<span title=${retry_delays_ms?.map(duration).join(", ")}>${max_attempts && `${count(max_attempts)} attempts`}</span>
    ${dead && html`${max_attempts && ", then "}${link(`${to.topic(vhost, dead)}/messages`, dead)}`}`;

/** @type {(hasTopic: boolean, mayChange?: boolean) => (Column<Group> | false)[]} */
const columns = (hasTopic, mayChange) => [
  {
    title: "Group",
    sort: "name",
    cell: ({ vhost, topic, name, state }) =>
      html`${link(to.group(vhost, topic, name), name)}${state === "paused" && html`${" "}<${Badge} tone="warn">paused<//>`}`,
  },
  hasTopic && { title: "Topic", sort: "topic", cell: ({ vhost, topic }) => link(to.topic(vhost, topic), topic) },
  hasTopic && vhostColumn(),
  { title: "Filter", cell: (group) => code(group.filter ?? "") },
  { title: "Retries", cell: retries },
  numberColumn("Offset", "offset"),
  numberColumn("Lag", "lag"),
  numberColumn("Pending", "pending"),
  numberColumn("Consumers", "consumers"),
  !!mayChange && {
    title: "Actions",
    kind: "tools",
    cell: (
      group,
    ) => html`<${Button} icon="rotate-ccw" kind="quiet" label="Move ${group.name}" onClick=${() => reset(group)} />
      ${rowTools(
        group.name,
        () => edit(group),
        () => destroy(group),
      )}`,
  },
];

/** @param {{topic: Named, may: Rights}} props */
export const GroupsOf = ({ topic, may }) =>
  html`<${Card} title="Groups" actions=${may.configure && html`<${Button} icon="plus" onClick=${() => add(topic)}>Add group<//>`}>
    <${Listing} minor route=${path`groups/${topic.vhost}/${topic.name}`} columns=${columns(false, may.configure)} noun="groups" empty="No group reads it." />
  <//>`;

export const Groups = () =>
  html`<${Page} title="Groups" about="The members of a group share a topic's messages. Lag is how many it has yet to finish.">
    <${Card}><${Listing} route=${scoped("groups")} columns=${columns(true)} noun="groups" empty=${none("No group reads a topic yet.")} /><//>
  <//>`;

/** @param {{names: string[]}} props */
export function Group({ names: [vhost, topic = "", name = ""] }) {
  /** @type {Live<[Group, Topic]>} */
  const live = useLive(
    (signal) =>
      Promise.all([
        get(routeOf({ vhost, topic, name }), {}, signal),
        get(path`topics/${vhost}/${topic}`, { columns: "vhost,name,state,partitioned" }, signal),
      ]),
    [vhost, topic, name],
  );
  const may = useRights(vhost, { queue: topic });
  const actions = (/** @type {Group} */ group) => html`
    <${PauseButton} kind="group" of=${group} route=${routeOf(group)} />
    <${Button} icon="rotate-ccw" onClick=${() => reset(group)}>Move<//>
    <${Button} icon="pencil" onClick=${() => edit(group)}>Change<//>
    <${Button} icon="trash" kind="danger" onClick=${() => destroy(group, "#/groups")}>Delete group<//>
  `;
  const draw = (/** @type {[Group, Topic]} */ [group, own]) => html`
    <${PauseNotice} kind="group" of=${group} />
    <${PauseNotice} kind="group's topic" of=${own} />
    <div class="tiles">
      <${Tile} label="Lag" value=${count(group.lag)} note="from offset ${count(group.offset)}" />
      <${Tile} label="Pending" value=${count(group.pending)} note="held, or waiting for a retry" />
      <${Tile} label="Consumers" value=${count(group.consumers)} />
      <${Tile} label="Aged out unread" value=${count(group.unread)} note="since the start" tone=${group.unread > 0 ? "warn" : undefined} />
    </div>
    ${own.partitioned && may.read && html`<${Partitions} topic=${own} groups=${[name]} />`}
    <${Card} title="Details"><${Facts} of=${[
      ["Topic", link(to.topic(vhost, topic), topic)],
      ["Filter", code(group.filter ?? "")],
      ["Retries", group.max_attempts && html`${retries(group)}${group.default_retries && " (the broker's default)"}`],
      ["Waits", group.retry_delays_ms?.map(duration).join(", ")],
    ]} /><//>
  `;
  return html`<${Page} title=${name} vhost=${vhost} parent=${["Groups", "#/groups"]}
    actions=${live.data && may.configure && actions(live.data[0])}>${loaded(live, draw)}<//>`;
}
