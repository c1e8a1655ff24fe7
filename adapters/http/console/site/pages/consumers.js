// The table of consumers, as other pages show it.

import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { to } from "../lib/router.js";
import { Badge, Card, code, link, pairs, queueLink } from "../ui/parts.js";
import { Table } from "../ui/table.js";

const MAX_SHOWN = 200;

/** @param {{of: Consumer[], on: "queue" | "channel"}} props */
export function Consumers({ of, on }) {
  /** @type {Column<Consumer>[]} */
  const columns = [
    on === "queue"
      ? {
          title: "Connection",
          cell: ({ channel_details: { connection_name: name } }) => link(to.connection(name), name),
        }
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
    { title: "Arguments", cell: (consumer) => pairs(consumer.arguments) },
  ];
  const title = of.length > MAX_SHOWN ? `Consumers: ${MAX_SHOWN} of ${count(of.length)}` : "Consumers";
  return html`<${Card} title=${title}><${Table} columns=${columns} rows=${of.slice(0, MAX_SHOWN)} empty="It has no consumers." /><//>`;
}
