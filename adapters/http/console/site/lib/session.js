// Who is logged in, and what they have chosen to look at.

import { call, get, login, path, unauthorizedCount } from "./api.js";
import { Cell, storedCell } from "./cell.js";

/** Undefined until a stored login has been tried. */
export const user = new Cell(/** @type {User | null | undefined} */ (undefined));

/** The vhost that lists are narrowed to. Empty for all. */
export const scope = storedCell(sessionStorage, "vhost");

export const vhosts = new Cell(/** @type {string[]} */ ([]));

/** Shares the login between tabs, so that a new tab needs none and a logout ends them all. */
const tabs = new BroadcastChannel("crossdock");

tabs.onmessage = (/** @type {MessageEvent} */ { data }) => {
  if (data.wants && user.value) tabs.postMessage({ login: login.value });
  if (data.login && !login.value) startSession(data.login).catch(() => {});
  if (data.left) endSession();
};

// A missing permission and an invalid login both get a 401, so ask the broker which it was.
unauthorizedCount.watch(() => get("whoami").catch((error) => error.status === 401 && endSession()));

/** @param {string} authorization */
async function startSession(authorization) {
  const found = await call("GET", "whoami", { headers: { authorization } });
  login.set(authorization);
  await loadVhosts();
  user.set(found);
}

/** Reloads the page, so that nothing that one user saw stays in memory for the next. */
function endSession() {
  if (!login.value) return;
  login.set("");
  location.reload();
}

export async function resume() {
  if (login.value) await startSession(login.value).catch(() => login.set(""));
  if (user.value) return;
  user.set(null);
  tabs.postMessage({ wants: true });
}

/** @type {(name: string, password: string) => Promise<void>} */
export const logIn = (name, password) =>
  startSession(`Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${name}:${password}`)))}`);

export function logOut() {
  tabs.postMessage({ left: true });
  endSession();
}

export async function loadVhosts() {
  /** @type {{name: string}[]} */
  const found = await get("vhosts", { columns: "name" });
  vhosts.set(found.map(({ name }) => name));
  if (scope.value && !vhosts.value.includes(scope.value)) scope.set("");
}

/**
 * Whether the user has a tag. This only decides what is offered. The broker checks every request itself.
 * @param {Tag} tag
 */
export const hasTag = (tag) => !!user.value?.tags.some((own) => own === tag || own === "administrator");

/** The vhost for a new object, unless the user says otherwise. */
export const defaultVhost = () => scope.value || (vhosts.value.includes("/") ? "/" : (vhosts.value[0] ?? "/"));

/**
 * A list's route within the chosen vhost.
 * @param {string} list
 */
export const scoped = (list) => (scope.value ? list + path`/${scope.value}` : list);
