// What can be done with chosen messages. The broker does it in steps, each of which is safe by itself.

import { path, post } from "../lib/api.js";
import { count, plural } from "../lib/format.js";
import { html, useEffect, useRef, useState } from "../lib/html.js";
import { refresh } from "../lib/live.js";
import { showToast, closeDialog, openDialog } from "../ui/dialog.js";
import { Form, NameField } from "../ui/form.js";
import { Button, Notice } from "../ui/parts.js";
import { isGroupsDeadLetters, routeOf } from "./source.js";

/**
 * @typedef {import("./source.js").Source} Source
 * @typedef {{messages: Message[]} | {messages?: undefined, selection: Query}} Chosen some, or all that match
 * @typedef {{done: number, skipped: Record<string, number>}} Tally
 * @typedef {(values: Values) => AsyncIterable<Tally>} Steps
 */

/** @type {Record<string, string>} */
const SKIPPED = {
  unacked: "held by a consumer",
  gone: "no longer here",
  no_origin: "never dead-lettered, so use Move",
  unroutable: "for a queue that does not exist",
  refused: "refused by a full queue",
  forbidden: "for a queue that you may not write to",
  damaged: "damaged on the disk",
};

/** @type {(route: string, chosen: Chosen, more?: Table) => AsyncIterable<Tally>} */
async function* inSteps(route, chosen, more) {
  const all = (/** @type {Query} */ selection) => (Object.keys(selection).length ? selection : { all: true });
  const body = {
    ...(chosen.messages ? { positions: chosen.messages.map(({ position }) => position) } : all(chosen.selection)),
    ...more,
  };
  let [after, unseen] = [undefined, chosen.messages?.length ?? 0];
  do {
    /** @type {Tally & {next: any}} */
    const step = await post(route, { ...body, after });
    yield step;
    unseen -= Object.values(step.skipped).reduce((sum, number) => sum + number, step.done);
    after = step.next;
  } while (after);
  // The broker does not count messages that were already gone when it looked.
  if (unseen > 0) yield { done: 0, skipped: { gone: unseen } };
}

/** @param {{verb: string, past: string, danger?: boolean, steps: Steps, children: View}} props */
function Job({ verb, past, danger, steps, children }) {
  const [tally, setTally] = useState(/** @type {(Tally & {isOver?: boolean}) | null} */ (null));
  const isClosed = useRef(false);
  useEffect(() => () => void (isClosed.current = true), []);
  const said = (/** @type {Tally} */ { done }) => `${past} ${plural(done, "message")}.`;
  async function submit(/** @type {Values} */ values) {
    /** @type {Tally} */
    const sum = { done: 0, skipped: {} };
    try {
      for await (const step of steps(values)) {
        sum.done += step.done;
        for (const [why, number] of Object.entries(step.skipped))
          if (number) sum.skipped[why] = (sum.skipped[why] ?? 0) + number;
        if (isClosed.current) return showToast(`Stopped. ${said(sum)}`);
        setTally({ ...sum });
      }
    } finally {
      refresh();
    }
    if (Object.keys(sum.skipped).length) return setTally({ ...sum, isOver: true });
    showToast(said(sum));
    closeDialog();
  }
  if (!tally?.isOver) {
    return html`<${Form} submit=${submit} verb=${verb} danger=${danger} cancel=${closeDialog}>
      ${children}${tally && html`<p role="status">${said(tally)} Cancel stops the rest.</p>`}
    <//>`;
  }
  return html`<div class="form">
    <${Notice} tone="warn">${said(tally)} Others were passed over:
      <ul>${Object.entries(tally.skipped).map(([why, number]) => html`<li>${count(number)} ${SKIPPED[why] ?? why}</li>`)}</ul>
    <//>
    <footer><${Button} kind="solid" autofocus onClick=${closeDialog}>Close<//></footer>
  </div>`;
}

/** @type {(source: Source, chosen: Chosen) => string} */
function describeSelection({ name }, chosen) {
  if (chosen.messages) return chosen.messages.length === 1 ? "this message" : plural(chosen.messages.length, "message");
  return Object.keys(chosen.selection).length ? "all messages that match" : `all messages in ${name}`;
}

/** @type {(source: Source, chosen: Chosen) => void} */
function sendBack(source, chosen) {
  const { vhost, name } = source;
  async function* resend() {
    for (const { offset } of chosen.messages ?? []) {
      await post(path`topics/${vhost}/${name}/messages/${offset}/resend`);
      yield { done: 1, skipped: {} };
    }
  }
  const origins = new Set(chosen.messages?.map((message) => message.death?.queue));
  const where = (origins.size === 1 && [...origins][0]) || "the queue that it died in";
  const [steps, text] = isGroupsDeadLetters(source)
    ? [resend, `The group that gave up gets it again, and no other. A copy stays in ${name}.`]
    : [
        () => inSteps(`${routeOf(source)}/redrive`, chosen),
        `${chosen.messages?.length === 1 ? "It" : "Each"} goes to ${where}, and to no other queue. It leaves ${name} once it is safe there.`,
      ];
  openDialog(
    `Send ${describeSelection(source, chosen)} back?`,
    html`<${Job} verb="Send back" past="Sent back" steps=${steps}><p>${text}</p><//>`,
  );
}

/** @type {(source: Source, chosen: Chosen) => void} */
function move(source, chosen) {
  const steps = (/** @type {Values} */ values) =>
    inSteps(`${routeOf(source)}/move`, chosen, { to_queue: values.text("queue") });
  const body = html`<${NameField} label="To the queue" name="queue" route=${path`queues/${source.vhost}`} required />`;
  openDialog(
    `Move ${describeSelection(source, chosen)}`,
    html`<${Job} verb="Move" past="Moved" steps=${steps}>${body}<//>`,
  );
}

/** @type {(source: Source, chosen: Chosen) => void} */
function discard(source, chosen) {
  const steps = () => inSteps(`${routeOf(source)}/${source.kind === "delayed" ? "cancel" : "delete"}`, chosen);
  const body = html`<p>Nothing is dead-lettered, and this cannot be undone.</p>`;
  openDialog(
    `Delete ${describeSelection(source, chosen)}?`,
    html`<${Job} verb="Delete" past="Deleted" danger steps=${steps}>${body}<//>`,
  );
}

/** Whether the source's messages can be moved or deleted. Those of a stream cannot. */
export const hasActions = (/** @type {Source} */ source) =>
  ["queue", "delayed"].includes(source.kind) || isGroupsDeadLetters(source);

/** @param {{source: Source, chosen: Chosen, hasDead: boolean}} props */
export function Actions({ source, chosen, hasDead }) {
  const [isQueue, isDelayed] = [source.kind === "queue", source.kind === "delayed"];
  return html`
    ${
      ((isQueue && hasDead) || isGroupsDeadLetters(source)) &&
      html`<${Button} icon="undo-2" kind="solid" onClick=${() => sendBack(source, chosen)}>Send back<//>`
    }
    ${isQueue && html`<${Button} icon="arrow-right-left" onClick=${() => move(source, chosen)}>Move<//>`}
    ${(isQueue || isDelayed) && html`<${Button} icon="trash" kind="danger" onClick=${() => discard(source, chosen)}>Delete<//>`}
  `;
}
