// The overview: totals, charts, alarms and the fullest queues.

import { get } from "../lib/api.js";
import { bytes, count, duration, plural, rate, rateOf } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { hasTag, scope, scoped } from "../lib/session.js";
import { DepthChart, RatesChart } from "../ui/chart.js";
import { Card, Facts, link, loaded, Meter, Notice, Page, Tile } from "../ui/parts.js";
import { numberColumn, Table, vhostColumn } from "../ui/table.js";
import { Health, OLDEST, QUEUE_FIELDS } from "./queues.js";

const FULLEST = 8;

/** Streams are left out, since keeping messages is their job. */
const CANDIDATES = 50;

export function Overview() {
  /** @type {Live<Totals>} */
  const live = useLive((signal) => get("overview", {}, signal), []);
  const about =
    live.data && `${live.data.cluster_name} · version ${live.data.product_version}${scope.value && " · all vhosts"}`;
  return html`<${Page} title="Overview" about=${about}>${loaded(live, (totals) => html`<${Body} totals=${totals} />`)}<//>`;
}

/** @param {{totals: Totals}} props */
function Body({ totals }) {
  const { queue_totals: depths, object_totals: objects } = totals;
  /** @type {Live<BrokerNode[]>} */
  const { data: nodes = [] } = useLive(async (signal) => (hasTag("monitoring") ? get("nodes", {}, signal) : []), []);
  const own = nodes.find(({ name }) => name === totals.node);
  const unroutable = rateOf(totals, "unroutable_details");
  return html`
    ${nodes.map(alarm)}
    <div class="tiles">
      <${Tile} label="Ready" value=${count(depths.messages_ready)} note="in ${plural(objects.queues, "queue")}"
        href="#/queues?sort=messages_ready&reverse=true" />
      <${Tile} label="Unacked" value=${count(depths.messages_unacknowledged)} note="with ${plural(objects.consumers, "consumer")}"
        href="#/queues?sort=messages_unacknowledged&reverse=true" />
      <${Tile} label="Published" value=${rate(rateOf(totals, "publish_details"))} tone=${unroutable > 0 ? "warn" : undefined}
        note=${unroutable > 0 ? `${rate(unroutable)} reach no queue` : `${count(totals.message_stats.publish)} since the start`} />
      <${Tile} label="Delivered" value=${rate(rateOf(totals, "deliver_get_details"))}
        note="${count(totals.message_stats.deliver_get)} since the start" />
      <${Tile} label="Connections" value=${count(objects.connections)} note=${plural(objects.channels, "channel")} href="#/connections" />
    </div>
    <div class="columns"><${RatesChart} id="all" of=${totals} /><${DepthChart} id="all" of=${depths} /></div>
    <div class=${own ? "columns wide-first" : ""}>
      <${Fullest} />
      ${own && html`<${Card} title=${own.name} actions=${link("#/cluster", "Cluster")}><${NodeFacts} node=${own} /><//>`}
    </div>
  `;
}

/** @param {BrokerNode} node */
function alarm({ name, running, mem_alarm, disk_free_alarm, disk_free }) {
  if (!running) return html`<${Notice}>The node ${name} is down.<//>`;
  if (mem_alarm) return html`<${Notice}>Publishers are blocked: ${name} is short of memory.<//>`;
  return (
    disk_free_alarm && html`<${Notice}>Publishers are blocked: ${name} has only ${bytes(disk_free)} of disk free.<//>`
  );
}

function Fullest() {
  const query = { sort: "messages", sort_reverse: true, page: 1, page_size: CANDIDATES, columns: QUEUE_FIELDS };
  /** @type {Live<Paged<Queue>>} */
  const live = useLive((signal) => get(scoped("queues"), query, signal), []);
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
    html`<${Table} columns=${columns} rows=${items.filter(({ messages, type }) => messages > 0 && type !== "stream").slice(0, FULLEST)} empty="No queue holds a message."
      identify=${(/** @type {Queue} */ { vhost, name }) => to.queue(vhost, name)} />`;
  return html`<${Card} title="Fullest queues" actions=${link("#/queues", "All queues")}>${loaded(live, draw)}<//>`;
}

/** @param {{node: BrokerNode}} props */
export function NodeFacts({ node }) {
  /** @type {(used: number | undefined, all: number | undefined, format: typeof bytes) => View} */
  const share = (used, all, format) => used != null && html`<${Meter} used=${used} all=${all} format=${format} />`;
  const budgeted = node.mem_budget && Object.values(node.mem_budget).reduce((sum, used) => sum + used, 0);
  return html`<${Facts} of=${[
    ["Up for", node.uptime != null && duration(node.uptime)],
    ["Memory", node.mem_used != null && bytes(node.mem_used)],
    ["Memory budget", share(budgeted, node.mem_limit, bytes)],
    ["Open files", share(node.fd_used, node.fd_total, count)],
    ["Disk free", node.disk_free != null && bytes(node.disk_free)],
    ["Blocks below", node.disk_free_limit != null && bytes(node.disk_free_limit)],
    ["Cores", node.processors],
  ]} />`;
}
