// Dialogs, and the toasts that say what has been done.

import { Cell } from "../lib/cell.js";
import { html, useLayoutEffect, useRef } from "../lib/html.js";
import { refresh } from "../lib/live.js";
import { go, currentRoute } from "../lib/router.js";
import { Form } from "./form.js";
import { Button, Icon } from "./parts.js";

const TOAST_DURATION = 5000;

const current = new Cell(/** @type {{title: string, body: View, kind?: string} | null} */ (null));
const toast = new Cell(/** @type {{text: string, tone: Tone} | null} */ (null));

export const closeDialog = () => current.set(null);
currentRoute.watch(closeDialog);

/** @type {(title: string, body: View, kind?: string) => void} */
export const openDialog = (title, body, kind) => current.set({ title, body, kind });

/** @type {(text: string, tone?: Tone) => void} */
export function showToast(text, tone = "good") {
  const own = { text, tone };
  toast.set(own);
  setTimeout(() => toast.value === own && toast.set(null), TOAST_DURATION);
}

/**
 * Asks before a change. `act` makes it, and returns the text of the toast.
 * @param {object} question
 * @param {string} question.title
 * @param {string} question.verb
 * @param {View} question.body
 * @param {(values: import("./form.js").Values) => Promise<string>} question.act
 * @param {boolean} [question.danger]
 * @param {string} [question.leaveTo] for when the page itself is gone afterwards
 */
export function confirmAction({ title, verb, body, act, danger, leaveTo }) {
  async function submit(/** @type {import("./form.js").Values} */ values) {
    showToast(await act(values));
    closeDialog();
    if (leaveTo) go(leaveTo);
    else refresh();
  }
  openDialog(title, html`<${Form} submit=${submit} verb=${verb} danger=${danger} cancel=${closeDialog}>${body}<//>`);
}

/**
 * @param {string} noun
 * @param {string} name
 * @param {View} consequence
 * @param {() => Promise<unknown>} remove
 * @param {string} [leaveTo]
 */
export function confirmDelete(noun, name, consequence, remove, leaveTo) {
  const act = () => remove().then(() => `Deleted the ${noun} ${name}.`);
  confirmAction({
    title: `Delete the ${noun} ${name}?`,
    verb: `Delete ${noun}`,
    danger: true,
    body: html`<p>${consequence}</p>`,
    act,
    leaveTo,
  });
}

/** @param {{title: string, body: View, kind?: string}} props */
function Dialog({ title, body, kind }) {
  const element = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => {
    const dialog = element.current;
    dialog?.showModal();
    // Closing, unlike removing, gives the focus back to where it was.
    return () => dialog?.close();
  }, []);
  return html`<dialog ref=${element} class=${kind} aria-label=${title} onCancel=${closeDialog}>
    <h2>${title}</h2>
    ${body}
    <${Button} icon="x" kind="quiet close" label="Close" onClick=${closeDialog} />
  </dialog>`;
}

export function Overlays() {
  const [dialog, shown] = [current.use(), toast.use()];
  return html`
    ${dialog && html`<${Dialog} key=${dialog} ...${dialog} />`}
    <div class="notes" role="status">${shown && html`<p><${Icon} name=${shown.tone === "good" ? "circle-check" : "triangle-exclamation-point"} />${shown.text}</p>`}</div>
  `;
}
