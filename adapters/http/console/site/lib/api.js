// Requests to the broker. The login travels in a header that only this page can add, and never in a cookie.

import { Cell, storedCell } from "./cell.js";
import { parse } from "./json.js";

/** The value of the Authorization header, kept until the tab closes. */
export const login = storedCell(sessionStorage, "login");

/** Counts the times that the broker has refused a request with 401. */
export const unauthorizedCount = new Cell(0);

export const reachable = new Cell(true);

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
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
 * @typedef {object} Options
 * @property {Query} [query]
 * @property {unknown} [body] sent as it is if it is a file, and otherwise as JSON
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

/**
 * @param {string} method
 * @param {string} route under `/api`
 * @param {Options} [options]
 */
export async function request(method, route, { query = {}, body, headers, signal } = {}) {
  // A browser would resolve such a segment, and so aim the request at something else.
  if (route.split("/").some((segment) => segment === "." || segment === "..")) {
    throw new ApiError(400, 'a browser cannot address the names "." and "..": use the command line');
  }
  let response;
  try {
    response = await fetch(`api/${route}${queryString(query)}`, {
      method,
      signal,
      credentials: "omit",
      cache: "no-store",
      headers: { authorization: login.value, "content-type": "application/json", ...headers },
      body: body instanceof Blob || body === undefined ? body : JSON.stringify(body),
    });
  } catch (error) {
    if (signal?.aborted) throw error;
    if (reachable.value) reachable.set(false);
    throw new ApiError(0, "the broker cannot be reached");
  }
  if (!reachable.value) reachable.set(true);
  if (response.ok) return response;
  if (response.status === 401 && route !== "whoami") unauthorizedCount.set(unauthorizedCount.value + 1);
  const answer = await response.json().catch(() => null);
  throw new ApiError(response.status, answer?.reason ?? `the broker answered with status ${response.status}`);
}

/**
 * @param {string} method
 * @param {string} route
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export async function call(method, route, options) {
  const text = await (await request(method, route, options)).text();
  return text ? parse(text) : null;
}

/** @type {(route: string, query?: Query, signal?: AbortSignal) => Promise<any>} */
export const get = (route, query, signal) => call("GET", route, { query, signal });

/** @type {(route: string, body?: unknown) => Promise<any>} */
export const put = (route, body) => call("PUT", route, { body });

/** @type {(route: string, body?: unknown, signal?: AbortSignal) => Promise<any>} */
export const post = (route, body, signal) => call("POST", route, { body, signal });

/** @type {(route: string, query?: Query) => Promise<any>} */
export const remove = (route, query) => call("DELETE", route, { query });

/**
 * For a PUT that must not replace something of the same name.
 * @param {string} route
 * @param {string} what
 */
export async function ensureNew(route, what) {
  const found = await get(route).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
  if (found) throw new ApiError(409, `${what} exists already`);
}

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
