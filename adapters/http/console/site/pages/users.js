// The list of users, and one user.

import { deleting, get, getToChange, path, putting } from "../lib/api.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { logIn, user as self } from "../lib/session.js";
import { Check, Field, NewName } from "../ui/form.js";
import { Badge, Button, Card, link, loaded, Page } from "../ui/parts.js";
import { askToChange, askToDelete, showError } from "../ui/question.js";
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

/** @type {(existing?: User, version?: string) => void} */
function edit(existing, version) {
  const tags = Object.entries({ ...Object.fromEntries(existing?.tags.map((tag) => [tag, ""]) ?? []), ...TAGS });
  const body = html`
    ${!existing && html`<${NewName} hint="Over MQTT, a colon in a name parts a vhost from a user." />`}
    <${Field} label="Password" name="password" type="password" autocomplete="new-password"
      hint=${existing ? "Leave it empty to keep the present one." : "Without one, the user logs in by certificate alone."} />
    ${existing && html`<${Check} label="No password" name="no_password" value="yes" hint="takes the present one away" />`}
    <fieldset class="field">
      <legend>Tags</legend>
      ${tags.map(([tag, hint]) => html`<${Check} label=${tag} hint=${hint} name="tags" value=${tag} checked=${existing?.tags.includes(tag)} />`)}
    </fieldset>
  `;
  const nameOf = (/** @type {Values} */ values) => existing?.name ?? values.text("name");
  function change(/** @type {Values} */ values) {
    const password = values.text("password") || undefined;
    const { password_hash, hashing_algorithm } = (!password && !values.flag("no_password") && existing) || {};
    const user = { password, password_hash, hashing_algorithm, tags: values.all("tags") };
    return putting(path`users/${nameOf(values)}`, user, existing ? version : null);
  }
  /** @type {(result: unknown, values: Values) => Promise<string>} */
  async function said(_, values) {
    const [name, password] = [nameOf(values), values.text("password")];
    // It fails if the user has also taken their own tags away, and then the next request logs them out.
    if (password && name === self.value?.name) await logIn(name, password).catch(() => {});
    return existing ? `Changed the user ${name}.` : `Added the user ${name}. They need a permission to enter a vhost.`;
  }
  askToChange({
    title: existing ? `Change ${existing.name}` : "Add a user",
    verb: existing ? "Save" : "Add user",
    isEdit: !!existing,
    body,
    change,
    said,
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
  const destroy = () =>
    askToDelete({
      title: `Delete the user “${name}”?`,
      verb: "Delete user",
      change: deleting(route),
      said: () => `Deleted the user ${name}.`,
      leaveTo: "#/users",
    });
  const actions = html`
    <${Button} icon="pencil" onClick=${() => getToChange(route).then(([user, version]) => edit(user, version), showError)}>Change<//>
    <${Button} icon="trash" kind="danger" onClick=${destroy}>Delete<//>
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
