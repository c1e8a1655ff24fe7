// The one vhost scope. The top bar always shows the vhost that the page acts on, and changing it changes the page.

import { path } from "../lib/api.js";
import { html } from "../lib/html.js";
import { currentRoute, go } from "../lib/router.js";
import { scope, singleVhost, vhosts } from "../lib/session.js";
import { sections } from "./sections.js";

/** The current section, the segments that name the page's object, and the vhost that the page is tied to. */
export function currentPage() {
  const [first, ...rest] = currentRoute.value.segments;
  const section = sections().find(({ route }) => route === first);
  const names = rest.slice(0, section?.names ?? 1);
  const vhost = section?.hasOneVhost ? singleVhost() : section?.names ? names[0] : undefined;
  return { section, names, rest, vhost };
}

/** A link into another vhost takes the scope along. */
export function followPage() {
  const { vhost } = currentPage();
  if (vhost && scope.value && scope.value !== vhost && vhosts.value.includes(vhost)) scope.set(vhost);
}

/** @param {InputOf} event */
function choose({ currentTarget: { value } }) {
  const { section, rest, vhost } = currentPage();
  scope.set(value);
  if (!section || vhost === undefined) return;
  const hasNamesake = value && rest.length > 0 && section.route !== "traces";
  go(`#/${section.route}${hasNamesake ? [value, ...rest.slice(1)].map((name) => path`/${name}`).join("") : ""}`);
}

export function VhostPicker() {
  const [{ section, vhost }, all, chosen] = [currentPage(), vhosts.use(), scope.use()];
  const names = vhost && !all.includes(vhost) ? [...all, vhost] : all;
  return (
    names.length > 1 &&
    html`<select aria-label="Shown vhost" title=${vhost ?? chosen} value=${vhost ?? chosen} onChange=${choose}>
      ${!section?.hasOneVhost && html`<option value="">All vhosts</option>`}
      ${names.map((name) => html`<option value=${name}>${name}</option>`)}
    </select>`
  );
}
