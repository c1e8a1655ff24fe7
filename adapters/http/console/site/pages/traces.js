// Traces show what happens to each message of some queues, for a while.

import { deleting, get, path, putting, send } from "../lib/api.js";
import { timeOfDay, count, duration, sentence } from "../lib/format.js";
import { html, useRef, useState } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { go, to } from "../lib/router.js";
import { hasTag, scoped, user } from "../lib/session.js";
import { preview } from "../messages/body.js";
import { Choice, Field, VhostChoice } from "../ui/form.js";
import { Badge, Button, Card, code, link, loaded, Notice, Page, queueLink, when } from "../ui/parts.js";
import { ask, askToChange } from "../ui/question.js";
import { Filter, Listing, Table, vhostColumn } from "../ui/table.js";

const [MOST_KEPT, MOST_SHOWN, PAGE_SIZE] = [5000, 200, 1000];
const LIFETIMES = [
  ["600", "10 minutes"],
  ["3600", "An hour"],
  ["86400", "A day"],
];

/** @type {Record<string, Tone>} */
const TONES = {
  acked: "good",
  requeued: "warn",
  retrying: "warn",
  duplicate: "warn",
  refused: "bad",
  rejected: "bad",
  expired: "bad",
  dropped: "bad",
  given_up: "bad",
  dead_lettered: "bad",
};

/** @param {Named} [queue] */
export function startTrace(queue) {
  const body = html`
    ${!queue && html`<${VhostChoice} /><${Field} label="Queues" name="pattern" data-api="pattern" class="mono" required hint="A regular expression for their names, such as ^orders" />`}
    <${Choice} label="Once nobody watches, keep it on for" name="seconds" options=${LIFETIMES} hint="It records the start of each body, and keeps only the latest events." />
  `;
  async function act(/** @type {Values} */ values) {
    const [vhost, name] = [queue?.vhost ?? values.text("vhost"), `console-${Date.now().toString(36)}`];
    const subject = queue ? { queue: queue.name } : { pattern: values.text("pattern") };
    await send(putting(path`traces/${vhost}/${name}`, { ...subject, seconds: Number(values.text("seconds")) }));
    go(to.trace(vhost, name));
    return "The trace is on.";
  }
  ask({ title: queue ? `Trace ${queue.name}` : "Start a trace", verb: "Start trace", vhost: queue?.vhost, body, act });
}

/** @param {Named} trace */
const stop = ({ vhost, name }) =>
  askToChange({
    title: "Stop this trace?",
    verb: "Stop trace",
    vhost,
    body: html`<p>Its events go with it.</p>`,
    change: () => deleting(path`traces/${vhost}/${name}`),
    said: () => "The trace is off.",
    leaveTo: "#/traces",
  });

const mayStop = (/** @type {Trace} */ trace) => trace.user === user.value?.name || hasTag("administrator");
const eventName = (/** @type {TraceEvent} */ { event }) => event.replace("_", "-");

export function Traces() {
  /** @type {(Column<Trace> | false)[]} */
  const columns = [
    { title: "Name", sort: "name", cell: ({ vhost, name }) => link(to.trace(vhost, name), name) },
    vhostColumn(),
    { title: "Follows", cell: ({ vhost, queue, pattern }) => (queue ? queueLink(vhost, queue) : code(pattern ?? "")) },
    { title: "Started by", sort: "user", cell: (trace) => trace.user },
    { title: "Ends", sort: "ends_at", cell: (trace) => when(trace.ends_at) },
    {
      title: "Actions",
      kind: "tools",
      cell: (trace) => mayStop(trace) && html`<${Button} kind="quiet" onClick=${() => stop(trace)}>Stop<//>`,
    },
  ];
  return html`<${Page} title="Traces" about="A trace shows each message from publish to ack, expiry or dead-letter."
    actions=${html`<${Button} icon="plus" kind="solid" onClick=${() => startTrace()}>Start trace<//>`}>
    <${Card}><${Listing} route=${scoped("traces")} columns=${columns} noun="traces" empty="No trace is on." /><//>
  <//>`;
}

