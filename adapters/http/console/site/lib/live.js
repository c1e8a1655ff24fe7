// Polling the API for what is on the screen, at a pace that costs the broker little.

import { Cell } from "./cell.js";
import { useEffect, useState } from "./html.js";

const MIN_POLL_INTERVAL = 2000;
const MAX_POLL_INTERVAL = 10_000;

/** A view waits this many times as long as its last answer took, so a large broker is asked less often. */
const POLL_BACKOFF_FACTOR = 100;

export const paused = new Cell(false);

/** Counts the changes that the user has made. */
export const changes = new Cell(0);

/** Reloads every view at once. */
export const refresh = () => changes.set(changes.value + 1);

/**
 * Loads now, again after each change that the user makes, and in between unless `once` is set.
 * While new `inputs` load, the old data stays, so that a list does not blink as it is filtered.
 * @template T
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {unknown[]} inputs
 * @param {{once?: boolean, pace?: number}} [options] `pace` is a fixed wait between loads
 * @returns {Live<T>}
 */
export function useLive(load, inputs, { once = false, pace } = {}) {
  const [state, setState] = useState(/** @type {Live<T>} */ ({}));
  const change = changes.use();
  useEffect(() => {
    const stop = new AbortController();
    let timer = 0;
    const whenWatched = () => (paused.value || document.hidden ? (timer = setTimeout(whenWatched, 500)) : fetch());
    async function fetch() {
      const started = performance.now();
      try {
        const data = await load(stop.signal);
        if (!stop.signal.aborted) setState({ data });
      } catch (/** @type {any} */ error) {
        // During an outage, the last data stays on the screen.
        if (!stop.signal.aborted) setState((old) => ({ error, data: error.status === 0 ? old.data : undefined }));
      }
      if (once || stop.signal.aborted) return;
      const wait = Math.min(
        Math.max((performance.now() - started) * POLL_BACKOFF_FACTOR, MIN_POLL_INTERVAL),
        MAX_POLL_INTERVAL,
      );
      timer = setTimeout(whenWatched, pace ?? wait);
    }
    fetch();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [change, ...inputs]);
  return state;
}
