// Nodes, Raft groups and listeners.

import { deleting, get, path } from "../lib/api.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { hasTag } from "../lib/session.js";
import { Badge, Button, Card, code, loaded, Page } from "../ui/parts.js";
import { askToDelete } from "../ui/question.js";
import { Table } from "../ui/table.js";
import { NodeFacts } from "./overview.js";

/** @param {ClusterNode} node */
const removeNode = ({ id, name }) =>
  askToDelete({
    title: `Remove ${name} from the cluster?`,
    verb: "Remove node",
    // The dialog names each queue that would lose its messages, and the version binds the removal to that list.
    change: deleting(path`cluster/nodes/${id}`, { "lose-messages": true }),
    said: () => `Removed ${name}.`,
  });

const upOrDown = (/** @type {boolean} */ running) =>
  html`<${Badge} tone=${running ? "good" : "bad"}>${running ? "running" : "down"}<//>`;

/** @type {Record<string, [string, Tone]>} */
const STATES = {
  healthy: ["healthy", "good"],
  degraded: ["replica down", "warn"],
  leaderless: ["no leader", "bad"],
  minority: ["no majority", "bad"],
};
const health = (/** @type {RaftGroup} */ { state }) => html`<${Badge} tone=${STATES[state][1]}>${STATES[state][0]}<//>`;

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
      cell: (node) => !node.running && html`<${Button} kind="quiet" onClick=${() => removeNode(node)}>Remove<//>`,
    },
  ];
  function replicas(/** @type {RaftGroup} */ { members, learners, online, behind }) {
    const replica = (/** @type {number} */ id) => {
      if (online.includes(id)) return html`<${Badge}>${nameOf(id)}<//>`;
      const isBehind = [...behind, ...learners].includes(id);
      return html`<${Badge} tone=${isBehind ? "warn" : "bad"}>${nameOf(id)} is ${isBehind ? "catching up" : "down"}<//>`;
    };
    return html`<span class="pairs">${[...members, ...learners].map(replica)}</span>`;
  }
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
  return { cluster, nodes, own: node, listeners };
}

export function Cluster() {
  const live = useLive(load, []);
  const about = html`${live.data?.cluster.node === null && "This node runs alone. "}A node joins a cluster by being started
    with ${code("--node-id")}, ${code("--cluster")} and ${code("--peers")}.`;
  return html`<${Page} title="Cluster" about=${about}>
    ${loaded(
      live,
      ({ cluster, nodes, own, listeners }) => html`
        ${cluster.node !== null && html`<${Members} cluster=${cluster} />`}
        <div class="columns">
          ${nodes.map((node) => html`<${Card} title=${node.name} actions=${upOrDown(node.running)}><${NodeFacts} node=${node} /><//>`)}
          <${Card} title="Listeners of ${own}"><${Table} columns=${LISTENERS} rows=${listeners} /><//>
        </div>
      `,
    )}
  <//>`;
}
