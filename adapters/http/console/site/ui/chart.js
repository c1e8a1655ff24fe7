// Live charts. Those of queues and vhosts come from the broker's history, and the others from what this tab has seen.

import { storedCell } from "../lib/cell.js";
import { compact, count, rate, rateOf, timeOfDay, waiting } from "../lib/format.js";
import { html, useEffect, useMemo, useRef } from "../lib/html.js";
import { theme } from "../lib/theme.js";
import uPlot from "../vendor/uplot.js";
import { Card } from "./parts.js";

const HEIGHT = 190;
const SHORTEST_SPAN = 60;
const MAX_OWN_POINTS = 300;
/** @type {Record<string, [string, number]>} By their length in seconds: a title, and the seconds between samples. */
const SPANS = { 600: ["10 minutes", 10], 3600: ["1 hour", 60], 86400: ["24 hours", 600] };
const chosenSpan = storedCell(sessionStorage, "span");

/** The query that makes the broker add its samples for the chosen span. */
export function useSamplesQuery() {
  const age = Object.hasOwn(SPANS, chosenSpan.use()) ? chosenSpan.value : "600";
  const step = SPANS[age][1];
  return { lengths_age: age, lengths_incr: step, msg_rates_age: age, msg_rates_incr: step };
}

const SpanChoice = () =>
  html`<select aria-label="Span" class="quiet" value=${useSamplesQuery().lengths_age}
    onChange=${(/** @type {InputOf} */ event) => chosenSpan.set(event.currentTarget.value)}>
    ${Object.entries(SPANS).map(([age, [title]]) => html`<option value=${age}>${title}</option>`)}
  </select>`;

/** @type {(first?: number, last?: number) => uPlot.Range.MinMax} */
const span = (first = Infinity, last = Date.now() / 1000) => [Math.min(first, last - SHORTEST_SPAN), last];

/**
 * @typedef {[number, number]} Point a time in milliseconds, and a value
 * @typedef {{label: string, colour: string, value: number, past?: Point[]}} Line `value` is that of now
 */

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
        values: (_, times) => times.map((time) => timeOfDay(time * 1000).slice(0, times[1] - times[0] < 60 ? 8 : 5)),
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
 * Draws anew whenever `source` is another object.
 * @param {{title: string, source: object, lines: Line[], format?: (value: number) => string}} props
 */
export function Chart({ title, source, lines, format = count }) {
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  const chart = useRef(/** @type {uPlot | null} */ (null));
  const seen = useRef(/** @type {number[][]} */ ([]));
  const [shade, hasPast] = [theme.use(), !!lines[0].past];

  const rows = useMemo(() => {
    const past = lines[0].past?.map(([time], index) => [time, ...lines.map((line) => line.past?.[index]?.[1] ?? 0)]);
    const earlier = past ?? seen.current.slice(-MAX_OWN_POINTS);
    // The broker's clock may be ahead of the browser's.
    const now = Math.max(Date.now(), (earlier.at(-1)?.[0] ?? 0) + 1);
    return (seen.current = [...earlier, [now, ...lines.map((line) => line.value)]]);
  }, [source]);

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
  useEffect(() => {
    const columns = [rows.map(([time]) => time / 1000), ...lines.map((_, index) => rows.map((row) => row[index + 1]))];
    chart.current?.setData(/** @type {uPlot.AlignedData} */ (columns));
  }, [rows, shade]);

  return html`<${Card} title=${title} actions=${hasPast && html`<${SpanChoice} />`}>
    <div class="chart" ref=${element} data-points=${rows.length}></div>
  <//>`;
}

/** @type {(details?: Rate) => Point[] | undefined} */
export const pastOf = (details) =>
  details?.samples?.map(({ timestamp, sample }) => /** @type {Point} */ ([timestamp, sample])).reverse();

/** A counter starts again with a restart or a new leader, which is no negative rate. */
const ratesOf = (/** @type {Point[] | undefined} */ counts) =>
  counts?.slice(1).map(([time, total], index) => {
    const [before, earlier] = counts[index];
    return /** @type {Point} */ ([time, (Math.max(total - earlier, 0) * 1000) / (time - before)]);
  });

/** @param {{of: {message_stats?: MessageStats}}} props */
export function RatesChart({ of }) {
  /** @type {(label: string, colour: string, stat: `${StatName}_details`) => Line} */
  const line = (label, colour, stat) => ({
    label,
    colour,
    value: rateOf(of, stat),
    past: ratesOf(pastOf(of.message_stats?.[stat])),
  });
  return html`<${Chart} title="Messages per second" source=${of} format=${rate} lines=${[
    line("Published", "blue", "publish_details"),
    line("Delivered", "green", "deliver_get_details"),
    line("Acked", "violet", "ack_details"),
    line("Redelivered", "red", "redeliver_details"),
  ]} />`;
}

/** @param {{of: Depths}} props */
export function DepthChart({ of }) {
  const kept = pastOf(of.messages_in_streams_details);
  const ready = pastOf(of.messages_ready_details)?.map(([time, all], index) => [time, all - (kept?.[index][1] ?? 0)]);
  return html`<${Chart} title="Messages waiting" source=${of} lines=${[
    { label: "Ready", colour: "amber", value: waiting(of), past: ready },
    {
      label: "Unacked",
      colour: "blue",
      value: of.messages_unacknowledged,
      past: pastOf(of.messages_unacknowledged_details),
    },
  ]} />`;
}
