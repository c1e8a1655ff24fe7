// The publishers and consumers of a connection in the stream protocol.

import { path } from "../lib/api.js";
import { html } from "../lib/html.js";
import { Badge, Card, queueLink } from "../ui/parts.js";
import { numberColumn, Listing } from "../ui/table.js";

/** @type {Column<{queue: Named}>} */
const streamColumn = { title: "Stream", sort: "queue.name", cell: ({ queue }) => queueLink(queue.vhost, queue.name) };

/** @param {{of: Connection}} props */
export function StreamClients({ of: { vhost, name } }) {
  /** @type {Column<StreamPublisher>[]} */
  const publishers = [
    streamColumn,
    { title: "Name", sort: "reference", cell: (row) => row.reference },
    numberColumn("Published", "published"),
    numberColumn("Confirmed", "confirmed"),
    numberColumn("Refused", "errored"),
  ];
  /** @type {Column<StreamConsumer>[]} */
  const consumers = [
    streamColumn,
    { title: "Name", sort: "properties.name", cell: (row) => row.properties.name },
    {
      title: "State",
      sort: "active",
      cell: ({ active }) => html`<${Badge} tone=${active ? "good" : "warn"}>${active ? "active" : "waiting"}<//>`,
    },
    numberColumn("Consumed", "consumed"),
    numberColumn("Offset", "offset"),
    numberColumn("Lag", "offset_lag"),
    numberColumn("Credit", "credits"),
  ];
  const route = path`stream/connections/${vhost}/${name}`;
  return html`
    <${Card} title="Publishers">
      <${Listing} minor route="${route}/publishers" columns=${publishers} noun="publishers" empty="It has no publishers." />
    <//>
    <${Card} title="Consumers">
      <${Listing} minor route="${route}/consumers" columns=${consumers} noun="consumers" empty="It has no consumers." />
    <//>
  `;
}
