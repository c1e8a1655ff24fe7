// State that components share.

import { useLayoutEffect, useState } from "./html.js";

/**
 * An observable value that the whole console shares.
 * @template T
 */
export class Cell {
  /** @type {Set<(value: T) => void>} */
  #watchers = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    for (const watcher of [...this.#watchers]) watcher(value);
  }

  /** @param {(value: T) => void} watcher */
  watch(watcher) {
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }

  /** Reads the value in a component, which renders again when it changes. */
  use() {
    const [, redraw] = useState({});
    useLayoutEffect(() => this.watch(() => redraw({})), [this]);
    return this.value;
  }
}

/**
 * A cell whose text is kept in the browser's storage.
 * @param {Storage} storage
 * @param {string} name
 */
export function storedCell(storage, name) {
  const key = `crossdock.${name}`;
  const cell = new Cell(storage.getItem(key) ?? "");
  cell.watch((value) => (value ? storage.setItem(key, value) : storage.removeItem(key)));
  return cell;
}
