// Formatting numbers, sizes, rates and times.

const whole = new Intl.NumberFormat("en");
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {(value?: number | null) => string} */
export const count = (value) => whole.format(value ?? 0);

/** @type {(value: number) => string} */
export const compact = (value) => short.format(value);

/** @type {(value?: number | null) => string} */
export const rate = (value) => `${(Math.abs(value ?? 0) < 100 ? tenths : whole).format(rounded(value ?? 0))}/s`;

const rounded = (/** @type {number} */ value) => (Math.abs(value) < 100 ? value || 0 : Math.round(value));

/** @type {(number: number, noun: string, nouns?: string) => string} */
export const plural = (number, noun, nouns = `${noun}s`) => `${count(number)} ${number === 1 ? noun : nouns}`;

/** @param {number} [value] */
export function bytes(value = 0) {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  return `${tenths.format(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  if (days) return hours && days < 1000 ? `${days} d ${hours} h` : `${count(days)} d`;
  if (hours) return minutes ? `${hours} h ${minutes} min` : `${hours} h`;
  if (minutes) return seconds % 60 ? `${minutes} min ${seconds % 60} s` : `${minutes} min`;
  return seconds > 0 ? `${seconds} s` : `${Math.max(Math.round(milliseconds), 0)} ms`;
}

/** @param {number} time in milliseconds since 1970 */
export function relative(time) {
  const past = Date.now() - time;
  if (Math.abs(past) < 1000) return "just now";
  return past > 0 ? `${duration(past)} ago` : `in ${duration(-past)}`;
}

/** Local time, in the order year, month, day. */
export const dateTime = (/** @type {number} */ time) => new Date(Number(time)).toLocaleString("sv");

export const timeOfDay = (/** @type {number} */ time) => new Date(time).toLocaleTimeString("sv");

/** Marks the spaces at the ends of a name, which a page would hide. */
export const visible = (/** @type {string} */ name) =>
  name.replace(/^\s+|\s+$/g, (spaces) => "␣".repeat(spaces.length));

/** The broker's reasons are phrases; the console shows sentences. */
export const sentence = (/** @type {string} */ text) =>
  text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");

/** @type {(row: {message_stats?: MessageStats}, stat: `${StatName}_details`) => number} */
export const rateOf = (row, stat) => row.message_stats?.[stat]?.rate ?? 0;

/** What streams keep waits for nobody, so totals leave it out. The metrics and the command line do the same. */
export const waiting = (/** @type {Depths} */ totals) => totals.messages_ready - (totals.messages_in_streams ?? 0);
