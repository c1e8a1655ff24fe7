// The current page lives in the URL's fragment, so every view can be linked to.

import { path, queryString } from "./api.js";
import { Cell } from "./cell.js";

function read() {
  const [, route, search] = /^#?\/?([^?]*)(.*)$/s.exec(location.hash) ?? [];
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    return { hash: location.hash, route, segments: route.split("/").map(decodeURIComponent), query };
  } catch {
    return { hash: location.hash, route, segments: [route], query };
  }
}

export const currentRoute = new Cell(read());
const follow = () => location.hash !== currentRoute.value.hash && currentRoute.set(read());
addEventListener("hashchange", follow);

/** @param {string} href */
export function go(href) {
  location.hash = href;
  follow();
}

/**
 * Changes the query. Only a step that Back should undo adds to the browser's history.
 * @param {Query} changes
 */
export function updateQuery(changes, { isStep = false } = {}) {
  const href = `#/${currentRoute.value.route}${queryString({ ...currentRoute.value.query, ...changes })}`;
  if (isStep) history.pushState({ isStep }, "", href);
  else history.replaceState(history.state, "", href);
  follow();
}

/** The API's name for an exchange. */
export const exchangeName = (/** @type {string} */ name) => name || "amq.default";

/** @satisfies {Record<string, (name: string, ...rest: any[]) => string>} */
export const to = {
  queue: (vhost, name) => path`#/queues/${vhost}/${name}`,
  exchange: (vhost, name) => path`#/exchanges/${vhost}/${exchangeName(name)}`,
  messages: (vhost, name) => path`#/queues/${vhost}/${name}/messages`,
  trace: (vhost, name) => path`#/traces/${vhost}/${name}`,
  publish: (vhost, exchange, key = "") => `#/publish${queryString({ vhost, exchange, key })}`,
  routing: (vhost, around) => `#/routing${queryString({ vhost, ...around })}`,
  topic: (vhost, name) => path`#/topics/${vhost}/${name}`,
  group: (vhost, topic, name) => path`#/groups/${vhost}/${topic}/${name}`,
  connection: (name) => path`#/connections/${name}`,
  channel: (name) => path`#/channels/${name}`,
  user: (name) => path`#/users/${name}`,
  vhost: (name) => path`#/vhosts/${name}`,
};
