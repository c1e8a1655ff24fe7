// Requests to the broker. The login travels in a header that only this page can add, and never in a cookie.

import { Cell, storedCell } from "./cell.js";
import { parse } from "./json.js";

/** In milliseconds: how long the broker may take to answer a read, a change, and a request with a whole file. */
export const TIMEOUTS = { read: 8000, change: 30_000, file: 300_000 };

/** The value of the Authorization header, kept until the tab closes. */
export const login = storedCell(sessionStorage, "login");
/** Counts the times that the broker has refused a request with 401. */
export const unauthorizedCount = new Cell(0);
export const reachable = new Cell(true);

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {string} reason
   * @param {string[]} [problems] the parts of the reason that are about one entry each
   */
  constructor(status, reason, problems) {
    super(reason);
    this.status = status;
    this.problems = problems;
  }

  /** Whether this broker was built without the route, as opposed to lacking the thing asked for. */
  get isUnknownRoute() {
    return this.status === 404 && this.message === "there is no such path";
  }
}

/**
 * A path with each value escaped as one segment.
 * @param {TemplateStringsArray} texts
 * @param {(string | number)[]} names
 */
export const path = (texts, ...names) => String.raw(texts, ...names.map(encodeURIComponent));

/**
 * Leaves out what is empty.
 * @param {Query} query
 */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "" && value !== false);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/**
 * @typedef {object} Call
 * @property {string} method
 * @property {string} route under `/api`
 * @property {Query} [query]
 * @property {unknown} [body] sent as it is if it is a file, and otherwise as JSON
 * @property {string | null} [version] what the object must still be: its version, `*` for any, or null for absent
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 * @property {number} [timeout]
 * @property {boolean} [isRead] for a POST that changes nothing
 */

/**
 * The one way to the broker. It returns once the whole answer is there.
 * @param {Call} call
 */
export async function request({ method, route, query = {}, body, version, headers, signal, ...rest }) {
  // A browser would resolve such a segment, and so aim the request at something else.
  if (route.split("/").some((segment) => segment === "." || segment === "..")) {
    throw new ApiError(400, 'a browser cannot address the names "." and "..": use the command line');
  }
  const { isRead = method === "GET", timeout = TIMEOUTS[body instanceof Blob ? "file" : isRead ? "read" : "change"] } =
    rest;
  const deadline = AbortSignal.timeout(timeout);
  let response, text;
  try {
    response = await fetch(`api/${route}${queryString(query)}`, {
      method,
      signal: signal ? AbortSignal.any([signal, deadline]) : deadline,
      credentials: "omit",
      cache: "no-store",
      headers: {
        authorization: login.value,
        "content-type": "application/json",
        prefer: "return=representation",
        ...(version === null ? { "if-none-match": "*" } : version && { "if-match": version }),
        ...headers,
      },
      body: body instanceof Blob || body === undefined ? body : JSON.stringify(body),
    });
    text = await response.text();
  } catch (error) {
    if (signal?.aborted) throw error;
    if (reachable.value) reachable.set(false);
    const problem = deadline.aborted ? `has not answered in ${timeout / 1000} s` : "cannot be reached";
    throw new ApiError(0, `the broker ${problem}${isRead ? "" : ", so this may or may not have been done"}`);
  }
  // These come from a proxy in front of a broker that is down.
  const isProxy = response.status === 502 || response.status === 504;
  if (reachable.value === isProxy) reachable.set(!isProxy);
  if (response.ok) return { text, version: response.headers.get("etag") ?? undefined };
  if (response.status === 401 && route !== "whoami") unauthorizedCount.set(unauthorizedCount.value + 1);
  const answer = response.headers.get("content-type")?.includes("json") && text ? parse(text) : null;
  const reason = answer?.reason ?? `the broker answered with status ${response.status}`;
  throw new ApiError(isProxy ? 0 : response.status, reason, answer?.problems);
}

/** @type {(call: Call) => Promise<any>} */
export const send = (call) => request(call).then(({ text }) => (text ? parse(text) : null));

/** @type {(route: string, query?: Query, signal?: AbortSignal) => Promise<any>} */
export const get = (route, query, signal) => send({ method: "GET", route, query, signal });

/**
 * A definition as it is now, with the version that a change of it sends.
 * @type {(route: string) => Promise<[any, string | undefined]>}
 */
export const getToChange = (route) =>
  request({ method: "GET", route }).then(({ text, version }) => [parse(text), version]);

/** @type {(route: string, body: unknown, version?: string | null) => Call} */
export const putting = (route, body, version) => ({ method: "PUT", route, body, version });
/** @type {(route: string, body?: unknown) => Call} */
export const posting = (route, body) => ({ method: "POST", route, body });
/** @type {(route: string, query?: Query) => Call} */
export const deleting = (route, query) => ({ method: "DELETE", route, query });

/**
 * What the broker says that a change would do.
 * @type {(change: Call, signal?: AbortSignal) => Promise<Impact>}
 */
export const impactOf = ({ method, route, body, version }, signal) =>
  send({
    method: method === "DELETE" ? "GET" : "POST",
    route: `impact/${route}`,
    body,
    version,
    signal,
    isRead: true,
    // It waits for every leader, and for one that is gone it waits some seconds.
    timeout: body instanceof Blob ? TIMEOUTS.file : TIMEOUTS.change,
  });

/**
 * Hands the browser a file to save.
 * @param {string} name
 * @param {Blob} blob
 */
export function saveFile(name, blob) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
