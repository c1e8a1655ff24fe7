// Keys that work on every page.

import { html, useLayoutEffect } from "../lib/html.js";
import { paused } from "../lib/live.js";
import { go } from "../lib/router.js";
import { openDialog } from "../ui/dialog.js";
import { Facts } from "../ui/parts.js";
import { openFinder } from "./finder.js";
import { sections } from "./sections.js";

/** How long after g the key of a page may come. */
const SEQUENCE_TIMEOUT = 1500;

const focus = (/** @type {string} */ selector) =>
  /** @type {HTMLElement | null} */ (document.querySelector(selector))?.focus();

/** @type {Record<string, () => void>} */
const KEYS = {
  "/": () => focus("main [data-filter]"),
  j: () => focus("main tbody :is(a, button)"),
  p: () => paused.set(!paused.value),
  "?": showKeys,
};

export function useKeys() {
  useLayoutEffect(() => {
    let pressedG = -Infinity;
    function press(/** @type {KeyboardEvent} */ event) {
      if (event.defaultPrevented || document.querySelector("dialog:modal")) return;
      const afterG = event.timeStamp - pressedG < SEQUENCE_TIMEOUT;
      const action = actionOf(event, afterG);
      pressedG = !afterG && event.key === "g" && isBare(event) ? event.timeStamp : -Infinity;
      if (!action) return;
      event.preventDefault();
      action();
    }
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, []);
}

/** Whether a key press is neither typing nor one of the browser's own shortcuts. */
const isBare = (/** @type {KeyboardEvent} */ { ctrlKey, metaKey, altKey, target }) =>
  !ctrlKey &&
  !metaKey &&
  !altKey &&
  !(/** @type {Element} */ (target).closest("input:not([type=checkbox]), textarea, select"));

/** @type {(event: KeyboardEvent, afterG: boolean) => (() => void) | undefined} */
function actionOf(event, afterG) {
  if (event.key === "k" && (event.ctrlKey || event.metaKey)) return openFinder;
  if (!isBare(event)) return;
  if (!afterG) return KEYS[event.key];
  const section = sections().find(({ key }) => key === event.key);
  return section && (() => go(`#/${section.route}`));
}

export function showKeys() {
  const keys = (/** @type {string[]} */ ...all) => all.map((key) => html`<kbd>${key}</kbd>`);
  const general = [
    ["Go to anything", keys("Ctrl K")],
    ["Filter or search", keys("/")],
    ["Next row", keys("j", "↓")],
    ["Previous row", keys("k", "↑")],
    ["Open", keys("Enter")],
    ["Close", keys("Esc")],
    ["Pause updates", keys("p")],
    ["This list", keys("?")],
  ];
  const places = sections().map(({ title, key }) => [title, keys("g", key)]);
  openDialog(
    "Keyboard shortcuts",
    html`<div class="columns"><${Facts} of=${general} /><${Facts} of=${places} /></div>`,
    "keys",
  );
}
