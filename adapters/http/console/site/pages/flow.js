// Flow control, as the pages of queues, topics and groups show it: pauses, limits and tenants.

import { get, path, putting } from "../lib/api.js";
import { count, duration, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { Button, Card, code, loaded, Notice } from "../ui/parts.js";
import { askToChange } from "../ui/question.js";
import { Table } from "../ui/table.js";

/** @type {Record<string, string>} What each `waiting_for` means. */
const CAUSES = {
  pause: "the end of its pause",
  rate_limit: "its rate limit",
  max_unacked: "an acknowledgement, at its limit of unacked messages",
  rate_limit_per_key: "the rate limit of each tenant",
  max_unacked_per_key: "an acknowledgement, at each tenant's limit of unacked messages",
  retry_delay: "a retry delay",
  consumers: "a consumer with room",
};

/** @type {Record<string, string>} The limit that a tenant is at. */
const TENANT_CAUSES = { rate_limit_per_key: "its rate limit", max_unacked_per_key: "an acknowledgement" };

/** @typedef {{kind: string, of: Named & {state: string}, route?: string}} Pausable */

/** @param {Pausable} props */
export function PauseButton({ kind, of: { vhost, name, state }, route = path`queues/${vhost}/${name}` }) {
  const isPaused = state === "paused";
  const verb = isPaused ? "Resume" : "Pause";
  const effect = isPaused
    ? "Deliveries start again at once."
    : "Deliveries stop until it is resumed, also after a restart. Publishers go on, consumers stay connected and can acknowledge, and messages still expire.";
  const ask = () =>
    askToChange({
      title: `${verb} the ${kind} “${name}”?`,
      verb: `${verb} ${kind}`,
      vhost,
      body: html`<p>${effect}</p>`,
      change: () => putting(`${route}/${verb.toLowerCase()}`, {}),
      said: () => `${verb}d the ${kind} ${name} in ${vhost}.`,
    });
  return html`<${Button} icon=${isPaused ? "play" : "pause"} onClick=${ask}>${verb} ${kind}<//>`;
}

/** @param {Pausable} props */
export const PauseNotice = ({ kind, of: { state } }) =>
  state === "paused" && html`<${Notice} tone="warn">This ${kind} is paused, and delivers nothing.<//>`;

/** @type {(rate?: number, unacked?: number) => string} */
const limits = (rate, unacked) =>
  [rate && `${rate} a second`, unacked && `${count(unacked)} unacked`].filter(Boolean).join(", ");

/** The rows that flow control adds to a queue's details. */
export function flowFacts(/** @type {Queue} */ queue) {
  const heldBack = Object.entries(queue.held_back_ms ?? {}).filter(([, time]) => time > 0);
  return [
    ["Waiting for", queue.waiting_for && CAUSES[queue.waiting_for]],
    ["Takes turns by", queue.fair_key && html`the header ${code(queue.fair_key)}`],
    ["Delivers at most", limits(queue.rate_limit, queue.max_unacked)],
    ["For each tenant", limits(queue.rate_limit_per_key, queue.max_unacked_per_key)],
    ["Held back", heldBack.map(([cause, time]) => `${duration(time)} by ${cause.replaceAll("_", "-")}`).join(", ")],
  ];
}

/** @type {Column<Tenant>[]} */
const COLUMNS = [
  { title: "Tenant", cell: ({ name }) => (name === null ? "No header" : code(name)) },
  { title: "Messages", kind: "number", cell: (tenant) => count(tenant.messages) },
  { title: "Unacked", kind: "number", cell: (tenant) => count(tenant.messages_unacknowledged) },
  { title: "Waiting for", cell: ({ held_by: cause }) => cause && TENANT_CAUSES[cause] },
];

/** @param {{queue: Queue}} props */
export function Tenants({ queue: { vhost, name, tenants = 0, messages_unindexed: unindexed = 0 } }) {
  /** @type {Live<Tenant[]>} */
  const live = useLive((signal) => get(path`queues/${vhost}/${name}/tenants`, {}, signal), [vhost, name]);
  const note = `${plural(tenants, "tenant")}${unindexed > 0 ? `, and ${plural(unindexed, "message")} still to be indexed` : ""}`;
  return html`<${Card} title="Largest tenants" actions=${note}>
    ${loaded(live, (rows) => html`<${Table} columns=${COLUMNS} rows=${rows} empty="No tenant has messages." />`)}
  <//>`;
}
