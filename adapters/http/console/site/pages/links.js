// Shovels, federation and MQTT bridges, which carry messages between brokers.

import { deleting, getToChange, path, putting, send } from "../lib/api.js";
import { html } from "../lib/html.js";
import { plain } from "../lib/json.js";
import { hasTag, isClustered, mayMakePolicy, scoped } from "../lib/session.js";
import { showToast } from "../ui/dialog.js";
import { Field, NewName, Pairs, VhostChoice } from "../ui/form.js";
import { Button, Card, code, exchangeLink, Page, pairs, queueLink, rowTools, stateBadge } from "../ui/parts.js";
import { askToChange, askToDelete, showError } from "../ui/question.js";
import { numberColumn, Listing, vhostColumn } from "../ui/table.js";

const URI = "amqp://user:password@host/vhost, or amqp:// for this broker";

/** @typedef {{component: string, noun: string, main: [string, string, string?][], others: Record<string, string>}} Kind */

/** @type {Kind} */
const SHOVEL = {
  component: "shovel",
  noun: "shovel",
  main: [
    ["src-uri", "From the broker", URI],
    ["src-queue", "From the queue"],
    ["dest-uri", "To the broker", URI],
    ["dest-queue", "To the queue"],
  ],
  others: {
    "src-exchange": "orders",
    "src-exchange-key": "#",
    "dest-exchange": "orders",
    "dest-exchange-key": "moved",
    "src-prefetch-count": "1000",
    "src-delete-after": "queue-length",
    "reconnect-delay": "5",
  },
};

/** @type {Kind} */
const UPSTREAM = {
  component: "federation-upstream",
  noun: "upstream",
  main: [["uri", "The upstream broker", URI]],
  others: {
    exchange: "orders",
    queue: "jobs",
    "max-hops": "1",
    expires: "3600000",
    "message-ttl": "60000",
    "prefetch-count": "1000",
    "reconnect-delay": "5",
  },
};

/** @type {(kind: Kind, named: Named) => string} */
const routeOf = ({ component }, { vhost, name }) => path`parameters/${component}/${vhost}/${name}`;

const hasTarget = (/** @type {Table} */ value) =>
  ["dest-queue", "dest-exchange", "dest-exchange-key", "src-exchange"].some((name) => name in value);

/** @type {(kind: Kind, existing?: Parameter, version?: string) => void} */
function edit(kind, existing, version) {
  const { noun, main, others } = kind;
  // A list of URIs goes with the other settings.
  const hasField = (/** @type {string} */ name) =>
    main.some(([own]) => own === name) && !Array.isArray(existing?.value[name]);
  const fields = main.filter(([name]) => hasField(name));
  const rest = Object.fromEntries(Object.entries(existing?.value ?? {}).filter(([name]) => !hasField(name)));
  const body = html`
    ${!existing && html`<${NewName} /><${VhostChoice} />`}
    ${fields.map(([name, label, hint]) => html`<${Field} label=${label} name=${name} data-api=${name} hint=${hint} required=${!!hint} value=${existing?.value[name]} />`)}
    <${Pairs} label="Other settings" noun="setting" name="others" value=${rest} known=${others} />
  `;
  const named = (/** @type {Values} */ values) =>
    existing ?? { vhost: values.text("vhost"), name: values.text("name") };
  function change(/** @type {Values} */ values) {
    const given = fields.map(([name]) => [name, values.text(name)]).filter(([, text]) => text);
    const value = { ...values.table("others"), ...Object.fromEntries(given) };
    if (kind === SHOVEL && !hasTarget(value) && (!existing || hasTarget(existing.value))) {
      throw new Error("Fill in “To the queue”, or add the setting dest-exchange");
    }
    return putting(routeOf(kind, named(values)), { value }, existing ? version : null);
  }
  askToChange({
    title: existing ? `Change ${existing.name}` : `New ${noun}`,
    verb: existing ? "Save" : `Add ${noun}`,
    vhost: existing?.vhost,
    isEdit: !!existing,
    body,
    change,
    said: (_, values) =>
      `${existing ? "Changed" : "Added"} the ${noun} ${named(values).name} in ${named(values).vhost}.`,
  });
}

/** @type {(kind: Kind, named: Named) => void} */
const destroy = (kind, named) =>
  askToDelete({
    title: `Delete the ${kind.noun} “${named.name}”?`,
    verb: `Delete ${kind.noun}`,
    vhost: named.vhost,
    change: deleting(routeOf(kind, named)),
    said: () => `Deleted the ${kind.noun} ${named.name}.`,
  });

/** @type {(kind: Kind, named: Named) => View} */
const tools = (kind, named) =>
  mayMakePolicy(named.vhost) &&
  rowTools(
    named.name,
    () => getToChange(routeOf(kind, named)).then(([existing, version]) => edit(kind, existing, version), showError),
    () => destroy(kind, named),
  );

/** @type {(vhost: string, name: string, route: string) => View} */
const restartButton = (vhost, name, route) =>
  mayMakePolicy(vhost) &&
  html`<${Button} icon="rotate-ccw" kind="quiet" label="Restart ${name}"
    onClick=${() => send(deleting(`${route}/restart`)).then(() => showToast(`Restarted ${name}.`), showError)} />`;

