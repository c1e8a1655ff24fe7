// Nodes, Raft groups and listeners.

import { get, path, remove } from "../lib/api.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { hasTag } from "../lib/session.js";
import { confirmAction, openDialog } from "../ui/dialog.js";
import { Badge, Button, Card, code, loaded, Page } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { NodeFacts } from "./overview.js";

/** @type {Column<LoneQueue>[]} */
const LONE_QUEUES = [
  { title: "Vhost", cell: (queue) => queue.vhost },
  { title: "Queue", cell: (queue) => queue.name },
  {
    title: "Messages when last heard of",
    kind: "number",
    cell: ({ messages }) => (messages == null ? "unknown" : count(messages)),
  },
];

/** @param {ClusterNode} node */
async function removeNode({ id, name }) {
  const route = path`cluster/nodes/${id}`;
  /** @type {LoneQueue[]} */
  let lost;
  try {
    lost = (await get(route)).only_replica_of;
  } catch (error) {
    return openDialog(`Cannot remove ${name}`, html`<p>${/** @type {Error} */ (error).message}</p>`);
  }
  const body = html`<p>It gives up its replicas and its vote. To come back, it has to join as a new node.</p>
    ${
      lost.length > 0 &&
      html`<p>It holds the only replica of these queues. They lose their messages, and start again empty.</p>
        <${Table} columns=${LONE_QUEUES} rows=${lost} />`
    }`;
  const act = () => remove(route, { "lose-messages": lost.length > 0 }).then(() => `Removed ${name}.`);
  confirmAction({ title: `Remove ${name} from the cluster?`, verb: "Remove node", danger: true, body, act });
}

const upOrDown = (/** @type {boolean} */ running) =>
  html`<${Badge} tone=${running ? "good" : "bad"}>${running ? "running" : "down"}<//>`;

/** @param {RaftGroup} group */
function health({ leader, members, online }) {
  if (leader == null) return html`<${Badge} tone="bad">no leader<//>`;
  const isWhole = members.every((id) => online.includes(id));
  return html`<${Badge} tone=${isWhole ? "good" : "warn"}>${isWhole ? "healthy" : "replica down"}<//>`;
}

/** @param {{cluster: ClusterState}} props */
function Members({ cluster: { node: own, nodes, groups } }) {
  const nameOf = (/** @type {number | null} */ id) => nodes.find((node) => node.id === id)?.name ?? id;
  /** @type {(Column<ClusterNode> | false)[]} */
  const ofNodes = [
    { title: "Node", cell: ({ id, name }) => html`${name} ${id === own && html`<${Badge}>this one<//>`}` },
    { title: "Address", cell: (node) => code(node.address) },
    { title: "State", cell: (node) => upOrDown(node.running) },
    { title: "Leads", kind: "number", cell: ({ id }) => count(groups.filter((group) => group.leader === id).length) },
    {
      title: "Replicas",
      kind: "number",
      cell: ({ id }) => count(groups.filter((group) => group.members.includes(id)).length),
    },
    hasTag("administrator") && {
      title: "Actions",
      kind: "tools",
      cell: (node) => html`<${Button} kind="quiet" onClick=${() => removeNode(node)}>Remove<//>`,
    },
  ];
  const replicas = (/** @type {RaftGroup} */ { members, learners, online }) =>
    html`<span class="pairs">
      ${members.map((id) => html`<${Badge} tone=${online.includes(id) ? undefined : "bad"}>${nameOf(id)}${!online.includes(id) && " is down"}<//>`)}
      ${learners.map((id) => html`<${Badge} tone="warn">${nameOf(id)} is catching up<//>`)}
    </span>`;
  /** @type {Column<RaftGroup>[]} */
  const ofGroups = [
    { title: "Group", cell: ({ shard }) => (shard == null ? "Metadata" : `Shard ${shard}`) },
    { title: "State", cell: health },
    { title: "Leader", cell: (group) => nameOf(group.leader) },
    { title: "Replicas", cell: replicas },
    { title: "Term", kind: "number", cell: (group) => count(group.term) },
    { title: "Committed", kind: "number", cell: (group) => count(group.committed) },
  ];
  return html`
    <${Card} title="Nodes"><${Table} columns=${ofNodes} rows=${nodes} /><//>
    <${Card} title="Raft groups"><${Table} columns=${ofGroups} rows=${groups} empty="No group has formed yet." /><//>
  `;
}

/** @type {Column<Listener>[]} */
const LISTENERS = [
  { title: "Protocol", cell: (listener) => listener.protocol },
  { title: "Address", cell: (listener) => code(listener.ip_address) },
  { title: "Port", kind: "number", cell: (listener) => String(listener.port) },
];

/** @param {AbortSignal} signal */
async function load(signal) {
  // A build without clustering lacks the route.
  const alone = (/** @type {any} */ error) => (error.isUnknownRoute ? { node: null } : Promise.reject(error));
  /** @type {[ClusterState, BrokerNode[], Totals]} */
  const [cluster, nodes, { node, listeners }] = await Promise.all([
    get("cluster", {}, signal).catch(alone),
    get("nodes", {}, signal),
    get("overview", { columns: "node,listeners" }, signal),
  ]);
  return { cluster, own: nodes.find(({ name }) => name === node), listeners };
}

export function Cluster() {
  const live = useLive(load, []);
  const about = html`${live.data?.cluster.node === null && "This node runs alone. "}A node joins a cluster by being started
    with ${code("--node-id")}, ${code("--cluster")} and ${code("--peers")}.`;
  return html`<${Page} title="Cluster" about=${about}>
    ${loaded(
      live,
      ({ cluster, own, listeners }) => html`
        ${cluster.node !== null && html`<${Members} cluster=${cluster} />`}
        <div class="columns">
          ${own && html`<${Card} title=${own.name} actions=${upOrDown(own.running)}><${NodeFacts} node=${own} /><//>`}
          <${Card} title="Listeners"><${Table} columns=${LISTENERS} rows=${listeners} /><//>
        </div>
      `,
    )}
  <//>`;
}
