// The list of connections, and one connection.

import { deleting, get, impactOf, path, send } from "../lib/api.js";
import { bytes } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { hasTag, isClustered, scope, user } from "../lib/session.js";
import { Chart } from "../ui/chart.js";
import { Field } from "../ui/form.js";
import { Badge, Button, Card, Facts, link, loaded, Page, pairs, stateBadge, when } from "../ui/parts.js";
import { ask } from "../ui/question.js";
import { numberColumn, Listing, vhostColumn } from "../ui/table.js";
import { channelColumns } from "./channels.js";
import { StreamClients } from "./stream-clients.js";

const bytesPerSecond = (/** @type {number} */ value) => `${bytes(value)}/s`;

const protocol = (/** @type {Connection} */ { protocol, ssl }) =>
  html`${protocol} ${ssl && html`<${Badge} tone="good">TLS<//>`}`;

export function Connections() {
  /** @type {(Column<Connection> | false)[]} */
  const columns = [
    { title: "From", sort: "name", cell: ({ name }) => link(to.connection(name), name.split(" -> ")[0]) },
    {
      title: "Client",
      sort: "user_provided_name",
      cell: (row) => row.user_provided_name ?? String(row.client_properties.client_id ?? ""),
    },
    { title: "User", sort: "user", cell: (row) => row.user },
    vhostColumn(),
    isClustered() && { title: "Node", sort: "node", cell: (row) => row.node },
    { title: "Protocol", sort: "protocol", cell: protocol },
    { title: "State", sort: "state", cell: (row) => stateBadge(row.state) },
    numberColumn("Channels", "channels"),
    numberColumn("Received", "recv_oct_details.rate", bytesPerSecond),
    numberColumn("Sent", "send_oct_details.rate", bytesPerSecond),
    { title: "Connected", sort: "connected_at", cell: (row) => when(row.connected_at) },
  ];
  const route = scope.value ? path`vhosts/${scope.value}/connections` : "connections";
  return html`<${Page} title="Connections" about=${!hasTag("monitoring") && "Your tags show you only your own."}>
    <${Card}><${Listing} route=${route} columns=${columns} noun="connections" empty="No client is connected." /><//>
  <//>`;
}

/** @param {Connection} connection */
function close({ name, vhost, user, user_provided_name }) {
  const body = html`<p>${user_provided_name ?? name.split(" -> ")[0]}, logged in as ${user}. The messages that it holds go
      back to their queues. Most clients connect again by themselves.</p>
    <${Field} label="Reason" name="reason" hint="The client is told this." value="Closed from the console" />`;
  // A header is bytes, which a browser takes as one character each.
  const reason = (/** @type {Values} */ values) =>
    String.fromCharCode(...new TextEncoder().encode(values.text("reason")));
  const change = deleting(path`connections/${name}`);
  ask({
    title: "Close this connection?",
    verb: "Close connection",
    vhost,
    danger: true,
    body,
    look: ({ signal }) => impactOf(change, signal),
    act: (values, version) =>
      send({ ...change, version, headers: { "x-reason": reason(values) } }).then(() => "Closed the connection."),
    leaveTo: "#/connections",
  });
}

/** @param {{names: string[]}} props */
export function Connection({ names: [name] }) {
  /** @type {Live<Connection>} */
  const live = useLive((signal) => get(path`connections/${name}`, {}, signal), [name]);
  const mayClose = live.data && (hasTag("administrator") || live.data.user === user.value?.name);
  const channels = html`<${Card} title="Channels">
    <${Listing} minor route=${path`connections/${name}/channels`} columns=${channelColumns()} noun="channels" empty="It has no channels." />
  <//>`;
  const draw = (/** @type {Connection} */ connection) => html`
    <div class="columns">
      <${Chart} title="Bytes per second" source=${connection} format=${bytesPerSecond} lines=${[
        { label: "Received", colour: "blue", value: connection.recv_oct_details.rate },
        { label: "Sent", colour: "green", value: connection.send_oct_details.rate },
      ]} />
      <${Card} title="Details"><${Facts} of=${[
        ["Client", connection.user_provided_name],
        ["User", connection.user],
        ["Vhost", connection.vhost],
        ["Node", connection.node],
        ["Protocol", protocol(connection)],
        ["Connected", when(connection.connected_at)],
        ["Heartbeat", connection.timeout ? `${connection.timeout} s` : "none"],
        ["Received", bytes(connection.recv_oct)],
        ["Sent", bytes(connection.send_oct)],
        ["It says", pairs({ ...connection.client_properties, capabilities: undefined })],
      ]} /><//>
    </div>
    ${connection.protocol === "stream" ? html`<${StreamClients} of=${connection} />` : channels}
  `;
  return html`<${Page} title=${name} parent=${["Connections", "#/connections"]} badges=${live.data && stateBadge(live.data.state)}
    actions=${mayClose && html`<${Button} icon="x" kind="danger" onClick=${() => live.data && close(live.data)}>Close connection<//>`}>
    ${loaded(live, draw)}
  <//>`;
}