const addButton = (/** @type {Kind} */ kind) =>
  hasTag("policymaker") && html`<${Button} icon="plus" onClick=${() => edit(kind)}>Add ${kind.noun}<//>`;

/** @type {(state: string, reason: string | null) => View} */
const state = (state, reason) => html`${stateBadge(state)} <span class="muted">${reason}</span>`;

/** @type {(uri: unknown, name?: string | null) => View} */
const endpoint = (uri, name) =>
  html`${name} <code class="muted">${[uri]
    .flat()
    .map((one) => plain(one).replace(/\/\/.*@/, "//"))
    .join(", ")}</code>`;

export function Links() {
  /** @type {(Column<Shovel> | false)[]} */
  const shovels = [
    { title: "Name", sort: "name", cell: (row) => row.name },
    vhostColumn(),
    { title: "State", sort: "state", cell: (row) => state(row.retrying ? "retrying" : row.state, row.reason) },
    isClustered() && { title: "Node", sort: "node", cell: (row) => row.node },
    { title: "From", cell: (row) => endpoint(row.src_uri, row.src_queue ?? row.src_exchange) },
    { title: "To", cell: (row) => endpoint(row.dest_uri, row.dest_queue ?? row.dest_exchange) },
    numberColumn("Forwarded", "forwarded"),
    numberColumn("Pending", "pending"),
    {
      title: "Actions",
      kind: "tools",
      cell: (row) =>
        html`${restartButton(row.vhost, row.name, path`shovels/vhost/${row.vhost}/${row.name}`)}${tools(SHOVEL, row)}`,
    },
  ];
  /** @type {(Column<FederationLink> | false)[]} */
  const links = [
    {
      title: "Feeds",
      cell: ({ vhost, queue, exchange }) => (queue ? queueLink(vhost, queue) : exchangeLink(vhost, exchange ?? "")),
    },
    vhostColumn(),
    { title: "State", sort: "status", cell: (row) => state(row.retrying ? "retrying" : row.status, row.error) },
    isClustered() && { title: "Node", sort: "node", cell: (row) => row.node },
    { title: "From", sort: "upstream", cell: (row) => endpoint(row.uri, row.upstream) },
    numberColumn("Forwarded", "forwarded"),
    numberColumn("Pending", "pending"),
    {
      title: "Actions",
      kind: "tools",
      cell: (row) =>
        restartButton(
          row.vhost,
          `the link from ${row.upstream}`,
          path`federation-links/vhost/${row.vhost}/${row.id}/${row.node}`,
        ),
    },
  ];
  /** @type {(Column<Bridge> | false)[]} */
  const bridges = [
    { title: "Name", sort: "name", cell: (row) => row.name },
    vhostColumn(),
    { title: "State", sort: "state", cell: (row) => state(row.retrying ? "retrying" : row.state, row.reason) },
    isClustered() && { title: "Node", sort: "node", cell: (row) => row.node },
    { title: "Broker", cell: (row) => endpoint(row.uri) },
    { title: "Queue", cell: (row) => queueLink(row.vhost, row.queue) },
    numberColumn("Forwarded", "forwarded"),
    numberColumn("Received", "received"),
    numberColumn("Pending", "pending"),
    {
      title: "Actions",
      kind: "tools",
      cell: (row) => restartButton(row.vhost, row.name, path`bridges/vhost/${row.vhost}/${row.name}`),
    },
  ];
  /** @type {(Column<Parameter> | false)[]} */
  const upstreams = [
    { title: "Name", sort: "name", cell: (row) => row.name },
    vhostColumn(),
    { title: "Broker", cell: (row) => endpoint(row.value.uri) },
    { title: "Settings", cell: (row) => pairs({ ...row.value, uri: undefined }) },
    { title: "Actions", kind: "tools", cell: (row) => tools(UPSTREAM, row) },
  ];
  return html`<${Page} title="Links" about="Shovels, federation and bridges carry messages between brokers.">
    <${Card} title="Shovels" actions=${addButton(SHOVEL)}>
      <${Listing} minor route=${scoped("shovels")} columns=${shovels} noun="shovels" empty="There are none. A shovel moves messages from one queue to another." />
    <//>
    <${Card} title="Federation links">
      <${Listing} minor route=${scoped("federation-links")} columns=${links} noun="links"
        empty=${html`There are none. A policy with ${code("federation-upstream")} makes one for each exchange or queue that it matches.`} />
    <//>
    ${
      hasTag("policymaker") &&
      html`<${Card} title="Federation upstreams" actions=${addButton(UPSTREAM)}>
      <${Listing} minor route=${scoped("parameters/federation-upstream")} columns=${upstreams} noun="upstreams" empty="There are none." />
    <//>`
    }
    <${Card} title="MQTT bridges">
      <${Listing} minor route=${scoped("bridges")} columns=${bridges} noun="bridges" empty="There are none. Bridges are set in the broker's configuration." />
    <//>
  <//>`;
}
