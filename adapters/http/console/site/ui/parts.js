// The small pieces that pages are made of.

import { count, dateTime, relative, sentence, visible } from "../lib/format.js";
import { html, useEffect } from "../lib/html.js";
import { plain } from "../lib/json.js";
import { exchangeName, to } from "../lib/router.js";
import icons from "../vendor/icons.js";
import { h } from "../vendor/preact.js";

/** @param {{name: string}} props */
export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true">${icons[name].map(([tag, all]) => h(tag, all))}</svg>`;

/**
 * With a `label` and no children, it shows only its icon.
 * @param {{icon?: string, kind?: string, label?: string, children?: View}} props
 */
export const Button = ({ icon, kind = "", label, children, ...rest }) =>
  html`<button type="button" class="button ${kind} ${children ? "" : "bare"}" aria-label=${label} title=${label} ...${rest}>
    ${icon && html`<${Icon} name=${icon} />`}${children}
  </button>`;

/** @param {{icon: string, href: string, children: View}} props */
export const LinkButton = ({ icon, href, children }) =>
  html`<a class="button" href=${href}><${Icon} name=${icon} />${children}</a>`;

/** @param {{title: string, vhost?: string, parent?: [string, string], badges?: View, about?: View, actions?: View, children: View}} props */
export function Page({ title, vhost, parent, badges, about, actions, children }) {
  useEffect(() => void (document.title = `${title} · crossdock`), [title]);
  return html`
    <header class="page-head">
      <div>
        ${parent && html`<a class="parent" href=${parent[1]}><${Icon} name="chevron-left" />${parent[0]}</a>`}
        <div class="title">
                  <h1>${visible(title)}</h1>
                  ${vhost != null && html`<span class="muted">in the vhost <strong class="vhost">${visible(vhost)}</strong></span>`}
                  ${badges}
                </div>
        ${about && html`<p class="muted">${about}</p>`}
      </div>
      <div class="actions">${actions}</div>
    </header>
    ${children}
  `;
}

/** @param {{title?: string, actions?: View, children: View}} props */
export const Card = ({ title, actions, children }) =>
  html`<section class="card" aria-label=${title}>
    ${title && html`<header><h2>${title}</h2><div class="actions">${actions}</div></header>`}${children}
  </section>`;

/** @param {{tone?: Tone, title?: string, children: View}} props */
export const Badge = ({ tone, title, children }) => html`<span class="badge ${tone}" title=${title}>${children}</span>`;

/** @param {{label: string, value: string, note?: View, href?: string, tone?: Tone}} props */
export const Tile = ({ label, value, note, href, tone }) =>
  html`<${href ? "a" : "div"} class="tile ${tone}" href=${href}>
    <span class="muted">${label}</span><strong>${value}</strong><small class="muted">${note}</small>
  <//>`;

/** @param {{used: number, all?: number, format: (value: number) => string}} props */
export const Meter = ({ used, all, format }) =>
  all
    ? html`${format(used)} <span class="muted">of ${format(all)}</span><meter value=${used} max=${all} high=${all * 0.8} optimum="0" />`
    : format(used);

/** @param {{tone?: Tone, children: View}} props */
export const Notice = ({ tone = "bad", children }) =>
  html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "status"}>
    <${Icon} name=${tone === "good" ? "circle-check" : "triangle-exclamation-point"} /><div>${children}</div>
  </div>`;

/** @param {{icon?: string, children: View}} props */
export const Empty = ({ icon, children }) =>
  html`<div class="empty">${icon && html`<${Icon} name=${icon} />`}<p>${children}</p></div>`;

/** @param {{error: Error & {isUnknownRoute?: boolean, problems?: string[]}}} props */
export function Failure({ error: { isUnknownRoute, message, problems } }) {
  if (isUnknownRoute)
    return html`<${Empty} icon="triangle-exclamation-point">This broker was built without this feature.<//>`;
  if (!problems) return html`<${Notice}>${sentence(message)}<//>`;
  return html`<${Notice}>${sentence(message.split(": ")[0]).replace(/\.$/, ":")}
    <ul>${problems.map((problem) => html`<li>${problem}</li>`)}</ul>
  <//>`;
}

/**
 * Draws data once it is there, and until then why it is not.
 * @template T
 * @param {Live<T>} live
 * @param {(data: T) => View} draw
 */
export function loaded({ data, error }, draw) {
  if (data !== undefined) return draw(data);
  return error ? html`<${Failure} error=${error} />` : html`<div class="empty loading" role="status">Loading…</div>`;
}

/**
 * Names and values. Those without a value are left out.
 * @param {{of: [string, View][]}} props
 */
export const Facts = ({ of }) =>
  html`<dl class="facts">
    ${of.map(([name, value]) => (value || value === 0) && html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;

/**
 * Arguments or headers, or nothing if there are none.
 * @param {Table | undefined} table
 */
export function pairs(table) {
  const all = Object.entries(table ?? {}).filter(([, value]) => value !== undefined);
  const pair = (/** @type {[string, unknown]} */ [name, value]) =>
    html`<code><span class="muted">${name}: </span>${plain(value) || '""'}</code>`;
  return all.length > 0 && html`<span class="pairs">${all.map(pair)}</span>`;
}

/** @param {{base: string, current?: string, tabs: [string, string, number?][]}} props */
export const Tabs = ({ base, current = "", tabs }) =>
  html`<nav class="tabs" aria-label="Views">
    ${tabs.map(
      ([tab, title, number]) =>
        html`<a href=${tab ? `${base}/${tab}` : base} aria-current=${tab === current && "page"}>
          ${title}${number != null && html` <${Badge}>${count(number)}<//>`}
        </a>`,
    )}
  </nav>`;

export const when = (/** @type {number} */ time) => html`<time title=${dateTime(time)}>${relative(time)}</time>`;

/** @type {(href: string, text: View) => View} */
export const link = (href, text) => html`<a href=${href}>${typeof text === "string" ? visible(text) : text}</a>`;

/** Who is behind a connection. The broker leaves that out for a user who may not see it. */
export const clientLink = (/** @type {ClientOf | null} */ client) =>
  client
    ? html`${link(to.connection(client.name), client.client_name ?? client.name.split(" -> ")[0])}
        ${" "}<span class="muted">${client.user}, ${client.protocol}</span>`
    : html`<span class="muted">a client that you cannot see</span>`;

/** @type {(vhost: string, name: string) => View} */
export const queueLink = (vhost, name) => link(to.queue(vhost, name), name);

/** @type {(vhost: string, name: string) => View} */
export const exchangeLink = (vhost, name) => link(to.exchange(vhost, name), exchangeName(name));

export const code = (/** @type {string | undefined} */ text) => text && html`<code>${text}</code>`;

export const stateBadge = (/** @type {string} */ state) =>
  html`<${Badge} tone=${state === "running" ? "good" : ["starting", "retrying"].includes(state) ? "warn" : "bad"}>${state}<//>`;

/** @type {(name: string, edit: () => void, remove: () => void) => View} */
export const rowTools = (name, edit, remove) => html`
  <${Button} icon="pencil" kind="quiet" label="Change ${name}" onClick=${edit} />
  <${Button} icon="trash" kind="quiet" label="Remove ${name}" onClick=${remove} />
`;
