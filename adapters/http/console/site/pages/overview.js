// The overview: totals, charts, the fullest queues, and what the nodes use.

import { get } from "../lib/api.js";
import { bytes, count, duration, plural, rate, rateOf, waiting } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { hasTag, scope, scoped } from "../lib/session.js";
import { DepthChart, RatesChart, useSamplesQuery } from "../ui/chart.js";
import { Card, Facts, link, loaded, Meter, Page, stateBadge, Tile } from "../ui/parts.js";
import { none, numberColumn, Table, vhostColumn } from "../ui/table.js";
import { Health, OLDEST, QUEUE_FIELDS } from "./queues.js";

const FULLEST = 8;

export function Overview() {
  const query = { ...useSamplesQuery(), vhost: scope.value };
  /** @type {Live<Totals>} */
  const live = useLive((signal) => get("overview", query, signal), [query.lengths_age]);
  const about = live.data && `${live.data.cluster_name} · version ${live.data.product_version}`;
  return html`<${Page} title="Overview" vhost=${scope.value || undefined} about=${about}>
    ${loaded(live, (totals) => html`<${Body} totals=${totals} />`)}
  <//>`;
}

/** @param {{totals: Totals}} props */
function Body({ totals }) {
  const { queue_totals: depths, object_totals: objects } = totals;
  /** @type {Live<BrokerNode[]>} */
  const { data: nodes = [] } = useLive(async (signal) => (hasTag("monitoring") ? get("nodes", {}, signal) : []), []);
  const unroutable = rateOf(totals, "unroutable_details");
  const kept = depths.messages_in_streams ? `; streams keep ${count(depths.messages_in_streams)}` : "";
  return html`
    <div class="tiles">
      <${Tile} label="Ready" value=${count(waiting(depths))} note="in ${plural(objects.queues, "queue")}${kept}"
        href="#/queues?sort=messages_ready&reverse=true" />
      <${Tile} label="Unacked" value=${count(depths.messages_unacknowledged)} note="with ${plural(objects.consumers, "consumer")}"
        href="#/queues?sort=messages_unacknowledged&reverse=true" />
      <${Tile} label="Published" value=${rate(rateOf(totals, "publish_details"))} tone=${unroutable > 0 ? "warn" : undefined}
        note=${unroutable > 0 ? `${rate(unroutable)} reach no queue` : `${count(totals.message_stats.publish)} since the start`} />
      <${Tile} label="Delivered" value=${rate(rateOf(totals, "deliver_get_details"))}
        note="${count(totals.message_stats.deliver_get)} since the start" />
      <${Tile} label="Connections" value=${count(objects.connections)} note=${plural(objects.channels, "channel")} href="#/connections" />
    </div>
    <div class="columns"><${RatesChart} of=${totals} /><${DepthChart} of=${depths} /></div>
    <div class=${nodes.length ? "columns wide-first" : ""}>
      <div class="stack"><${Fullest} />${nodes.length > 0 && html`<${Nodes} nodes=${nodes} />`}</div>
      ${nodes.length > 0 && html`<${Budget} nodes=${nodes} />`}
    </div>
  `;
}

function Fullest() {
  // Streams are left out, since keeping messages is their job.
  const query = {
    without_streams: true,
    sort: "messages",
    sort_reverse: true,
    page: 1,
    page_size: FULLEST,
    columns: QUEUE_FIELDS,
  };
  /** @type {Live<Paged<Queue>>} */
  const live = useLive((signal) => get(scoped("queues"), query, signal), []);
  const empty = none("No queue holds a message.");
  /** @type {(Column<Queue> | false)[]} */
  const columns = [
    { title: "Queue", cell: ({ vhost, name }) => link(to.messages(vhost, name), name) },
    vhostColumn(),
    { title: "State", cell: (queue) => html`<${Health} queue=${queue} />` },
    numberColumn("Ready", "messages_ready"),
    numberColumn("Unacked", "messages_unacknowledged"),
    OLDEST,
    numberColumn("Consumers", "consumers"),
  ];
  const draw = (/** @type {Paged<Queue>} */ { items }) =>
    html`<${Table} columns=${columns} rows=${items.filter(({ messages }) => messages > 0)} empty=${empty}
      identify=${(/** @type {Queue} */ { vhost, name }) => to.queue(vhost, name)} />`;
  return html`<${Card} title="Fullest queues" actions=${link("#/queues", "All queues")}>${loaded(live, draw)}<//>`;
}

const sum = (/** @type {(number | undefined)[]} */ all) =>
  all.reduce((/** @type {number} */ total, one) => total + (one ?? 0), 0);
const budgeted = (/** @type {BrokerNode} */ { mem_budget }) => mem_budget && sum(Object.values(mem_budget));

/** @type {(title: string, read: (node: BrokerNode) => number | undefined, format: typeof bytes) => Column<BrokerNode>} */
const nodeColumn = (title, read, format) => ({
  title,
  kind: "number",
  cell: (node) => read(node) != null && format(read(node)),
});

/** @param {{nodes: BrokerNode[]}} props */
function Nodes({ nodes }) {
  /** @type {Column<BrokerNode>[]} */
  const columns = [
    { title: "Node", kind: "whole", cell: (node) => node.name },
    {
      title: "State",
      cell: ({ running, uptime }) => stateBadge(!running ? "down" : uptime == null ? "silent" : "running"),
    },
    nodeColumn(
      "Up for",
      (node) => node.uptime,
      (time) => duration(time ?? 0),
    ),
    nodeColumn("Connections", (node) => node.connections, count),
    nodeColumn("Memory", (node) => node.mem_used, bytes),
    nodeColumn("Disk free", (node) => node.disk_free, bytes),
  ];
  return html`<${Card} title="Nodes" actions=${link("#/cluster", "Cluster")}><${Table} columns=${columns} rows=${nodes} /><//>`;
}

/** What the memory budgets of all nodes are used for, the largest use first. */
function Budget(/** @type {{nodes: BrokerNode[]}} */ { nodes }) {
  const names = new Set(nodes.flatMap((node) => Object.keys(node.mem_budget ?? {})));
  const uses = [...names].map((name) => ({ name, used: sum(nodes.map((node) => node.mem_budget?.[name])) }));
  const title = (/** @type {string} */ name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
  const all = html`<${Meter} used=${sum(nodes.map(budgeted))} all=${sum(nodes.map((node) => node.mem_limit))} format=${bytes} />`;
  return html`<${Card} title="Memory budget"><${Facts} of=${[
    [nodes.length > 1 ? "On all nodes" : "In use", all],
    ...uses.sort((a, b) => b.used - a.used).map(({ name, used }) => [title(name), bytes(used)]),
  ]} /><//>`;
}

/** @param {{node: BrokerNode}} props */
export function NodeFacts({ node }) {
  /** @type {(used: number | undefined, all: number | undefined, format: typeof bytes) => View} */
  const share = (used, all, format) => used != null && html`<${Meter} used=${used} all=${all} format=${format} />`;
  return html`<${Facts} of=${[
    ["Up for", node.uptime == null ? "unknown: it does not answer" : duration(node.uptime)],
    ["Connections", node.connections != null && count(node.connections)],
    ["Memory", node.mem_used != null && bytes(node.mem_used)],
    ["Memory budget", share(budgeted(node), node.mem_limit, bytes)],
    ["Open files", share(node.fd_used, node.fd_total, count)],
    ["Disk free", node.disk_free != null && bytes(node.disk_free)],
    ["Blocks below", node.disk_free_limit != null && bytes(node.disk_free_limit)],
    ["Cores", node.processors],
  ]} />`;
}
