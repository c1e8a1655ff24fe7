// Who is logged in, and what they have chosen to look at.

import { call, get, login, path, refusals } from "./api.js";
import { Cell, storedCell } from "./cell.js";

/** Undefined until a stored login has been tried. */
export const user = new Cell(/** @type {User | null | undefined} */ (undefined));

/** The vhost that lists are narrowed to. Empty for all. */
export const scope = storedCell(sessionStorage, "vhost");

export const vhosts = new Cell(/** @type {string[]} */ ([]));

/** Between this console's tabs, so that a link opened in a new one needs no login, and a logout ends them all. */
const tabs = new BroadcastChannel("crossdock");

tabs.onmessage = (/** @type {MessageEvent} */ { data }) => {
  if (data.wants && user.value) tabs.postMessage({ login: login.value });
  if (data.login && !login.value) enter(data.login).catch(() => {});
  if (data.left) forget();
};

// The broker answers a missing right and a login that has ended alike, so ask which it was.
refusals.watch(() => get("whoami").catch((error) => error.status === 401 && forget()));

/** @param {string} authorization */
async function enter(authorization) {
  const found = await call("GET", "whoami", { headers: { authorization } });
  login.set(authorization);
  await loadVhosts();
  user.set(found);
}

/** Starts afresh, so that nothing that one user saw stays in memory for the next. */
function forget() {
  if (!login.value) return;
  login.set("");
  location.reload();
}

export async function resume() {
  if (login.value) await enter(login.value).catch(() => login.set(""));
  if (user.value) return;
  user.set(null);
  tabs.postMessage({ wants: true });
}

/** @type {(name: string, password: string) => Promise<void>} */
export const logIn = (name, password) =>
  enter(`Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${name}:${password}`)))}`);

export function logOut() {
  tabs.postMessage({ left: true });
  forget();
}

export async function loadVhosts() {
  /** @type {{name: string}[]} */
  const found = await get("vhosts", { columns: "name" });
  vhosts.set(found.map(({ name }) => name));
  if (scope.value && !vhosts.value.includes(scope.value)) scope.set("");
}

/**
 * Only decides what is offered. The broker checks every request itself.
 * @param {Tag} tag
 */
export const may = (tag) => !!user.value?.tags.some((own) => own === tag || own === "administrator");

/** Where something new goes, unless the user says otherwise. */
export const likelyVhost = () => scope.value || (vhosts.value.includes("/") ? "/" : (vhosts.value[0] ?? "/"));

/**
 * A list's route within the chosen vhost.
 * @param {string} list
 */
export const scoped = (list) => (scope.value ? list + path`/${scope.value}` : list);
