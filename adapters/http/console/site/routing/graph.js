// A vhost's routing as nodes and edges, and the part of it that fits in a picture.

import { get, path } from "../lib/api.js";
import { plain } from "../lib/json.js";

const MAX_NODES = 70;
const MAX_NEIGHBOURS = 10;
const MAX_EDGES = 160;

/**
 * @typedef {{id: string, kind: "exchange" | "queue" | "more", name: string, type?: string, messages?: number, of?: GraphNode}} GraphNode
 * @typedef {{from: string, to: string, kind: "binding" | "dead" | "alternate" | "more", labels: string[]}} Edge
 * @typedef {{nodes: Map<string, GraphNode>, edges: Edge[]}} Graph
 */

export const idOf = (/** @type {string} */ kind, /** @type {string} */ name) => `${kind} ${name}`;

/** @param {Pick<Binding, "routing_key" | "arguments">} binding */
const bindingLabel = (binding) =>
  [binding.routing_key, ...Object.entries(binding.arguments).map(([name, value]) => `${name}=${plain(value)}`)]
    .join(" ")
    .trim();

/** @type {(vhost: string, signal: AbortSignal) => Promise<Graph>} */
export async function loadGraph(vhost, signal) {
  const list = (/** @type {string} */ name, /** @type {string} */ columns) =>
    get(path`${name}/${vhost}`, { columns }, signal);
  /** @type {[Exchange[], Queue[], Binding[]]} */
  const [exchanges, queues, bindings] = await Promise.all([
    list("exchanges", "name,type,alternate_exchange"),
    list("queues", "name,messages,dead_letter_exchange,dead_letter_routing_key"),
    list("bindings", "source,destination,destination_type,routing_key,arguments"),
  ]);
  /** @type {GraphNode[]} */
  const all = [
    ...exchanges.map(({ name, type }) => ({
      id: idOf("exchange", name),
      kind: /** @type {const} */ ("exchange"),
      name,
      type,
    })),
    ...queues.map(({ name, messages }) => ({
      id: idOf("queue", name),
      kind: /** @type {const} */ ("queue"),
      name,
      messages,
    })),
  ];
  const nodes = new Map(all.map((node) => [node.id, node]));
  /** @type {Map<string, Edge>} */
  const edges = new Map();
  /** @type {(from: string, to: string, kind: Edge["kind"], label: string) => void} */
  function join(from, to, kind, label) {
    if (!nodes.has(from) || !nodes.has(to)) return;
    const key = JSON.stringify([from, to, kind]);
    if (!edges.has(key)) edges.set(key, { from, to, kind, labels: [] });
    if (label) edges.get(key)?.labels.push(label);
  }
  // The default exchange reaches every queue, which a picture need not say.
  for (const binding of bindings.filter(({ source }) => source)) {
    join(
      idOf("exchange", binding.source),
      idOf(binding.destination_type, binding.destination),
      "binding",
      bindingLabel(binding),
    );
  }
  for (const { name, alternate_exchange: alternate } of exchanges) {
    if (alternate) join(idOf("exchange", name), idOf("exchange", alternate), "alternate", "no match");
  }
  for (const { name, dead_letter_exchange: exchange, dead_letter_routing_key: key } of queues) {
    if (exchange == null) continue;
    join(idOf("queue", name), exchange ? idOf("exchange", exchange) : idOf("queue", key ?? ""), "dead", "dead letters");
  }
  return { nodes, edges: [...edges.values()] };
}

/**
 * The `wanted` nodes, with all that leads to them and all that follows from them, as far as there is room. Without
 * any, it starts from each node that has an edge.
 * @param {Graph} graph
 * @param {string[] | null} wanted
 * @returns {Graph & {omitted: number}}
 */
export function neighbourhood({ nodes, edges }, wanted) {
  const [forward, backward] = [Map.groupBy(edges, (edge) => edge.from), Map.groupBy(edges, (edge) => edge.to)];
  const linked = [...nodes.keys()].filter((id) => forward.has(id) || backward.has(id));
  /** @type {Set<string>} */
  const kept = new Set();
  const keep = (/** @type {string} */ id) => kept.has(id) || (kept.size < MAX_NODES && nodes.has(id) && !!kept.add(id));
  /** @type {(start: string[], by: typeof forward, end: "from" | "to") => void} */
  function spread(start, by, end) {
    const reached = new Set(start.filter(keep));
    for (const id of reached) {
      for (const edge of by.get(id)?.slice(0, MAX_NEIGHBOURS) ?? []) if (keep(edge[end])) reached.add(edge[end]);
    }
  }
  if (wanted) {
    const first = wanted.slice(0, MAX_NODES / 2);
    spread(first, forward, "to");
    spread(first, backward, "from");
  } else {
    const isRoot = (/** @type {string} */ id) => !backward.has(id);
    const rest = linked.filter((id) => !isRoot(id) && nodes.get(id)?.kind === "exchange");
    for (const id of [...linked.filter(isRoot), ...rest]) if (!kept.has(id)) spread([id], forward, "to");
  }
  const shown = new Map([...nodes].filter(([id]) => kept.has(id)));
  const between = edges.filter(({ from, to }) => kept.has(from) && kept.has(to)).slice(0, MAX_EDGES);
  const drawn = new Set(between);
  for (const node of [...shown.values()]) {
    const hidden = forward.get(node.id)?.filter((edge) => !drawn.has(edge)).length;
    if (!hidden) continue;
    const id = idOf("more", node.id);
    shown.set(id, { id, kind: "more", name: `${hidden.toLocaleString("en")} more`, of: node });
    between.push({ from: node.id, to: id, kind: "more", labels: [] });
  }
  return {
    nodes: shown,
    edges: between,
    omitted: (wanted ?? linked).filter((id) => nodes.has(id) && !kept.has(id)).length,
  };
}
