// What can be done with chosen messages. The broker does it in steps, each of which is safe by itself.

import { impactOf, path, posting, send } from "../lib/api.js";
import { count, plural, sentence, visible } from "../lib/format.js";
import { html } from "../lib/html.js";
import { NameField } from "../ui/form.js";
import { Button } from "../ui/parts.js";
import { ask } from "../ui/question.js";
import { isDelayed, isTopicOfDeadLetters, routeOf } from "./source.js";

/**
 * @typedef {import("./source.js").Source} Source
 * @typedef {import("../ui/question.js").Job} Job
 * @typedef {{messages: Message[], asOf?: string}} Some with the `as_of` of the answer that showed them
 * @typedef {{messages?: undefined, selection: Query, described: string}} All all that match
 * @typedef {Some | All} Chosen
 */

/** @type {Record<string, string>} */
const SKIPPED = {
  unacked: "held by a consumer",
  gone: "no longer here",
  no_origin: "never dead-lettered",
  unroutable: "for a queue or group that does not exist",
  refused: "refused by a full queue, and still here",
  forbidden: "for a queue that you may not write to",
  damaged: "damaged on the disk",
};

/** @param {Chosen} chosen */
function fieldsOf(chosen) {
  if (chosen.messages) return { positions: chosen.messages.map(({ position }) => position), as_of: chosen.asOf };
  return Object.keys(chosen.selection).length ? chosen.selection : { all: true };
}

/**
 * Counts the chosen messages. The version ties the action to those: it takes no later one, and none of a later queue.
 * @type {(source: Source, chosen: Chosen, job: Job) => Promise<Impact>}
 */
async function countChosen(source, chosen, { report, signal }) {
  let [matched, scanned, going] = [0, 0, {}];
  for (;;) {
    const step = await send({
      ...posting(`${routeOf(source)}/count`, { ...fieldsOf(chosen), ...going }),
      isRead: true,
      signal,
    });
    [matched, scanned, going] = [
      matched + step.matched,
      scanned + step.scanned,
      { after: step.next, as_of: step.as_of },
    ];
    report(`Counting: ${count(matched)} of ${count(scanned)} so far…`);
    if (step.next) continue;
    const gone = (chosen.messages?.length ?? matched) - matched;
    const which = chosen.messages ? "" : chosen.described && `: those ${chosen.described}`;
    const effects = [`This concerns ${plural(matched, "message")} of ${visible(source.name)}${which}.`];
    if (gone > 0) effects.push(`${count(gone)} more that you chose ${gone === 1 ? "has" : "have"} left it.`);
    return { effects, version: step.as_of };
  }
}

/**
 * @param {{source: Source, chosen: Chosen, step: string, past: string, more?: Table}} what
 * @param {string | undefined} asOf
 * @param {Job} job
 * @returns {Promise<import("../ui/question.js").Outcome>}
 */
async function inSteps({ source, chosen, step: verb, past, more }, asOf, { report, signal }) {
  /** @type {Record<string, number>} */
  const skipped = {};
  let [done, after, unseen] = [0, undefined, chosen.messages?.length ?? 0];
  const said = () => `${past} ${plural(done, "message")}.`;
  const details = () => Object.entries(skipped).map(([why, number]) => `${count(number)} ${SKIPPED[why] ?? why}`);
  do {
    let step;
    try {
      step = await send(posting(`${routeOf(source)}/${verb}`, { ...fieldsOf(chosen), ...more, as_of: asOf, after }));
    } catch (/** @type {any} */ error) {
      // Without an answer, the step may have been done in part.
      if (after === undefined && error.status !== 0 && error.status < 500) throw error;
      const text = `It was cut off. ${past} at least ${plural(done, "message")}.`;
      return {
        text,
        details: [
          sentence(error.message),
          "Each message is either where it was or done. Do it again for the rest.",
          ...details(),
        ],
      };
    }
    for (const [why, number] of Object.entries(step.skipped)) {
      if (number) [skipped[why], unseen] = [(skipped[why] ?? 0) + number, unseen - number];
    }
    [done, unseen, after] = [done + step.done, unseen - step.done, step.next];
    if (after && signal.aborted)
      return { text: `Stopped. ${said()}`, details: ["The rest are where they were.", ...details()] };
    report(said());
  } while (after);
  // The broker does not count messages that were already gone when it looked.
  if (unseen > 0) skipped.gone = (skipped.gone ?? 0) + unseen;
  return details().length ? { text: `${said()} Others were passed over:`, details: details() } : said();
}

