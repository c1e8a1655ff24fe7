// The MQTT sessions that outlast their connections.

import { deleting, path } from "../lib/api.js";
import { count, duration, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { to } from "../lib/router.js";
import { mayDeclare, scoped } from "../lib/session.js";
import { Badge, Button, Card, code, link, Page } from "../ui/parts.js";
import { askToDelete } from "../ui/question.js";
import { Listing, none, vhostColumn } from "../ui/table.js";

const MAX_FILTERS = 5;

/** A session is its queue. The client may come back meanwhile, and then the broker refuses. */
const destroy = (/** @type {Session} */ { vhost, name, queue }) =>
  askToDelete({
    title: `Delete the session “${name}”?`,
    verb: "Delete session",
    vhost,
    body: html`<p>When the client comes back, it finds no session and has to subscribe again.</p>`,
    change: deleting(path`queues/${vhost}/${queue}`, { "if-unused": true }),
    said: ({ messages }) => `Deleted the session ${name}, with ${plural(messages, "message")}.`,
  });

const filters = (/** @type {Session} */ { subscriptions: all }) =>
  html`<span class="pairs">${all.slice(0, MAX_FILTERS).map(code)}${all.length > MAX_FILTERS && `and ${count(all.length - MAX_FILTERS)} more`}</span>`;

export function Sessions() {
  /** @type {(Column<Session> | false)[]} */
  const columns = [
    { title: "Client", sort: "name", cell: ({ vhost, queue, name }) => link(to.queue(vhost, queue), name) },
    vhostColumn(),
    {
      title: "State",
      sort: "connected",
      cell: ({ connected }) =>
        html`<${Badge} tone=${connected ? "good" : undefined}>${connected ? "connected" : "away"}<//>`,
    },
    { title: "Subscriptions", cell: filters },
    { title: "Messages", sort: "messages", kind: "number", cell: (session) => count(session.messages) },
    {
      title: "Lasts",
      sort: "expires_ms",
      kind: "number",
      cell: ({ expires_ms: time }) => (time == null ? "for ever" : duration(time)),
    },
    mayDeclare() && {
      title: "Actions",
      kind: "tools",
      cell: (session) =>
        !session.connected &&
        html`<${Button} icon="trash" kind="quiet" label="Delete ${session.name}" onClick=${() => destroy(session)} />`,
    },
  ];
  return html`<${Page} title="Sessions" about="An MQTT session keeps a client's subscriptions and messages while it is away.">
    <${Card}><${Listing} route=${scoped("mqtt/sessions")} columns=${columns} noun="sessions" empty=${none("No session is stored.")} /><//>
  <//>`;
}
