// JSON whose long integers survive. An id such as 9007199254740993 would otherwise be shown, and sent, as another.

/** @type {any} */
const RawJSON = JSON;

/** An integer that a number cannot hold. It is written back digit for digit, and in a sum it is the nearest number. */
class LongInteger {
  /** @param {string} digits */
  constructor(digits) {
    this.digits = digits;
  }

  toJSON = () => RawJSON.rawJSON(this.digits);
  toString = () => this.digits;
  valueOf = () => Number(this.digits);
}

/**
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const keep = (_, value, context) =>
    context && typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER
      ? new LongInteger(context.source)
      : value;
  return JSON.parse(text, keep);
}

/**
 * Formats a value for display. A string has no quotes.
 * @param {unknown} value
 */
export const plain = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/**
 * Parses what the user has typed: as JSON if it is valid, and otherwise as text.
 * @param {string} text
 */
export function parseInput(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

/**
 * Formats a value so that `parseInput` reads it back unchanged.
 * @param {unknown} value
 */
export const toInput = (value) =>
  typeof value === "string" && parseInput(value) === value ? value : JSON.stringify(value);
