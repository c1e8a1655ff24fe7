// The one dialog that asks before a change. It shows what the broker says that the change would do, and sends the
// version of that with the change, so the broker refuses it if that no longer holds.

import { impactOf, send } from "../lib/api.js";
import { sentence, visible } from "../lib/format.js";
import { html, useEffect, useRef, useState } from "../lib/html.js";
import { refresh } from "../lib/live.js";
import { go } from "../lib/router.js";
import { closeDialog, dialogIsLocked, openDialog, showToast } from "./dialog.js";
import { Check, Form } from "./form.js";
import { Button, Failure, Notice } from "./parts.js";

/**
 * @typedef {import("../lib/api.js").Call} Call
 * @typedef {{report: (text: string) => void, signal: AbortSignal}} Job how a long step shows its progress, and is stopped
 * @typedef {string | {text: string, details: string[]}} Outcome with details, it stays in the dialog
 *
 * @typedef {object} Wording
 * @property {string} title
 * @property {string} verb
 * @property {string} [vhost] left out if the form asks for it
 * @property {View} [body]
 * @property {boolean} [danger]
 * @property {boolean} [isEdit] saving it unchanged does nothing
 * @property {string} [leaveTo] for when the page itself is gone afterwards
 *
 * @typedef {object} Steps
 * @property {(job: Job) => Promise<Impact>} [look] finds the impact as soon as the dialog opens
 * @property {(values: Values, job: Job) => Promise<Impact>} [check] finds it once the form is filled in
 * @property {(values: Values, version: string | undefined, job: Job) => Promise<Outcome>} act
 * @property {boolean} [canStop] whether `act` heeds the job's signal
 */

/** @param {Wording & Steps} question */
export const ask = (question) => openDialog(question.title, html`<${Question} ...${question} />`);

/**
 * Asks for what one request needs, and sends it. With `checks`, its impact is shown first if it has any.
 * @param {Wording & {change: (values: Values) => Call, said: (result: any, values: Values) => Outcome | Promise<Outcome>, checks?: boolean}} question
 */
export const askToChange = ({ change, said, checks, ...wording }) =>
  ask({
    ...wording,
    check: checks ? (values, { signal }) => impactOf(change(values), signal) : undefined,
    act: async (values, version) => said(await send({ ...change(values), ...(version && { version }) }), values),
  });

/** @param {Wording & {change: Call, said: (result: any) => Outcome | Promise<Outcome>}} question */
export const askToDelete = ({ change, said, ...wording }) =>
  ask({
    danger: true,
    ...wording,
    look: ({ signal }) => impactOf(change, signal),
    act: async (_, version) => said(await send({ ...change, version })),
  });

/** For a button that must read something before its dialog opens, or that needs no dialog. */
export const showError = (/** @type {Error} */ error) => showToast(sentence(error.message), "bad");

/**
 * @typedef {object} State
 * @property {Impact} [impact] of the change as such
 * @property {Impact & {of: string}} [checked] of the form's values at that time
 * @property {unknown} [error] why there is no impact
 * @property {boolean} [hasChanged] the broker has refused the last try for that
 * @property {string} [progress]
 * @property {Outcome} [outcome]
 */

