// The list of queues.

import { ensureNew, path, put } from "../lib/api.js";
import { duration, rate, rateOf } from "../lib/format.js";
import { html } from "../lib/html.js";
import { scoped } from "../lib/session.js";
import { confirmAction } from "../ui/dialog.js";
import { Check, Choice, Field, Pairs, VhostChoice } from "../ui/form.js";
import { Badge, Button, Card, Page, queueLink } from "../ui/parts.js";
import { numberColumn, Listing, vhostColumn } from "../ui/table.js";

export const QUEUE_FIELDS = `name,vhost,type,state,consumers,messages,messages_ready,messages_unacknowledged,\
message_stats.publish_details,message_stats.deliver_get_details,message_stats.ack_details,\
message_stats.redeliver_details,oldest_message_at,members,online,messages_dlx`;

/** The settings of a queue, as a policy names them, each with an example. */
export const QUEUE_SETTINGS = {
  "message-ttl": "60000",
  expires: "1800000",
  "max-length": "100000",
  "max-length-bytes": "1073741824",
  overflow: "reject-publish",
  "dead-letter-exchange": "failed",
  "dead-letter-routing-key": "orders",
  "delivery-limit": "5",
  "retry-delays": "[1000, 10000, 60000]",
  "consumer-timeout": "300000",
  "max-age": "7D",
  "dedup-window": "60000",
  "order-key": "customer",
};

const ARGUMENTS = Object.fromEntries(
  Object.entries({ ...QUEUE_SETTINGS, "max-priority": "10", "single-active-consumer": "true" }).map(
    ([name, example]) => [`x-${name}`, example],
  ),
);

/**
 * Classifies a queue by whether its messages move. The command line uses the same words.
 * @param {Queue} queue
 * @returns {[string, Tone | undefined, string]}
 */
function healthOf(queue) {
  const { state, type, consumers, messages, members = [], online = [] } = queue;
  const [out, acks, again] = [
    rateOf(queue, "deliver_get_details"),
    rateOf(queue, "ack_details"),
    rateOf(queue, "redeliver_details"),
  ];
  if (state !== "running") return [state, "bad", "It delivers nothing"];
  if (online.length < members.length) return ["degraded", "warn", "A replica is down"];
  if (again > 0 && acks === 0 && messages > 0)
    return ["redelivering", "bad", "Consumers give messages back, and finish none"];
  if (out > 0 || acks > 0) return ["flowing", "good", "Consumers take its messages"];
  if (messages === 0 || type === "stream") return ["idle", undefined, "Nothing waits"];
  if (messages === queue.messages_dlx) return ["dead-lettering", "warn", "Dead letters wait for a queue to take them"];
  if (consumers === 0) return ["unread", "warn", "Messages wait, and it has no consumer"];
  return ["stalled", "warn", "Messages wait, and its consumers take none"];
}

/** @param {{queue: Queue}} props */
export function Health({ queue }) {
  const [word, tone, meaning] = healthOf(queue);
  return html`<${Badge} tone=${tone} title=${meaning}>${word}<//>`;
}

/** @type {Column<Queue>} */
export const OLDEST = {
  title: "Oldest",
  kind: "number",
  cell: ({ oldest_message_at: time }) => time && duration(Date.now() - time),
};

function declare() {
  const body = html`
    <${Field} label="Name" name="name" required />
    <${VhostChoice} />
    <${Choice} label="Type" name="type" options=${[["", "The vhost's default"], "classic", "quorum", "stream"]} />
    <${Check} label="Durable" hint="survives a restart" name="durable" checked />
    <${Check} label="Auto-delete" hint="goes with its last consumer" name="auto_delete" />
    <${Pairs} label="Arguments" noun="argument" name="arguments" known=${ARGUMENTS} />
  `;
  async function act(/** @type {Values} */ values) {
    const [name, type] = [values.text("name"), values.text("type")];
    const route = path`queues/${values.text("vhost")}/${name}`;
    await ensureNew(route, `the queue ${name}`);
    const all = { ...values.table("arguments"), ...(type && { "x-queue-type": type }) };
    await put(route, { durable: values.flag("durable"), auto_delete: values.flag("auto_delete"), arguments: all });
    return `Added the queue ${name}.`;
  }
  confirmAction({ title: "Add a queue", verb: "Add queue", body, act });
}

export function Queues() {
  /** @type {(Column<Queue> | false)[]} */
  const columns = [
    { title: "Name", sort: "name", cell: ({ vhost, name }) => queueLink(vhost, name) },
    vhostColumn(),
    { title: "Type", sort: "type", cell: (queue) => queue.type },
    { title: "State", cell: (queue) => html`<${Health} queue=${queue} />` },
    numberColumn("Ready", "messages_ready"),
    numberColumn("Unacked", "messages_unacknowledged"),
    OLDEST,
    numberColumn("Consumers", "consumers"),
    numberColumn("In", "message_stats.publish_details.rate", rate),
    numberColumn("Out", "message_stats.deliver_get_details.rate", rate),
  ];
  return html`<${Page} title="Queues" actions=${html`<${Button} icon="plus" kind="solid" onClick=${declare}>Add queue<//>`}>
    <${Card}>
      <${Listing} route=${scoped("queues")} columns=${columns} fields=${QUEUE_FIELDS} noun="queues" empty="There are no queues yet." />
    <//>
  <//>`;
}
