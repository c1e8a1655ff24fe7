// The list of users, and one user.

import { ensureNew, get, path, put, remove } from "../lib/api.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { logIn, user as self } from "../lib/session.js";
import { confirmAction, confirmDelete } from "../ui/dialog.js";
import { Check, Field } from "../ui/form.js";
import { Badge, Button, Card, link, loaded, Page } from "../ui/parts.js";
import { Listing } from "../ui/table.js";
import { Limits, Permissions } from "./permissions.js";

const TAGS = {
  management: "uses the console in their own vhosts",
  policymaker: "also sets policies",
  monitoring: "also sees nodes and all connections",
  administrator: "does everything",
  impersonator: "publishes under any user's name",
};

const tagBadges = (/** @type {User} */ { tags }) =>
  html`<span class="pairs">${tags.map((tag) => html`<${Badge}>${tag}<//>`)}</span>`;

/** @param {User} [existing] */
function edit(existing) {
  const tags = Object.entries({ ...Object.fromEntries(existing?.tags.map((tag) => [tag, ""]) ?? []), ...TAGS });
  const body = html`
    ${!existing && html`<${Field} label="Name" name="name" required />`}
    <${Field} label="Password" name="password" type="password" autocomplete="new-password"
      hint=${existing ? "Leave it empty to keep the present one." : "Without one, the user logs in by certificate alone."} />
    ${existing && html`<${Check} label="No password" name="no_password" value="yes" hint="takes the present one away" />`}
    <fieldset class="field">
      <legend>Tags</legend>
      ${tags.map(([tag, hint]) => html`<${Check} label=${tag} hint=${hint} name="tags" value=${tag} checked=${existing?.tags.includes(tag)} />`)}
    </fieldset>
  `;
  async function act(/** @type {Values} */ values) {
    const [name, password] = [existing?.name ?? values.text("name"), values.text("password") || undefined];
    if (!existing) await ensureNew(path`users/${name}`, `the user ${name}`);
    const keeps = existing && !password && !values.all("no_password").length;
    const hash = keeps ? await get(path`users/${name}`, { columns: "password_hash,hashing_algorithm" }) : {};
    await put(path`users/${name}`, { ...hash, password, tags: values.all("tags") });
    if (password && name === self.value?.name) await logIn(name, password);
    return existing ? `Changed the user ${name}.` : `Added the user ${name}. They need a permission to enter a vhost.`;
  }
  confirmAction({
    title: existing ? `Change ${existing.name}` : "Add a user",
    verb: existing ? "Save" : "Add user",
    body,
    act,
  });
}

export function Users() {
  /** @type {Column<User>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: ({ name }) => link(to.user(name), name) },
    { title: "Tags", cell: tagBadges },
    { title: "Logs in by", cell: (user) => (user.password_hash ? "password" : "certificate") },
  ];
  return html`<${Page} title="Users" actions=${html`<${Button} icon="plus" kind="solid" onClick=${() => edit()}>Add user<//>`}>
    <${Card}><${Listing} route="users" columns=${columns} noun="users" empty="There are no users." /><//>
  <//>`;
}

/** @param {{names: string[]}} props */
export function User({ names: [name] }) {
  const route = path`users/${name}`;
  /** @type {Live<User>} */
  const live = useLive((signal) => get(route, { columns: "name,tags" }, signal), [name]);
  const consequence =
    name === self.value?.name ? "This is you: you will be logged out for good." : "Their connections are closed.";
  const actions = html`
    <${Button} icon="pencil" onClick=${() => edit(live.data)}>Change<//>
    <${Button} icon="trash" kind="danger" onClick=${() => confirmDelete("user", name, consequence, () => remove(route), "#/users")}>Delete<//>
  `;
  const of = { user: name };
  return html`<${Page} title=${name} parent=${["Users", "#/users"]} badges=${live.data && tagBadges(live.data)} actions=${live.data && actions}>
    ${loaded(
      live,
      () =>
        html`<${Permissions} list="permissions" of=${of} /><${Permissions} list="topic-permissions" of=${of} /><${Limits} of=${of} />`,
    )}
  <//>`;
}