/** @param {Wording & Steps} props */
function Question({ verb, vhost, body, danger, isEdit, leaveTo, look, check, act, canStop }) {
  const [state, setState] = useState(/** @type {State} */ ({}));
  const update = (/** @type {State} */ changes) => setState((old) => ({ ...old, ...changes }));
  const stop = useRef(new AbortController());
  const isSending = dialogIsLocked.use();
  const job = () => ({ report: (/** @type {string} */ progress) => update({ progress }), signal: stop.current.signal });
  const lookNow = () =>
    look?.(job()).then(
      (impact) => update({ impact, progress: undefined }),
      (error) => update({ impact: undefined, error, progress: undefined }),
    );
  useEffect(() => {
    lookNow();
    return () => stop.current.abort();
  }, []);

  /** Returns nothing while there are effects that the user has yet to see. */
  async function checkOnce(/** @type {Values} */ values, isKnown = state.checked?.of === values.key) {
    if (isKnown || !check) return state.checked;
    const checked = { ...(await check(values, job())), of: values.key };
    update({ checked });
    return checked.effects.length === 0 ? checked : undefined;
  }

  async function submit(/** @type {Values} */ values) {
    if (isEdit && !values.isChanged()) return finish("Nothing was changed.");
    const checked = await checkOnce(values);
    if (check && !checked) return;
    const shown = state.impact ?? checked;
    update({ hasChanged: false });
    dialogIsLocked.set(true);
    try {
      const outcome = await act(values, values.flag(ANY_COUNT) ? shown?.version_for_any_count : shown?.version, job());
      dialogIsLocked.set(false);
      finish(outcome);
    } catch (/** @type {any} */ error) {
      dialogIsLocked.set(false);
      refresh();
      update({ progress: undefined });
      if (error.status !== 412 || !error.message.includes("has changed") || !shown) throw error;
      await (look ? lookNow() : checkOnce(values, false));
      update({ hasChanged: true });
    }
  }

  function finish(/** @type {Outcome} */ outcome) {
    if (typeof outcome === "string") {
      showToast(outcome);
      closeDialog();
    } else {
      update({ outcome });
    }
    if (leaveTo) go(leaveTo);
    refresh();
  }

  const { impact, checked, error, hasChanged, progress, outcome } = state;
  if (typeof outcome === "object") return html`<${Report} ...${outcome} />`;
  const effects = [...(impact?.effects ?? []), ...(checked?.effects ?? [])];
  const isReady = !look || !!impact;
  const halt = () => (stop.current.abort(), update({ progress: "Stopping after this step…" }));
  const cancel =
    isSending && canStop
      ? html`<${Button} onClick=${halt}>Stop<//>`
      : html`<${Button} disabled=${isSending} onClick=${closeDialog}>Cancel<//>`;
  const forget = (/** @type {Event} */ { target }) =>
    checked && /** @type {HTMLInputElement} */ (target).name !== ANY_COUNT && update({ checked: undefined });

  return html`<${Form} submit=${submit} verb=${checked?.effects.length ? "Confirm" : verb} danger=${danger || checked?.destroys}
    disabled=${!isReady} cancel=${cancel} onInput=${forget}>
    ${vhost != null && html`<p class="muted">In the vhost <strong class="vhost">${visible(vhost)}</strong></p>`}
    ${body}
    ${hasChanged && isReady && html`<${Notice} tone="warn">It has changed since it was shown, so nothing was done. This is how it is now.<//>`}
    ${effects.length > 0 && html`<ul class="effects" role="status" aria-label="What it does">${effects.map((text) => html`<li>${text}</li>`)}</ul>`}
    ${
      (hasChanged || isSending) &&
      (impact ?? checked)?.destroys &&
      html`<div hidden=${!hasChanged}><${Check} name=${ANY_COUNT} label="Also those that arrive until I confirm" /></div>`
    }
    ${error && html`<${Failure} error=${error} />`}
    ${(progress || (!isReady && !error)) && html`<p class="muted" role="status">${progress ?? "Asking the broker…"}</p>`}
    ${isSending && !canStop && html`<p class="muted loading" role="status">It has been sent, and cannot be called back.</p>`}
  <//>`;
}

const ANY_COUNT = "any-count";

/** @param {{text: string, details: string[]}} props */
function Report({ text, details }) {
  const footer = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => footer.current?.querySelector("button")?.focus(), []);
  return html`<div class="form">
    <${Notice} tone="warn">${text}<ul>${details.map((detail) => html`<li>${detail}</li>`)}</ul><//>
    <footer ref=${footer}><${Button} kind="solid" onClick=${closeDialog}>Done<//></footer>
  </div>`;
}