/** Gathers a trace's events, the newest first. They stay on the screen when it ends. */
function useEvents(/** @type {string} */ route) {
  const log = useRef({ events: /** @type {TraceEvent[]} */ ([]), next: "", missed: 0 });
  const live = useLive(
    async (signal) => {
      /** @type {Trace} */
      const trace = await get(route, {}, signal);
      for (let fetched = 0; fetched < MOST_KEPT; fetched += PAGE_SIZE) {
        const page = await get(`${route}/events`, { after: log.current.next, limit: PAGE_SIZE }, signal);
        const events = [...page.events.toReversed(), ...log.current.events].slice(0, MOST_KEPT);
        log.current = { events, next: page.next, missed: log.current.missed + page.missed };
        if (page.events.length < PAGE_SIZE) break;
      }
      return trace;
    },
    [route],
    { pace: 1000 },
  );
  return { live, ...log.current };
}

/** @param {{names: string[]}} props */
export function Trace({ names: [vhost, name = ""] }) {
  const { live, events, missed } = useEvents(path`traces/${vhost}/${name}`);
  const [text, setText] = useState("");
  const identify = (/** @type {TraceEvent} */ { queue, position }) => `${queue} ${position}`;
  const matches = (/** @type {TraceEvent} */ own) =>
    text === identify(own) ||
    [eventName(own), own.group, own.message_id, own.routing_key, own.payload].some((field) =>
      field?.toLowerCase().includes(text.toLowerCase()),
    );
  const stories = new Set(events.filter(matches).map(identify));
  const found = text ? events.filter((event) => stories.has(identify(event))) : events;
  const starts = new Map(events.filter(({ event }) => event === "published").map((event) => [identify(event), event]));
  const startOf = (/** @type {TraceEvent} */ own) => starts.get(identify(own)) ?? own;
  /** @type {(Column<TraceEvent> | false)[]} */
  const columns = [
    { title: "Time", kind: "whole", cell: ({ time }) => `${timeOfDay(time)}.${String(time % 1000).padStart(3, "0")}` },
    { title: "Queue", kind: "whole", cell: ({ queue }) => queueLink(vhost, queue) },
    {
      title: "Message",
      kind: "whole",
      cell: (own) =>
        own.position &&
        html`<button class="link" title="Show only this message" onClick=${() => setText(identify(own))}>${own.position}</button>`,
    },
    events.some(({ group }) => group) && { title: "Group", kind: "whole", cell: (own) => own.group },
    {
      title: "Event",
      kind: "whole",
      cell: (own) => html`<${Badge} tone=${TONES[own.event]}>${eventName(own)}<//> ${own.detail}`,
    },
    { title: "After", kind: "number", cell: (own) => startOf(own) !== own && duration(own.time - startOf(own).time) },
    { title: "Body", kind: "fill", cell: (own) => preview(startOf(own)) },
  ];
  const list = html`<${Card}>
    <div class="toolbar"><${Filter} label="Filter by id, key, body or event" value=${text} onChange=${setText} /></div>
    <${Table} columns=${columns} rows=${found.slice(0, MOST_SHOWN)} empty=${text ? "No message matches." : "Waiting for messages…"} />
    <footer class="pager"><span class="muted">
      The latest ${count(Math.min(found.length, MOST_SHOWN))} of ${count(found.length)} events.
      ${missed > 0 && ` ${count(missed)} more came too fast to be kept.`}
    </span></footer>
  <//>`;
  const trace = live.data;
  return html`<${Page} title=${trace ? `Trace of ${trace.queue ?? trace.pattern}` : "Trace"} vhost=${vhost} parent=${["Traces", "#/traces"]}
    about=${trace && html`Unless it is watched, it ends ${when(trace.ends_at)}.`} actions=${trace && mayStop(trace) && html`<${Button} icon="x" onClick=${() => stop(trace)}>Stop trace<//>`}>
    ${live.error?.status === 404 && events.length > 0 && html`<${Notice} tone="warn">This trace is over. ${sentence(live.error.message)}<//>`}
    ${events.length > 0 ? list : loaded(live, () => list)}
  <//>`;
}
