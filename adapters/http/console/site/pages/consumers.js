// The tables of consumers and of those who hold messages, as other pages show them.

import { path } from "../lib/api.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Badge, Card, clientLink, code, pairs, queueLink, when } from "../ui/parts.js";
import { Listing, numberColumn, Table } from "../ui/table.js";

const MAX_SHOWN = 200;

/** @type {(a: Consumer, b: Consumer) => number} */
const byUnacked = (a, b) => Math.sign(b.messages_unacknowledged) - Math.sign(a.messages_unacknowledged);

/** @param {{of: Consumer[], on: "queue" | "channel"}} props */
export function Consumers({ of, on }) {
  /** @type {Column<Consumer>[]} */
  const columns = [
    on === "queue"
      ? { title: "Client", cell: ({ channel_details: own }) => clientLink({ ...own, name: own.connection_name }) }
      : { title: "Queue", cell: ({ queue }) => queueLink(queue.vhost, queue.name) },
    { title: "Tag", cell: (consumer) => code(consumer.consumer_tag) },
    {
      title: "State",
      cell: ({ active }) => html`<${Badge} tone=${active ? "good" : undefined}>${active ? "active" : "waiting"}<//>`,
    },
    { title: "Acks", cell: (consumer) => (consumer.ack_required ? "manual" : "automatic") },
    {
      title: "Prefetch",
      kind: "number",
      cell: ({ prefetch_count }) => (prefetch_count ? count(prefetch_count) : "any"),
    },
    { title: "Unacked", kind: "number", cell: (consumer) => count(consumer.messages_unacknowledged) },
    { title: "Arguments", cell: (consumer) => pairs(consumer.arguments) },
  ];
  const title = of.length > MAX_SHOWN ? `Consumers: ${MAX_SHOWN} of ${count(of.length)}` : "Consumers";
  return html`<${Card} title=${title}><${Table} columns=${columns} rows=${of.toSorted(byUnacked).slice(0, MAX_SHOWN)} empty="It has no consumers." /><//>`;
}

/** @type {Column<Holder>[]} */
const HOLDERS = [
  { title: "Client", cell: (holder) => clientLink(holder.connection) },
  { title: "By", cell: ({ consumer_tag: tag }) => (tag ? html`the consumer ${code(tag)}` : "fetching") },
  numberColumn("Unacked", "messages"),
  { title: "Oldest taken", sort: "since", cell: (holder) => when(holder.since) },
];

/** Unlike the consumers, these include clients that have fetched, and consumers that have been cancelled. */
export const Holders = (/** @type {Named} */ { vhost, name }) =>
  html`<${Card} title="Who holds its unacked messages">
    <${Listing} minor route=${path`queues/${vhost}/${name}/holders`} columns=${HOLDERS} noun="holders" empty="No client holds any." />
  <//>`;
