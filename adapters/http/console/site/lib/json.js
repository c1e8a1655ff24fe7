// JSON whose long integers survive. An id such as 9007199254740993 would otherwise be shown, and sent, as another.

/** @type {any} */
const Modern = JSON;

/**
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const keep = (_, value, context) =>
    context && typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER
      ? Modern.rawJSON(context.source)
      : value;
  return JSON.parse(text, keep);
}

/**
 * A value as people read it: text without its quotes.
 * @param {unknown} value
 */
export const plain = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/**
 * A value as people type it: JSON if it is that, and otherwise text.
 * @param {string} text
 */
export function typed(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

/**
 * What `typed` reads back as the same value.
 * @param {unknown} value
 */
export const editable = (value) =>
  typeof value === "string" && typed(value) === value ? value : JSON.stringify(value);
