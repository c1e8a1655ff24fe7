// The bindings of a queue or an exchange.

import { deleting, path, posting } from "../lib/api.js";
import { html, useState } from "../lib/html.js";
import { exchangeName } from "../lib/router.js";
import { Choice, Field, NameField, Pairs } from "../ui/form.js";
import { Badge, Button, Card, code, exchangeLink, pairs, queueLink } from "../ui/parts.js";
import { askToChange } from "../ui/question.js";
import { Listing } from "../ui/table.js";

/** @param {Pick<Binding, "vhost" | "source" | "destination" | "destination_type">} binding */
const between = ({ vhost, source, destination, destination_type }) =>
  path`bindings/${vhost}/e/${source}/${destination_type[0]}/${destination}`;

/** @param {{vhost: string}} props */
function Destination({ vhost }) {
  const [kind, setKind] = useState("queue");
  return html`
    <${Choice} label="To" name="kind" value=${kind} options=${[
      ["queue", "A queue"],
      ["exchange", "An exchange"],
    ]}
      onChange=${(/** @type {InputOf} */ event) => setKind(event.currentTarget.value)} />
    <${NameField} label="Name" name="destination" route=${path`${`${kind}s`}/${vhost}`} required />
  `;
}

/**
 * Asks for the end that `known` leaves out.
 * @param {Pick<Binding, "vhost"> & Partial<Binding>} known
 */
function bind(known) {
  const { vhost } = known;
  const body = html`
    ${
      known.source
        ? html`<${Destination} vhost=${vhost} />`
        : html`<${NameField} label="From the exchange" name="source" route=${path`exchanges/${vhost}`} required />`
    }
    <${Field} label="Routing key" name="key" data-api="routing_key" hint="On a topic exchange, * stands for one word and # for any number." />
    <${Pairs} label="Arguments" noun="argument" name="arguments" known=${{ "x-match": "all" }} />
  `;
  const ends = (/** @type {Values} */ values) => ({
    source: values.text("source"),
    destination: values.text("destination"),
    destination_type: values.text("kind"),
    ...known,
  });
  askToChange({
    title: "Add a binding",
    verb: "Bind",
    vhost,
    body,
    change: (values) =>
      posting(between(ends(values)), { routing_key: values.text("key"), arguments: values.table("arguments") }),
    said: (_, values) => `Bound ${ends(values).destination} to ${ends(values).source}.`,
  });
}

/** @param {Binding} binding */
function unbind(binding) {
  const { source, destination, routing_key } = binding;
  // The key comes escaped. Dots are escaped too, or a browser would resolve "..".
  const route =
    between(binding) + path`/${binding.properties_key.replace(/^\.\.?$/, (dots) => "%2E".repeat(dots.length))}`;
  const body = html`<p>${source} will no longer route ${code(routing_key) || "by this binding"} to ${destination}.</p>`;
  askToChange({
    title: "Remove this binding?",
    verb: "Unbind",
    vhost: binding.vhost,
    danger: true,
    body,
    change: () => deleting(route),
    said: () => `Unbound ${destination}.`,
  });
}

/** @type {(mayBind?: boolean) => (Column<Binding> | false)[]} */
const details = (mayBind) => [
  { title: "Routing key", sort: "routing_key", cell: (binding) => code(binding.routing_key) },
  { title: "Arguments", cell: (binding) => pairs(binding.arguments) },
  !!mayBind && {
    title: "Actions",
    kind: "tools",
    cell: (binding) => binding.source && html`<${Button} kind="quiet" onClick=${() => unbind(binding)}>Unbind<//>`,
  },
];

const addButton = (/** @type {Parameters<typeof bind>[0]} */ known) =>
  html`<${Button} icon="plus" onClick=${() => bind(known)}>Add binding<//>`;

/** @param {{vhost: string, name: string, kind: "queue" | "exchange", may: Rights}} props */
export function BindingsTo({ vhost, name, kind, may }) {
  const route =
    kind === "queue" ? path`queues/${vhost}/${name}/bindings` : path`exchanges/${vhost}/${name}/bindings/destination`;
  /** @type {Column<Binding>} */
  const from = { title: "From", sort: "source", cell: ({ source }) => exchangeLink(vhost, source) };
  return html`<${Card} title="Receives from" actions=${may.write && addButton({ vhost, destination: name, destination_type: kind })}>
    <${Listing} minor route=${route} columns=${[from, ...details(may.write)]} noun="bindings" empty="No exchange routes to it." />
  <//>`;
}

/** @param {{vhost: string, name: string, may: Rights}} props */
export function BindingsFrom({ vhost, name, may }) {
  /** @type {Column<Binding>} */
  const to = {
    title: "To",
    sort: "destination",
    cell: ({ destination, destination_type }) =>
      destination_type === "queue"
        ? queueLink(vhost, destination)
        : html`${exchangeLink(vhost, destination)} <${Badge}>exchange<//>`,
  };
  return html`<${Card} title="Routes to" actions=${name && may.read && addButton({ vhost, source: name })}>
    <${Listing} route=${path`exchanges/${vhost}/${exchangeName(name)}/bindings/source`} columns=${[to, ...details(may.read)]}
      noun="bindings" empty="Nothing is bound to it." />
  <//>`;
}