/** @param {Chosen} chosen */
function describe(chosen) {
  if (chosen.messages) return chosen.messages.length === 1 ? "this message" : plural(chosen.messages.length, "message");
  return chosen.described ? "all messages that match" : "all messages";
}

/** @type {(source: Source, chosen: Chosen) => {vhost: string, canStop: boolean, look: (job: Job) => Promise<Impact>}} */
const about = (source, chosen) => ({
  vhost: source.vhost,
  canStop: true,
  look: (job) => countChosen(source, chosen, job),
});

/** @type {(source: Source, chosen: Chosen) => void} */
function sendBack(source, chosen) {
  const origins = new Set(chosen.messages?.map((message) => message.death?.queue));
  const where = (origins.size === 1 && [...origins][0]) || "the queue that it died in";
  const each = chosen.messages?.length === 1 ? "It" : "Each";
  const text = isTopicOfDeadLetters(source)
    ? `${each} goes to the group that gave up on it, and to no other. A copy stays in ${source.name}.`
    : `${each} goes to ${where}, and to no other queue. It leaves ${source.name} once it is safe there, and stays if that queue is full.`;
  ask({
    ...about(source, chosen),
    title: `Send ${describe(chosen)} back?`,
    verb: "Send back",
    body: html`<p>${text}</p>`,
    act: (_, asOf, job) => inSteps({ source, chosen, step: "redrive", past: "Sent back" }, asOf, job),
  });
}

/** @type {(source: Source, chosen: Chosen) => void} */
function move(source, chosen) {
  const target = (/** @type {Values} */ values) => ({ to_queue: values.text("queue") });
  ask({
    ...about(source, chosen),
    title: `Move ${describe(chosen)}`,
    verb: "Move",
    body: html`<${NameField} label="To the queue" name="queue" data-api="to_queue" route=${path`queues/${source.vhost}`} required />`,
    check: (values, { signal }) => impactOf(posting(`${routeOf(source)}/move`, target(values)), signal),
    act: (values, asOf, job) =>
      inSteps({ source, chosen, step: "move", past: "Moved", more: target(values) }, asOf, job),
  });
}

/** @type {(source: Source, chosen: Chosen) => void} */
const discard = (source, chosen) =>
  ask({
    ...about(source, chosen),
    title: `Delete ${describe(chosen)}?`,
    verb: "Delete",
    danger: true,
    body: html`<p>Nothing is dead-lettered, and this cannot be undone.</p>`,
    act: (_, asOf, job) =>
      inSteps({ source, chosen, step: isDelayed(source) ? "cancel" : "delete", past: "Deleted" }, asOf, job),
  });

/** What the user may do with the source's messages. Those of a stream can be neither moved nor deleted. */
const offered = (/** @type {Source} */ source) => ({
  sendBack: isTopicOfDeadLetters(source) || (source.kind === "queue" && source.mayPublish),
  move: source.kind === "queue" && source.mayPublish,
  discard: ["queue", "delayed"].includes(source.kind) || (source.kind === "delayed-in-topic" && source.mayPublish),
});

export const hasActions = (/** @type {Source} */ source) => Object.values(offered(source)).some(Boolean);

/** @param {{source: Source, chosen: Chosen, mayBeDead: boolean}} props */
export function Actions({ source, chosen, mayBeDead }) {
  const may = offered(source);
  return html`
    ${may.sendBack && mayBeDead && html`<${Button} icon="undo-2" kind="solid" onClick=${() => sendBack(source, chosen)}>Send back<//>`}
    ${may.move && html`<${Button} icon="arrow-right-left" onClick=${() => move(source, chosen)}>Move<//>`}
    ${may.discard && html`<${Button} icon="trash" kind="danger" onClick=${() => discard(source, chosen)}>Delete<//>`}
  `;
}
