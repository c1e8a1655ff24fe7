// The list of topics, and one topic.

import { deleting, get, path, putting } from "../lib/api.js";
import { bytes, count, duration, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { mayDeclare, scoped, useRights } from "../lib/session.js";
import { Browser } from "../messages/browser.js";
import { Chart, pastOf, RatesChart, useSamplesQuery } from "../ui/chart.js";
import { Check, Choice, Field, NewName, VhostChoice } from "../ui/form.js";
import { Button, Card, Facts, link, LinkButton, loaded, Page, Tabs, Tile } from "../ui/parts.js";
import { askToChange, askToDelete, showError } from "../ui/question.js";
import { Listing, none, numberColumn, vhostColumn } from "../ui/table.js";
import { PauseButton, PauseNotice } from "./flow.js";
import { GroupsOf } from "./groups.js";
import { Partitions } from "./partitions.js";
import { startTrace } from "./traces.js";

const [HOUR, MIB] = [3_600_000, 1 << 20];
const FLUSHES = [
  ["sync", "Confirm once it is on the disk"],
  ["background", "Confirm at once, and sync soon after"],
];

/** How many groups have columns in the table of partitions. */
const MAX_GROUP_COLUMNS = 4;

const retention = (/** @type {Topic} */ { retention_ms, max_bytes }) =>
  [retention_ms != null && duration(retention_ms), max_bytes != null && bytes(max_bytes)]
    .filter(Boolean)
    .join(" or ") || "everything";
const worstLag = (/** @type {Topic} */ { groups }) => groups.reduce((most, { lag }) => Math.max(most, lag), 0);
const routeOf = (/** @type {Named} */ { vhost, name }) => path`topics/${vhost}/${name}`;

/** @param {Topic} [topic] */
const settings = (topic) => html`
  <div class="columns">
    <${Field} label="Hours to keep" name="hours" data-api="retention retention_ms" type="number" min="0" step="any"
      placeholder=${topic ? "For ever" : "The broker's default"} value=${topic?.retention_ms == null ? "" : topic.retention_ms / HOUR} />
    <${Field} label="MiB to keep" name="size" data-api="max_bytes" type="number" min="0" step="any" placeholder="No limit"
      value=${topic?.max_bytes == null ? "" : topic.max_bytes / MIB} />
  </div>
  ${!topic && html`<${Check} label="Keep messages for ever" hint="unless hours are given" name="forever" />`}
  <${Field} label="Partitions" name="partitions" data-api="partitions" type="number" min="1" placeholder="As its clients ask"
    value=${topic?.partitioned ? topic.partitions : ""} hint="For clients of RocketMQ's remoting protocol." />
  <${Choice} label="When a message is sent" name="flush" options=${topic ? FLUSHES : [["", "The broker's default"], ...FLUSHES]} value=${topic?.flush} />
`;

/** Only what the user has changed is sent: the rest may come from a policy, and must not become the topic's own. */
function changesIn(/** @type {Values} */ values) {
  const seconds = values.number("hours", HOUR / 1000);
  return {
    retention_ms:
      values.isChanged("hours") || values.flag("forever")
        ? seconds == null
          ? "unlimited"
          : seconds * 1000
        : undefined,
    max_bytes: values.isChanged("size") ? (values.number("size", MIB) ?? "unlimited") : undefined,
    partitions: values.isChanged("partitions") ? values.number("partitions") : undefined,
    flush: values.isChanged("flush") ? values.text("flush") : undefined,
  };
}

/** What it keeps is read back, since a policy may keep less than was asked for. */
const saved = (/** @type {string} */ verb, /** @type {Named} */ named) =>
  get(routeOf(named)).then(
    (topic) => `${verb} the topic ${named.name} in ${named.vhost}. It keeps ${retention(topic)}.`,
    () => `${verb} the topic ${named.name} in ${named.vhost}.`,
  );

function add() {
  const named = (/** @type {Values} */ values) => ({ vhost: values.text("vhost"), name: values.text("name") });
  askToChange({
    title: "Add a topic",
    verb: "Add topic",
    body: html`<${NewName} data-api="topic" /><${VhostChoice} />${settings()}`,
    change: (values) => putting(routeOf(named(values)), changesIn(values), null),
    said: (_, values) => saved("Added", named(values)),
  });
}

/** @param {Named} named */
const edit = (named) =>
  get(routeOf(named)).then(
    (topic) =>
      askToChange({
        title: `Change ${named.name}`,
        verb: "Save",
        vhost: named.vhost,
        isEdit: true,
        body: settings(topic),
        checks: true,
        change: (values) => putting(routeOf(named), changesIn(values), "*"),
        said: () => saved("Changed", named),
      }),
    showError,
  );

export function Topics() {
  /** @type {(Column<Topic> | false)[]} */
  const columns = [
    { title: "Name", sort: "name", cell: ({ vhost, name }) => link(to.topic(vhost, name), name) },
    vhostColumn(),
    { title: "Keeps", cell: retention },
    numberColumn("Messages", "messages"),
    numberColumn("Size", "bytes", bytes),
    numberColumn("Delayed", "delayed"),
    { title: "Groups", kind: "number", cell: (topic) => count(topic.groups.length) },
    { title: "Worst lag", kind: "number", cell: (topic) => count(worstLag(topic)) },
  ];
  return html`<${Page} title="Topics" about="A topic is a stream: it keeps its messages, and each group reads them at its own pace."
    actions=${mayDeclare() && html`<${Button} icon="plus" kind="solid" onClick=${add}>Add topic<//>`}>
    <${Card}><${Listing} route=${scoped("topics")} columns=${columns} noun="topics" empty=${none("There are no topics yet.")} /><//>
  <//>`;
}

/** @param {{topic: Topic, stream: Queue, may: Rights}} props */
function Summary({ topic, stream, may }) {
  const base = to.topic(topic.vhost, topic.name);
  const shown = topic.groups.slice(0, MAX_GROUP_COLUMNS).map(({ name }) => name);
  const more = topic.groups.length > shown.length && "Each of the other groups shows its partitions on its own page.";
  const lag = { label: "Worst lag", colour: "amber", value: worstLag(topic), past: pastOf(stream.worst_lag_details) };
  return html`
    <div class="tiles">
      <${Tile} label="Messages" value=${count(topic.messages)} note=${bytes(topic.bytes)} href="${base}/messages" />
      <${Tile} label="Worst lag" value=${count(worstLag(topic))} note="of ${plural(topic.groups.length, "group")}" />
      <${Tile} label="Delayed" value=${count(topic.delayed)} note="not due yet" href="${base}/delayed" />
      <${Tile} label="In transactions" value=${count(topic.half)} note="not committed yet" />
    </div>
    <${GroupsOf} topic=${topic} may=${may} />
    ${topic.partitioned && may.read && html`<${Partitions} topic=${topic} groups=${shown} note=${more} />`}
    <div class="columns"><${RatesChart} of=${stream} /><${Chart} title="Lag" source=${topic} lines=${[lag]} /></div>
    <${Card} title="Details" actions=${link(to.queue(topic.vhost, topic.name), "Consumers and bindings")}><${Facts} of=${[
      ["Keeps", retention(topic)],
      ["Policy", [stream.policy, stream.operator_policy].filter(Boolean).join(", ")],
      [
        "Partitions",
        topic.partitioned ? count(topic.partitions) : "none, until a client of RocketMQ's remoting protocol uses it",
      ],
      ["First offset", count(topic.first_offset)],
      ["Next offset", count(topic.next_offset)],
      ["Confirms", topic.flush === "sync" ? "once it is on the disk" : "before it is on the disk"],
    ]} /><//>
  `;
}

/** @param {{names: string[]}} props */
export function Topic({ names: [vhost, name = "", tab = ""] }) {
  const route = routeOf({ vhost, name });
  const query = { ...useSamplesQuery(), columns: "message_stats,worst_lag_details,policy,operator_policy" };
  /** @type {Live<[Topic, Queue]>} */
  const live = useLive(
    async (signal) => [await get(route, {}, signal), await get(path`queues/${vhost}/${name}`, query, signal)],
    [route, query.lengths_age],
  );
  const may = useRights(vhost, { queue: name });
  const mayPublish = useRights(vhost, { exchange: "amq.default" }).write;
  const destroy = () =>
    askToDelete({
      title: `Delete the topic “${name}”?`,
      verb: "Delete topic",
      vhost,
      change: deleting(route),
      said: ({ messages }) => `Deleted the topic ${name} in ${vhost}, with ${plural(messages, "message")}.`,
      leaveTo: "#/topics",
    });

  const actions = html`
    ${mayPublish && html`<${LinkButton} icon="send" href=${to.publish(vhost, "", name)}>Publish<//>`}
    ${may.read && html`<${Button} icon="activity" onClick=${() => startTrace({ vhost, name })}>Trace<//>`}
    ${may.configure && live.data && html`<${PauseButton} kind="topic" of=${live.data[0]} />`}
    ${may.configure && html`<${Button} icon="pencil" onClick=${() => edit({ vhost, name })}>Change<//>`}
    ${may.configure && html`<${Button} icon="trash" kind="danger" onClick=${destroy}>Delete topic<//>`}
  `;
  const kind = { messages: "topic", delayed: "delayed-in-topic" }[tab];
  const draw = (/** @type {[Topic, Queue]} */ [topic, stream]) => html`
    <${PauseNotice} kind="topic" of=${topic} />
    <${Tabs} base=${to.topic(vhost, name)} current=${tab} tabs=${[
      ["", "Summary"],
      ["messages", "Messages", topic.messages],
      ["delayed", "Delayed messages", topic.delayed],
    ]} />
    ${
      kind
        ? html`<${Browser} key=${kind} vhost=${vhost} name=${name} kind=${kind} mayPublish=${may.write} />`
        : html`<${Summary} topic=${topic} stream=${stream} may=${may} />`
    }
  `;
  return html`<${Page} title=${name} vhost=${vhost} parent=${["Topics", "#/topics"]} actions=${live.data && actions}>${loaded(live, draw)}<//>`;
}
