// Draws a graph of routing, left to right.

import { plural } from "../lib/format.js";
import { html, useMemo } from "../lib/html.js";
import { exchangeName, to } from "../lib/router.js";
import { graphlib, layout } from "../vendor/dagre.js";

const [NODE_WIDTH, NODE_HEIGHT] = [168, 44];
const [NAME_LENGTH, LABEL_LENGTH, LETTER_WIDTH] = [20, 22, 6.7];

/**
 * @typedef {import("./graph.js").GraphNode} GraphNode
 * @typedef {import("./graph.js").Edge} Edge
 * @typedef {{x: number, y: number}} Point
 */

/** Names that are alike often differ at their ends. */
function shorten(/** @type {string} */ text, /** @type {number} */ length) {
  const letters = [...text];
  const half = Math.floor(length / 2);
  return letters.length <= length
    ? text
    : `${letters.slice(0, half).join("")}…${letters.slice(half + 1 - length).join("")}`;
}

const labelOf = (/** @type {Edge} */ { labels: [first = "", ...rest] }) =>
  shorten(first, LABEL_LENGTH) + (rest.length ? ` +${rest.length}` : "");

const widthOf = (/** @type {Edge} */ edge) => (labelOf(edge) ? labelOf(edge).length * LETTER_WIDTH + 8 : 0);

/** @param {import("./graph.js").Graph} graph */
function arrange({ nodes, edges }) {
  const sheet = new graphlib.Graph({ multigraph: true });
  sheet.setGraph({ rankdir: "LR", nodesep: 12, edgesep: 10, ranksep: 90, marginx: 20, marginy: 20 });
  for (const id of nodes.keys()) sheet.setNode(id, { width: NODE_WIDTH, height: NODE_HEIGHT });
  for (const edge of edges) {
    sheet.setEdge(edge.from, edge.to, { width: widthOf(edge), height: 16, labelpos: "c" }, edge.kind);
  }
  layout(sheet);
  return sheet;
}

/** Leaves each point level, so that lines fan out like tracks. */
const curveThrough = (/** @type {Point[]} */ points) =>
  points
    .map(({ x, y }, index) => {
      const last = points[index - 1];
      return last ? `C${(last.x + x) / 2},${last.y} ${(last.x + x) / 2},${y} ${x},${y}` : `M${x},${y}`;
    })
    .join("");

/** @param {{vhost: string, graph: import("./graph.js").Graph, lit?: (from: string, to?: string) => boolean}} props */
export function Picture({ vhost, graph, lit }) {
  const sheet = useMemo(() => arrange(graph), [graph]);
  const light = (/** @type {string} */ from, /** @type {string | undefined} */ to) =>
    !lit ? "" : lit(from, to) ? "lit" : "dim";
  function line(/** @type {Edge} */ edge) {
    // An edge without a label gets no place for one.
    const { points, x = 0, y = 0 } = sheet.edge(edge.from, edge.to, edge.kind);
    const [from, to] = [sheet.node(edge.from), sheet.node(edge.to)];
    const side = (Math.sign(to.x - from.x) * NODE_WIDTH) / 2;
    // The line runs level under its label.
    const widen = (/** @type {Point} */ point) =>
      point.x === x
        ? [-1, 1].map((end) => ({ x: x + (end * Math.sign(side) * widthOf(edge)) / 2, y: point.y }))
        : point;
    const inner = points.slice(1, -1).flatMap(widen);
    const route = side ? [{ x: from.x + side, y: from.y }, ...inner, { x: to.x - side, y: to.y }] : points;
    return html`<g class="edge ${edge.kind} ${light(edge.from, edge.to)}">
      <title>${edge.labels.slice(0, 20).join("\n")}</title>
      <path d=${curveThrough(route)} marker-end="url(#arrow)" />
      <rect x=${x - widthOf(edge) / 2} y=${y - 8} width=${widthOf(edge)} height="16" />
      <text x=${x} y=${y}>${labelOf(edge)}</text>
    </g>`;
  }
  function box(/** @type {GraphNode} */ node) {
    const [{ x, y }, { kind, name }] = [sheet.node(node.id), node.of ?? node];
    const note = node.of
      ? "not shown"
      : kind === "queue"
        ? plural(node.messages ?? 0, "message")
        : `${node.type} exchange`;
    return html`<a class="node ${node.kind} ${light(node.id, undefined)}" href=${(kind === "queue" ? to.queue : to.exchange)(vhost, name)}
      aria-label="${exchangeName(node.name)}, ${note}" transform="translate(${x - NODE_WIDTH / 2} ${y - NODE_HEIGHT / 2})">
      <title>${node.name}</title>
      <rect width=${NODE_WIDTH} height=${NODE_HEIGHT} rx=${node.kind === "exchange" ? NODE_HEIGHT / 2 : 6} />
      <text x=${NODE_WIDTH / 2} y="19" class="name">${shorten(exchangeName(node.name), NAME_LENGTH)}</text>
      <text x=${NODE_WIDTH / 2} y="34">${note}</text>
    </a>`;
  }
  const { width, height } = sheet.graph();
  return html`<div class="picture">
    <svg width=${width} height=${height} viewBox="0 0 ${width} ${height}" style=${{ minWidth: width * 0.75 }} role="group" aria-label="Routing">
      <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse" orient="auto">
        <path d="M0 0.5 8 4 0 7.5z" />
      </marker>
      ${graph.edges.map(line)}${[...graph.nodes.values()].map(box)}
    </svg>
  </div>`;
}
