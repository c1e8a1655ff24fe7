// The list of topics, and one topic.

import { ensureNew, get, path, put, remove } from "../lib/api.js";
import { bytes, count, duration, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { scoped } from "../lib/session.js";
import { Browser } from "../messages/browser.js";
import { Chart } from "../ui/chart.js";
import { confirmAction, confirmDelete } from "../ui/dialog.js";
import { Choice, Field, VhostChoice } from "../ui/form.js";
import { Button, Card, Facts, link, LinkButton, loaded, Page, Tabs, Tile } from "../ui/parts.js";
import { numberColumn, Listing, vhostColumn } from "../ui/table.js";
import { GroupsOf } from "./groups.js";
import { startTrace } from "./traces.js";

const [HOUR, MIB] = [3_600_000, 1 << 20];
const FLUSHES = [
  ["sync", "Confirm once it is on the disk"],
  ["background", "Confirm at once, and sync soon after"],
];

const retention = (/** @type {Topic} */ { retention_ms, max_bytes }) =>
  [retention_ms && duration(retention_ms), max_bytes && bytes(max_bytes)].filter(Boolean).join(" or ") || "everything";

const worstLag = (/** @type {Topic} */ { groups }) => groups.reduce((most, { lag }) => Math.max(most, lag), 0);

/** @param {Topic} [existing] */
function edit(existing) {
  const hint = existing ? "Empty leaves it as it is." : "Empty takes the broker's default.";
  const body = html`
    ${!existing && html`<${Field} label="Name" name="name" required /><${VhostChoice} />`}
    <div class="columns">
      <${Field} label="Hours to keep" name="hours" type="number" min="0" step="any" hint=${hint}
        value=${existing?.retention_ms && existing.retention_ms / HOUR} />
      <${Field} label="MiB to keep" name="size" type="number" min="0" step="any" hint=${hint} value=${existing?.max_bytes && existing.max_bytes / MIB} />
    </div>
    <${Choice} label="When a message is sent" name="flush" options=${existing ? FLUSHES : [["", "The broker's default"], ...FLUSHES]} value=${existing?.flush} />
  `;
  async function act(/** @type {Values} */ values) {
    const { vhost, name } = existing ?? { vhost: values.text("vhost"), name: values.text("name") };
    const route = path`topics/${vhost}/${name}`;
    if (!existing) await ensureNew(route, `the topic ${name}`);
    await put(route, {
      retention_ms: values.number("hours", HOUR),
      max_bytes: values.number("size", MIB),
      flush: values.text("flush") || undefined,
    });
    return `${existing ? "Changed" : "Added"} the topic ${name}.`;
  }
  confirmAction({
    title: existing ? `Change ${existing.name}` : "Add a topic",
    verb: existing ? "Save" : "Add topic",
    body,
    act,
  });
}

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
    actions=${html`<${Button} icon="plus" kind="solid" onClick=${() => edit()}>Add topic<//>`}>
    <${Card}><${Listing} route=${scoped("topics")} columns=${columns} noun="topics" empty="There are no topics yet." /><//>
  <//>`;
}

/** @param {{topic: Topic}} props */
const Summary = ({ topic }) => html`
  <div class="tiles">
    <${Tile} label="Messages" value=${count(topic.messages)} note=${bytes(topic.bytes)} href="${to.topic(topic.vhost, topic.name)}/messages" />
    <${Tile} label="Worst lag" value=${count(worstLag(topic))} note="of ${plural(topic.groups.length, "group")}" />
    <${Tile} label="Delayed" value=${count(topic.delayed)} note="not due yet" />
    <${Tile} label="In transactions" value=${count(topic.half)} note="not committed yet" />
  </div>
  <${GroupsOf} topic=${topic} />
  <div class="columns">
    <${Chart} id=${to.topic(topic.vhost, topic.name)} title="Lag" source=${topic} lines=${[{ label: "Worst lag", colour: "amber", value: worstLag(topic) }]} />
    <${Card} title="Details" actions=${link(to.queue(topic.vhost, topic.name), "Consumers and bindings")}><${Facts} of=${[
      ["Vhost", topic.vhost],
      ["Keeps", retention(topic)],
      ["Partitions", count(topic.partitions)],
      ["First offset", count(topic.first_offset)],
      ["Next offset", count(topic.next_offset)],
      ["Confirms", topic.flush === "sync" ? "once it is on the disk" : "before it is on the disk"],
    ]} /><//>
  </div>
`;

/** @param {{names: string[]}} props */
export function Topic({ names: [vhost, name = "", tab = ""] }) {
  const route = path`topics/${vhost}/${name}`;
  /** @type {Live<Topic>} */
  const live = useLive((signal) => get(route, {}, signal), [route]);
  const destroy = () =>
    confirmDelete(
      "topic",
      name,
      "Its messages and groups go with it. This cannot be undone.",
      () => remove(route),
      "#/topics",
    );
  const actions = html`
    <${LinkButton} icon="send" href=${to.publish(vhost, "", name)}>Publish<//>
    <${Button} icon="activity" onClick=${() => startTrace({ vhost, name })}>Trace<//>
    <${Button} icon="pencil" onClick=${() => edit(live.data)}>Change<//>
    <${Button} icon="trash" kind="danger" onClick=${destroy}>Delete topic<//>
  `;
  const draw = (/** @type {Topic} */ topic) => html`
    <${Tabs} base=${to.topic(vhost, name)} current=${tab} tabs=${[
      ["", "Summary"],
      ["messages", "Messages", topic.messages],
    ]} />
    ${tab === "messages" ? html`<${Browser} vhost=${vhost} name=${name} kind="topic" />` : html`<${Summary} topic=${topic} />`}
  `;
  return html`<${Page} title=${name} parent=${["Topics", "#/topics"]} actions=${live.data && actions}>${loaded(live, draw)}<//>`;
}
