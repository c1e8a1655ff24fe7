// Which queues a message would reach, and why not the others.

import { path, post } from "../lib/api.js";
import { plural, sentence } from "../lib/format.js";
import { html } from "../lib/html.js";
import { exchangeName } from "../lib/router.js";
import { Badge, Card, code, exchangeLink, Notice, pairs, queueLink } from "../ui/parts.js";
import { Table } from "../ui/table.js";

const MAX_NAMED_QUEUES = 20;
const MAX_BINDINGS = 100;

/** @type {(vhost: string, exchange: string, key: string, headers: Table) => Promise<Explanation>} */
export const explain = (vhost, exchange, routing_key, headers) =>
  post(path`exchanges/${vhost}/${exchangeName(exchange)}/explain`, { routing_key, properties: { headers } });

/** @param {{vhost: string, of: Explanation, isPast?: boolean}} props */
export function RoutedQueues({ vhost, of: { queues, warnings }, isPast }) {
  const names = queues
    .slice(0, MAX_NAMED_QUEUES)
    .map((name, index) => html`${index > 0 && ", "}${queueLink(vhost, name)}`);
  const verb = isPast ? "Published. It was routed to" : "It would reach";
  return html`
    ${
      queues.length === 0
        ? html`<${Notice} tone="warn">${isPast ? "It reached no queue, and was dropped." : "It would reach no queue."}<//>`
        : html`<${Notice} tone="good">${verb} ${plural(queues.length, "queue")}: ${names}${queues.length > MAX_NAMED_QUEUES && " and more"}<//>`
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
