// Keeps the keyboard's place when the element that had the focus is removed, as a row is by its own Delete.

import { useLayoutEffect } from "../lib/html.js";

/** @param {{current: HTMLElement | null}} main */
export function useFocusKeeper(main) {
  useLayoutEffect(() => {
    const page = /** @type {HTMLElement} */ (main.current);
    /** @type {HTMLElement[]} The last focused element of the page, and those around it. */
    let trail = [];
    const note = (/** @type {FocusEvent} */ event) => (trail = /** @type {HTMLElement[]} */ (event.composedPath()));
    const observer = new MutationObserver(() => {
      if (document.activeElement !== document.body || trail[0]?.isConnected !== false) return;
      const place = trail.find((element) => element.isConnected && element.matches?.(".card, main"));
      place?.setAttribute("tabindex", "-1");
      place?.focus({ preventScroll: true });
    });
    page.addEventListener("focusin", note);
    observer.observe(document.body, { childList: true, subtree: true });
    return () => observer.disconnect();
  }, []);
}
