// Which queues a message would reach, and why not the others.

import { path, posting, send } from "../lib/api.js";
import { plural, sentence } from "../lib/format.js";
import { html } from "../lib/html.js";
import { exchangeName } from "../lib/router.js";
import { Badge, Card, code, exchangeLink, Notice, pairs, queueLink } from "../ui/parts.js";
import { Table } from "../ui/table.js";

const MAX_NAMED_QUEUES = 20;
const MAX_BINDINGS = 100;

/** @type {(vhost: string, exchange: string, key: string, properties: Table) => Promise<Explanation>} */
export const explain = (vhost, exchange, routing_key, properties) =>
  send({
    ...posting(path`exchanges/${vhost}/${exchangeName(exchange)}/explain`, { routing_key, properties }),
    isRead: true,
  });

/** @type {(vhost: string, all: Place[]) => View} */
export function places(vhost, all) {
  const noun = all.every(({ type }) => type === "queue") ? "queue" : all.length === 1 ? "exchange" : "place";
  const names = all
    .slice(0, MAX_NAMED_QUEUES)
    .map(
      ({ name, type }, index) =>
        html`${index > 0 && ", "}${(type === "queue" ? queueLink : exchangeLink)(vhost, name)}`,
    );
  return html`${plural(all.length, noun)}: ${names}${all.length > MAX_NAMED_QUEUES && " and more"}`;
}

/** @param {{vhost: string, of: Explanation}} props */
export function RoutedQueues({ vhost, of: { queues, warnings, refusal } }) {
  const reached = places(
    vhost,
    queues.map((name) => ({ name, type: "queue" })),
  );
  return html`
    ${refusal && html`<${Notice}>You may not publish it: ${refusal}.<//>`}
    ${
      queues.length === 0
        ? html`<${Notice} tone="warn">It would reach no queue.<//>`
        : html`<${Notice} tone=${refusal ? "warn" : "good"}>${refusal ? "From a user who may, it" : "It"} would reach ${reached}<//>`
    }
    ${warnings.slice(0, MAX_NAMED_QUEUES).map(({ queue, reason }) => html`<${Notice} tone="warn">${queueLink(vhost, queue)}: ${reason}<//>`)}
  `;
}

/** @param {{vhost: string, of: Explanation}} props */
export function Steps({ vhost, of }) {
  /** @type {Column<BindingMatch>[]} */
  const columns = [
    {
      title: "Match",
      cell: ({ matched }) => html`<${Badge} tone=${matched ? "good" : undefined}>${matched ? "yes" : "no"}<//>`,
    },
    {
      title: "To",
      cell: (own) => (own.destination_type === "queue" ? queueLink : exchangeLink)(vhost, own.destination),
    },
    { title: "Binding", cell: (own) => html`${code(own.routing_key)} ${pairs(own.arguments)}` },
    { title: "Why", cell: (own) => own.reason },
  ];
  return of.steps.map(({ exchange, type, note, alternate, bindings, bindings_omitted }) => {
    const rows = bindings.toSorted((a, b) => Number(b.matched) - Number(a.matched)).slice(0, MAX_BINDINGS);
    const omitted = bindings_omitted + bindings.length - rows.length;
    const remarks = [
      note && sentence(note),
      omitted > 0 && `${plural(omitted, "more binding")} not shown.`,
      alternate && `It goes on to the alternate exchange ${alternate}.`,
    ].filter(Boolean);
    return html`<${Card} title="At ${exchangeName(exchange)}" actions=${html`<${Badge}>${type}<//>`}>
      ${(rows.length > 0 || remarks.length === 0) && html`<${Table} columns=${columns} rows=${rows} empty="Nothing is bound to it." />`}
      ${remarks.length > 0 && html`<footer class="pager"><span class="muted">${remarks.join(" ")}</span></footer>`}
    <//>`;
  });
}
