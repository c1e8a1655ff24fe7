// Permissions and limits, as the page of a user or a vhost shows them.

import { get, path, put, remove } from "../lib/api.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { confirmAction } from "../ui/dialog.js";
import { Field, NameField, VhostChoice } from "../ui/form.js";
import { Button, Card, code, Facts, link, loaded, rowTools } from "../ui/parts.js";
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

/** @type {(list: keyof KINDS, known: Record<string, string | undefined>) => void} */
function grant(list, known) {
  const { noun, rights, subject } = KINDS[list];
  const body = html`
    ${!known.user && html`<${NameField} label="User" name="user" route="users" required />`}
    ${!known.vhost && html`<${VhostChoice} />`}
    ${list !== "permissions" && !known.exchange && html`<${Field} label="Topic exchange" name="exchange" value="amq.topic" required />`}
    <p class="muted">Each is a regular expression for the ${subject} that it allows. An empty one allows none.</p>
    ${rights.map((right) => html`<${Field} label=${capital(right)} name=${right} class="mono" value=${known[right] ?? ".*"} />`)}
  `;
  async function act(/** @type {Values} */ values) {
    const [user, vhost, exchange] = ["user", "vhost", "exchange"].map((name) => known[name] ?? values.text(name));
    await put(path`${list}/${vhost}/${user}`, {
      exchange,
      ...Object.fromEntries(rights.map((right) => [right, values.text(right)])),
    });
    return `Set the ${noun} of ${user} in ${vhost}.`;
  }
  confirmAction({ title: `Set a ${noun}`, verb: `Set ${noun}`, body, act });
}

/** @type {(list: keyof KINDS, permission: Permission) => void} */
function revoke(list, { user, vhost, exchange }) {
  const route = path`${list}/${vhost}/${user}` + (exchange ? path`/${exchange}` : "");
  const body = exchange
    ? html`<p>${user} will be able to use any routing key on ${exchange}.</p>`
    : html`<p>${user} will be locked out of ${vhost}, and their connections to it are closed.</p>`;
  const { noun } = KINDS[list];
  confirmAction({
    title: `Remove this ${noun}?`,
    verb: "Remove",
    danger: true,
    body,
    act: () => remove(route).then(() => `Removed the ${noun}.`),
  });
}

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
          () => grant(list, row),
          () => revoke(list, row),
        ),
    },
  ];
  const route = of.user === undefined ? path`vhosts/${of.vhost}/${list}` : path`users/${of.user}/${list}`;
  const empty =
    list === "permissions" ? "There are none. A user needs one to enter a vhost." : "Any routing key is allowed.";
  return html`<${Card} title=${title} actions=${html`<${Button} icon="plus" onClick=${() => grant(list, of)}>Set ${noun}<//>`}>
    <${Listing} minor route=${route} columns=${columns} noun="${noun}s" empty=${empty} />
  <//>`;
}

/** @param {{of: Owner}} props */
export function Limits({ of }) {
  const route = of.user === undefined ? path`vhost-limits/${of.vhost}` : path`user-limits/${of.user}`;
  const counted = ["connections", of.user ? "channels" : "queues"];
  /** @type {Live<Record<string, number | undefined>>} */
  const live = useLive(async (signal) => (await get(route, {}, signal))[0]?.value ?? {}, [route], { once: true });
  function edit() {
    const field = (/** @type {string} */ what) =>
      html`<${Field} label="Most ${what}" name=${what} type="number" min="0" placeholder="No limit" value=${live.data?.[`max-${what}`]} />`;
    async function act(/** @type {Values} */ values) {
      for (const what of counted) await put(`${route}/max-${what}`, { value: Number(values.text(what) || -1) });
      return "Set the limits.";
    }
    confirmAction({ title: "Limits", verb: "Set limits", body: counted.map(field), act });
  }
  const draw = (/** @type {Record<string, number | undefined>} */ limits) =>
    html`<${Facts} of=${counted.map((what) => [capital(what), `max-${what}` in limits ? count(limits[`max-${what}`]) : "no limit"])} />`;
  return html`<${Card} title="Limits" actions=${html`<${Button} icon="pencil" onClick=${edit}>Set limits<//>`}>${loaded(live, draw)}<//>`;
}
