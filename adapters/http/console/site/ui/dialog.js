// The frame of every dialog, and the toast that says what has been done.

import { Cell } from "../lib/cell.js";
import { html, useLayoutEffect, useRef } from "../lib/html.js";
import { currentRoute } from "../lib/router.js";
import { Button, Icon } from "./parts.js";

const TOAST_DURATION = 8000;

const current = new Cell(/** @type {{title: string, body: View, kind?: string} | null} */ (null));
const toast = new Cell(/** @type {{text: string, tone: Tone} | null} */ (null));
/** While a change is on its way, its dialog stays: closing it would not call the change back. */
export const dialogIsLocked = new Cell(false);

export const closeDialog = () => void (dialogIsLocked.value || current.set(null));
currentRoute.watch(closeDialog);

/** @type {(title: string, body: View, kind?: string) => void} */
export const openDialog = (title, body, kind) => void (dialogIsLocked.value || current.set({ title, body, kind }));

/** @type {(text: string, tone?: Tone) => void} */
export function showToast(text, tone = "good") {
  const own = { text, tone };
  toast.set(own);
  setTimeout(() => toast.value === own && toast.set(null), TOAST_DURATION);
}

/** @param {{title: string, body: View, kind?: string}} props */
function Dialog({ title, body, kind }) {
  const element = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const isLocked = dialogIsLocked.use();
  useLayoutEffect(() => {
    const dialog = element.current;
    dialog?.showModal();
    // Closing, unlike removing, gives the focus back to where it was.
    return () => dialog?.close();
  }, []);
  function escape(/** @type {KeyboardEvent} */ event) {
    if (event.key === "Escape" && dialogIsLocked.value) event.preventDefault();
  }
  return html`<dialog ref=${element} class=${kind} aria-label=${title} closedby=${isLocked ? "none" : "closerequest"}
    onKeyDown=${escape} onCancel=${closeDialog}>
    <h2>${title}</h2>
    ${body}
    <${Button} icon="x" kind="quiet close" label="Close" disabled=${isLocked} onClick=${closeDialog} />
  </dialog>`;
}

export function Dialogs() {
  const dialog = current.use();
  return dialog && html`<${Dialog} key=${dialog} ...${dialog} />`;
}

/** It has a strip of its own below the page, so that it covers nothing. */
export function Toast() {
  const shown = toast.use();
  const icon = shown?.tone === "good" ? "circle-check" : "triangle-exclamation-point";
  return html`<div class="notes" role="status">${shown && html`<p><${Icon} name=${icon} />${shown.text}</p>`}</div>`;
}
