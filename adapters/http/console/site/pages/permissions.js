// Permissions and limits, as the page of a user or a vhost shows them.

import { deleting, get, getToChange, path, putting } from "../lib/api.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { Field, NameField, VhostChoice } from "../ui/form.js";
import { Button, Card, code, Facts, link, loaded, rowTools } from "../ui/parts.js";
import { askToChange, askToDelete, showError } from "../ui/question.js";
import { Listing } from "../ui/table.js";

/** @typedef {{user: string, vhost?: undefined} | {vhost: string, user?: undefined}} Owner */

const KINDS = {
  permissions: {
    noun: "permission",
    title: "Permissions",
    rights: ["configure", "write", "read"],
    subject: "queues and exchanges",
  },
  "topic-permissions": {
    noun: "topic permission",
    title: "Topic permissions",
    rights: ["write", "read"],
    subject: "routing keys",
  },
};

const capital = (/** @type {string} */ word) => word[0].toUpperCase() + word.slice(1);

/** @type {(list: keyof KINDS, permission: Record<string, string | undefined>) => string} */
const routeOf = (list, { user = "", vhost = "", exchange }) =>
  path`${list}/${vhost}/${user}` + (exchange ? path`/${exchange}` : "");

/**
 * Without a version it adds one, and is refused if there is one.
 * @type {(list: keyof KINDS, known: Record<string, string | undefined>, version?: string) => void}
 */
function grant(list, known, version) {
  const { noun, rights, subject } = KINDS[list];
  const body = html`
    ${!known.user && html`<${NameField} label="User" name="user" route="users" required />`}
    ${!known.vhost && html`<${VhostChoice} />`}
    ${list !== "permissions" && !known.exchange && html`<${Field} label="Topic exchange" name="exchange" value="amq.topic" required />`}
    <p class="muted">Each is a regular expression for the ${subject} that it allows. An empty one allows none.</p>
    ${rights.map((right) => html`<${Field} label=${capital(right)} name=${right} data-api=${right} class="mono" value=${known[right] ?? ".*"} />`)}
  `;
  const names = (/** @type {Values} */ values) =>
    ["user", "vhost", "exchange"].map((name) => known[name] ?? values.text(name));
  function change(/** @type {Values} */ values) {
    const [user, vhost, exchange] = names(values);
    const patterns = Object.fromEntries(rights.map((right) => [right, values.text(right)]));
    return putting(routeOf(list, { user, vhost }), { exchange, ...patterns }, version ?? null);
  }
  askToChange({
    title: `${version ? "Change the" : "Add a"} ${noun}${known.user ? ` ${version ? "of" : "for"} ${known.user}` : ""}`,
    verb: version ? "Save" : `Add ${noun}`,
    vhost: known.vhost,
    isEdit: !!version,
    body,
    change,
    said: (_, values) => `${version ? "Changed" : "Added"} the ${noun} of ${names(values)[0]} in ${names(values)[1]}.`,
  });
}

/** @type {(list: keyof KINDS, shown: Permission) => Promise<void>} */
const edit = (list, shown) =>
  getToChange(routeOf(list, shown)).then(([found, version]) => grant(list, [found].flat()[0], version), showError);

/** @type {(list: keyof KINDS, permission: Permission) => void} */
const revoke = (list, permission) =>
  askToDelete({
    title: `Remove this ${KINDS[list].noun} of ${permission.user}?`,
    verb: "Remove",
    vhost: permission.vhost,
    change: deleting(routeOf(list, permission)),
    said: () => `Removed the ${KINDS[list].noun}.`,
  });

/** @param {{list: keyof KINDS, of: Owner}} props */
export function Permissions({ list, of }) {
  const { noun, title, rights } = KINDS[list];
  /** @type {(Column<Permission> | false)[]} */
  const columns = [
    of.user
      ? { title: "Vhost", cell: ({ vhost }) => link(to.vhost(vhost), vhost) }
      : { title: "User", cell: ({ user }) => link(to.user(user), user) },
    list !== "permissions" && { title: "Exchange", cell: (row) => row.exchange },
    ...rights.map((right) => ({
      title: capital(right),
      cell: (/** @type {Permission} */ row) => code(row[right]) || "nothing",
    })),
    {
      title: "Actions",
      kind: "tools",
      cell: (row) =>
        rowTools(
          noun,
          () => edit(list, row),
          () => revoke(list, row),
        ),
    },
  ];
  const route = of.user === undefined ? path`vhosts/${of.vhost}/${list}` : path`users/${of.user}/${list}`;
  const empty =
    list === "permissions" ? "There are none. A user needs one to enter a vhost." : "Any routing key is allowed.";
  return html`<${Card} title=${title} actions=${html`<${Button} icon="plus" onClick=${() => grant(list, of)}>Add ${noun}<//>`}>
    <${Listing} minor route=${route} columns=${columns} noun="${noun}s" empty=${empty} />
  <//>`;
}

/** @param {{of: Owner}} props */
export function Limits({ of }) {
  const route = of.user === undefined ? path`vhost-limits/${of.vhost}` : path`user-limits/${of.user}`;
  const counted = ["connections", of.user ? "channels" : "queues"];
  /** @type {Live<Record<string, number | undefined>>} */
  const live = useLive(async (signal) => (await get(route, {}, signal))[0]?.value ?? {}, [route]);
  function edit() {
    const field = (/** @type {string} */ what) =>
      html`<${Field} label="Most ${what}" name=${what} data-api="max-${what}" type="number" min="0" placeholder="No limit" value=${live.data?.[`max-${what}`]} />`;
    // Only the changed ones are sent, in one request: both are set, or neither.
    const changed = (/** @type {Values} */ values) =>
      counted.filter(values.isChanged).map((what) => [`max-${what}`, Number(values.text(what) || -1)]);
    askToChange({
      title: `Limits of ${of.user ?? of.vhost}`,
      verb: "Set limits",
      isEdit: true,
      body: counted.map(field),
      change: (values) => putting(route, Object.fromEntries(changed(values))),
      said: () => "Set the limits.",
    });
  }
  const draw = (/** @type {Record<string, number | undefined>} */ limits) =>
    html`<${Facts} of=${counted.map((what) => [capital(what), `max-${what}` in limits ? count(limits[`max-${what}`]) : "no limit"])} />`;
  return html`<${Card} title="Limits" actions=${html`<${Button} icon="pencil" onClick=${edit}>Set limits<//>`}>${loaded(live, draw)}<//>`;
}
