// The list of queues.

import { path, putting } from "../lib/api.js";
import { duration, rate } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { defaultVhost, mayDeclare, scoped } from "../lib/session.js";
import { Check, Choice, NameField, NewName, Pairs, VhostChoice } from "../ui/form.js";
import { Badge, Button, Card, Page, queueLink } from "../ui/parts.js";
import { askToChange } from "../ui/question.js";
import { Listing, none, numberColumn, vhostColumn } from "../ui/table.js";

export const QUEUE_FIELDS = `name,vhost,type,activity,policy,operator_policy,consumers,messages,messages_ready,\
messages_unacknowledged,message_stats.publish_details,message_stats.deliver_get_details,oldest_message_at`;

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
  "fair-key": "tenant",
  "rate-limit": "50",
  "max-unacked": "20",
  "rate-limit-per-key": "5",
  "max-unacked-per-key": "2",
};

const ARGUMENTS = Object.fromEntries(
  Object.entries({ ...QUEUE_SETTINGS, "max-priority": "10", "single-active-consumer": "true" }).map(
    ([name, example]) => [`x-${name}`, example],
  ),
);

/** @type {Record<string, [Tone | undefined, string]>} What each `activity` means. */
const ACTIVITIES = {
  flowing: ["good", "Consumers take its messages"],
  idle: [undefined, "Nothing waits"],
  retrying: [undefined, "Its messages wait for their next attempt"],
  limited: [undefined, "Its messages wait for a rate limit"],
  paused: ["warn", "It delivers nothing until it is resumed"],
  degraded: ["warn", "A replica is down"],
  unread: ["warn", "Messages wait, and it has no consumer"],
  stalled: ["warn", "Messages wait, and its clients finish none"],
  "dead-lettering": ["warn", "Dead letters wait for a queue to take them"],
  redelivering: ["bad", "Consumers give messages back, and finish none"],
};

/** @param {{queue: Queue}} props */
export function Health({ queue: { activity } }) {
  const [tone, meaning] = ACTIVITIES[activity] ?? ["bad", "It delivers nothing"];
  return html`<${Badge} tone=${tone} title=${meaning}>${activity}<//>`;
}

/** @type {Column<Queue>} */
export const OLDEST = {
  title: "Oldest",
  kind: "number",
  cell: ({ oldest_message_at: time }) => time && duration(Date.now() - time),
};

function Place() {
  const [vhost, setVhost] = useState(defaultVhost());
  const [kind, setKind] = useState("");
  const kinds = [
    ["", "Are dropped, or as a policy says"],
    ["queue", "Go to a queue"],
    ["exchange", "Go to an exchange"],
  ];
  return html`
    <${VhostChoice} onChange=${(/** @type {InputOf} */ event) => setVhost(event.currentTarget.value)} />
    <${Choice} label="Type" name="type" data-api="x-queue-type" options=${[["", "The vhost's default"], "classic", "quorum", "stream"]} />
    <${Choice} label="Dead letters" name="dead" options=${kinds} value=${kind} onChange=${(/** @type {InputOf} */ event) => setKind(event.currentTarget.value)} />
    ${
      kind &&
      html`<${NameField} key=${kind} label="Dead-letter ${kind}" name="target" route=${path`${`${kind}s`}/${vhost}`} required
        data-api="x-dead-letter-exchange x-dead-letter-routing-key" />`
    }
  `;
}

/** @param {Values} values */
function declaration(values) {
  const [type, dead, target] = ["type", "dead", "target"].map(values.text);
  const all = {
    ...values.table("arguments"),
    ...(type && { "x-queue-type": type }),
    ...(dead === "queue" && { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": target }),
    ...(dead === "exchange" && { "x-dead-letter-exchange": target }),
  };
  const spec = { durable: values.flag("durable"), auto_delete: values.flag("auto_delete"), arguments: all };
  return putting(path`queues/${values.text("vhost")}/${values.text("name")}`, spec, null);
}

const declare = () =>
  askToChange({
    title: "Add a queue",
    verb: "Add queue",
    body: html`
      <${NewName} />
      <${Place} />
      <${Check} label="Durable" hint="survives a restart" name="durable" checked />
      <${Check} label="Auto-delete" hint="goes with its last consumer" name="auto_delete" />
      <${Pairs} label="Arguments" noun="argument" name="arguments" known=${ARGUMENTS} />
    `,
    checks: true,
    change: declaration,
    said: (_, values) => `Added the queue ${values.text("name")} in ${values.text("vhost")}.`,
  });

export function Queues() {
  /** @type {(Column<Queue> | false)[]} */
  const columns = [
    { title: "Name", sort: "name", cell: ({ vhost, name }) => queueLink(vhost, name) },
    vhostColumn(),
    { title: "Type", kind: "wide-only", sort: "type", cell: (queue) => queue.type },
    {
      title: "Policy",
      kind: "wide-only",
      sort: "policy",
      cell: (queue) => [queue.policy, queue.operator_policy].filter(Boolean).join(", "),
    },
    { title: "State", sort: "activity", cell: (queue) => html`<${Health} queue=${queue} />` },
    numberColumn("Ready", "messages_ready"),
    numberColumn("Unacked", "messages_unacknowledged"),
    OLDEST,
    numberColumn("Consumers", "consumers"),
    numberColumn("In", "message_stats.publish_details.rate", rate),
    numberColumn("Out", "message_stats.deliver_get_details.rate", rate),
  ];
  return html`<${Page} title="Queues" actions=${mayDeclare() && html`<${Button} icon="plus" kind="solid" onClick=${declare}>Add queue<//>`}>
    <${Card}>
      <${Listing} route=${scoped("queues")} columns=${columns} fields=${QUEUE_FIELDS} noun="queues" empty=${none("There are no queues yet.")} />
    <//>
  <//>`;
}
