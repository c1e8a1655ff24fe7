// Who is logged in, and what they have chosen to look at.

import { get, login, path, send, unauthorizedCount } from "./api.js";
import { Cell, storedCell } from "./cell.js";
import { useLive } from "./live.js";
import { currentRoute } from "./router.js";
import { finishSignOn } from "./sign-on.js";

const RETRY_INTERVAL = 2000;

/** Undefined until a stored login has been tried. */
export const user = new Cell(/** @type {User | null | undefined} */ (undefined));

/** The vhost that lists are narrowed to. Empty for all. */
export const scope = storedCell(sessionStorage, "vhost");

export const vhosts = new Cell(/** @type {string[]} */ ([]));
const permissions = new Cell(/** @type {Permission[]} */ ([]));
const nodeCount = new Cell(1);
/** Why the last session ended, if the user did not end it. */
export const farewell = storedCell(sessionStorage, "farewell");

/** Shares the login between tabs, so that a new tab needs none and a logout ends them all. */
const tabs = new BroadcastChannel("crossdock");

tabs.onmessage = (/** @type {MessageEvent} */ { data }) => {
  if (data.wants && user.value) tabs.postMessage({ login: login.value });
  if (data.login && !login.value) startSession(data.login).catch(() => {});
  if (data.left) endSession();
};

// A missing permission and an invalid login both get a 401, so ask the broker which it was.
unauthorizedCount.watch(() => get("whoami").catch((error) => error.status === 401 && expire()));

function expire() {
  if (login.value && !farewell.value)
    farewell.set(
      login.value.startsWith("Bearer ")
        ? "You were logged out, because your token has expired."
        : "You were logged out, because your password or your tags have changed.",
    );
  endSession();
}

/** @param {string} authorization */
async function startSession(authorization) {
  const found = await send({ method: "GET", route: "whoami", headers: { authorization } });
  login.set(authorization);
  farewell.set("");
  await loadAccess();
  user.set(found);
}

/** Reloads the page, so that nothing that one user saw stays in memory for the next. */
function endSession() {
  if (!login.value) return;
  login.set("");
  location.reload();
}

export async function resume() {
  await finishSignOn()
    .then((token) => (token ? startSession(`Bearer ${token}`) : undefined))
    .catch((error) => farewell.set(`Single sign-on has failed: ${error.message}`));
  // Only a refusal ends a stored login. An outage is waited out.
  while (login.value && !user.value) {
    await startSession(login.value).catch((error) =>
      error.status === 401 ? login.set("") : new Promise((resolve) => setTimeout(resolve, RETRY_INTERVAL)),
    );
  }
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

/** @type {<T>(cell: Cell<T>, value: T) => void} */
const update = (cell, value) => void (JSON.stringify(cell.value) !== JSON.stringify(value) && cell.set(value));

/** Reads the vhosts, and the user's tags and permissions. */
export async function loadAccess() {
  /** @type {[{name: string, cluster_state: Table}[], Permission[], User]} */
  const [found, own, self] = await Promise.all([
    get("vhosts", { columns: "name,cluster_state" }),
    get("rights"),
    get("whoami"),
  ]);
  update(
    vhosts,
    found.map(({ name }) => name),
  );
  update(permissions, own);
  update(nodeCount, Math.max(nodeCount.value, Object.keys(found[0]?.cluster_state ?? {}).length));
  if (user.value) update(user, self);
  if (scope.value && !vhosts.value.includes(scope.value)) scope.set("");
}

/** Whether the user may declare anything in the shown vhosts. */
export const mayDeclare = () =>
  permissions
    .use()
    .some(({ vhost, configure }) => !["", "^$"].includes(configure) && [vhost, ""].includes(scope.value));

/** Whether the user may see the contents of any of the shown vhosts. Without that, an empty list means nothing. */
export const seesContents = () =>
  permissions.use().some(({ vhost }) => [vhost, ""].includes(scope.value)) || hasTag("administrator");

/**
 * What the user may do with a queue or an exchange: nothing, until the broker has said.
 * @param {string} vhost
 * @param {{queue: string} | {exchange: string}} subject
 * @returns {Rights}
 */
export function useRights(vhost, subject) {
  const inputs = [vhost, JSON.stringify(subject), permissions.use()];
  return useLive((signal) => get(path`rights/${vhost}`, subject, signal), inputs, { once: true }).data ?? {};
}

/**
 * Whether the user has a tag. This only decides what is offered. The broker checks every request itself.
 * @param {Tag} tag
 */
export const hasTag = (tag) => !!user.value?.tags.some((own) => own === tag || own === "administrator");

/** The vhost of a page that needs one: that of the link which led to it, or else the chosen one. */
export const singleVhost = () => currentRoute.value.query.vhost ?? defaultVhost();

/** The vhost for a new object, unless the user says otherwise. */
export const defaultVhost = () => scope.value || (vhosts.value.includes("/") ? "/" : (vhosts.value[0] ?? "/"));

/**
 * A list's route within the chosen vhost.
 * @param {string} list
 */
export const scoped = (list) => (scope.value ? list + path`/${scope.value}` : list);

export const isClustered = () => nodeCount.value > 1;

/** Whether the user may change the policies and links of a vhost. */
export const mayMakePolicy = (/** @type {string} */ vhost) =>
  hasTag("administrator") || (hasTag("policymaker") && permissions.value.some((own) => own.vhost === vhost));
