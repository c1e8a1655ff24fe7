// Live charts. The broker keeps no history, so each shows what this tab has seen.

import { timeOfDay, compact, count, rate, rateOf } from "../lib/format.js";
import { html, useEffect, useRef } from "../lib/html.js";
import { theme } from "../lib/theme.js";
import uPlot from "../vendor/uplot.js";
import { Card } from "./parts.js";

const HEIGHT = 190;
const [SHORTEST_SPAN, LONGEST_SPAN] = [60, 600];

/** A longer silence, in seconds, is drawn as a gap. */
const GAP = 25;

const MAX_HISTORIES = 40;

/** @type {Map<string, (number | null)[][]>} Samples by chart, the last used last. Each is a time and the values. */
const histories = new Map();

/** @type {(id: string, values: number[]) => void} */
function record(id, values) {
  const now = Date.now() / 1000;
  const samples = (histories.get(id) ?? []).filter(([time]) => Number(time) > now - LONGEST_SPAN);
  if (now - (samples.at(-1)?.[0] ?? now) > GAP) samples.push([now - 1, ...values.map(() => null)]);
  histories.delete(id);
  histories.set(id, [...samples, [now, ...values]]);
  if (histories.size > MAX_HISTORIES) histories.delete([...histories.keys()][0]);
}

/** @type {(first?: number, last?: number) => uPlot.Range.MinMax} */
const span = (first = Infinity, last = Date.now() / 1000) => [Math.min(first, last - SHORTEST_SPAN), last];

/** @typedef {{label: string, colour: string, value: number}} Line */

/**
 * @param {HTMLElement} element
 * @param {Line[]} lines
 * @param {(value: number) => string} format
 */
function plot(element, lines, format) {
  const style = getComputedStyle(element);
  const colour = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`);
  const axis = { stroke: colour("muted"), font: `11px ${style.fontFamily}`, ticks: { show: false } };
  /** @type {uPlot.Options} */
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [10, 26, 0, 0],
    cursor: { y: false, drag: { x: false, y: false } },
    scales: {
      x: { range: ({ data: [times] }) => span(times[0], times[times.length - 1]) },
      y: { range: (_, __, highest) => [0, Math.max(highest * 1.15, 4)] },
    },
    axes: [
      {
        ...axis,
        size: 26,
        space: 90,
        grid: { show: false },
        values: (_, times) => times.map((time) => timeOfDay(time * 1000)),
      },
      {
        ...axis,
        size: 50,
        space: 36,
        grid: { stroke: colour("line"), width: 1 },
        values: (_, all) => all.map(compact),
      },
    ],
    series: [
      {},
      ...lines.map((line, index) => ({
        label: line.label,
        stroke: colour(line.colour),
        fill: index === 0 ? `${colour(line.colour)}1c` : undefined,
        width: 2,
        points: { show: (/** @type {uPlot} */ chart) => chart.data[0].length === 1 },
        // Without a cursor, the legend has the latest value.
        /** @type {uPlot.Series.Value} */
        value: (chart, value, series, at) => format((at == null ? chart.data[series].at(-1) : value) ?? 0),
      })),
    ],
  };
  return new uPlot(options, [[]], element);
}

/**
 * Takes a sample whenever `source` is another object.
 * @param {{id: string, title: string, source: object, lines: Line[], format?: (value: number) => string}} props
 */
export function Chart({ id, title, source, lines, format = count }) {
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  const chart = useRef(/** @type {uPlot | null} */ (null));
  const [key, shade] = [`${title} ${id}`, theme.use()];
  useEffect(() => {
    const box = /** @type {HTMLElement} */ (element.current);
    const own = (chart.current = plot(box, lines, format));
    const observer = new ResizeObserver(() => own.setSize({ width: box.clientWidth, height: HEIGHT }));
    observer.observe(box);
    return () => {
      observer.disconnect();
      own.destroy();
    };
  }, [shade]);
  useEffect(
    () =>
      record(
        key,
        lines.map((line) => line.value),
      ),
    [source],
  );
  useEffect(() => {
    const samples = histories.get(key) ?? [];
    const columns = Array.from({ length: lines.length + 1 }, (_, index) => samples.map((sample) => sample[index]));
    chart.current?.setData(/** @type {uPlot.AlignedData} */ (columns));
  }, [source, shade]);
  return html`<${Card} title=${title}><div class="chart" ref=${element}></div><//>`;
}

/** @param {{id: string, of: {message_stats?: MessageStats}}} props */
export const RatesChart = ({ id, of }) =>
  html`<${Chart} id=${id} title="Messages per second" source=${of} format=${rate} lines=${[
    { label: "Published", colour: "blue", value: rateOf(of, "publish_details") },
    { label: "Delivered", colour: "green", value: rateOf(of, "deliver_get_details") },
    { label: "Acked", colour: "violet", value: rateOf(of, "ack_details") },
    { label: "Redelivered", colour: "red", value: rateOf(of, "redeliver_details") },
  ]} />`;

/** @param {{id: string, of: Depths}} props */
export const DepthChart = ({ id, of }) =>
  html`<${Chart} id=${id} title="Messages waiting" source=${of} lines=${[
    { label: "Ready", colour: "amber", value: of.messages_ready },
    { label: "Unacked", colour: "blue", value: of.messages_unacknowledged },
  ]} />`;
