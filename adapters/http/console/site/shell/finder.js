// Goes to a queue, an exchange or a page by part of its name.

import { get } from "../lib/api.js";
import { visible } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { exchangeName, go, to } from "../lib/router.js";
import { scoped, vhosts } from "../lib/session.js";
import { closeDialog, openDialog } from "../ui/dialog.js";
import { Empty, Icon } from "../ui/parts.js";
import { sections } from "./sections.js";

const MAX_PER_KIND = 6;

/** @typedef {{icon: string, title: string, note?: string, href: string}} Match */

/** @type {(name: string, signal: AbortSignal) => Promise<Match[]>} */
async function find(name, signal) {
  const pages = sections()
    .filter(({ title }) => title.toLowerCase().includes(name.toLowerCase()))
    .map(({ icon, title, route }) => ({ icon, title, href: `#/${route}` }));
  if (!name) return pages;
  /** @type {(list: string, icon: string, href: typeof to.queue) => Promise<Match[]>} */
  async function among(list, icon, href) {
    /** @type {Paged<Named>} */
    const { items } = await get(
      scoped(list),
      { search: name, page: 1, page_size: MAX_PER_KIND, columns: "name,vhost" },
      signal,
    );
    const note = (/** @type {string} */ vhost) => (vhosts.value.length > 1 ? vhost : undefined);
    return items.map(({ vhost, name }) => ({
      icon,
      title: exchangeName(name),
      note: note(vhost),
      href: href(vhost, name),
    }));
  }
  const found = await Promise.all([among("queues", "inbox", to.queue), among("exchanges", "split", to.exchange)]);
  const rank = (/** @type {Match} */ { title }) =>
    [title === name, title.toLowerCase() === name.toLowerCase(), true].indexOf(true);
  return [...pages, ...found.flat()].sort((a, b) => rank(a) - rank(b));
}

function Finder() {
  const [{ name, chosen }, setState] = useState({ name: "", chosen: 0 });
  const { data } = useLive(async (signal) => ({ name, matches: await find(name, signal) }), [name], { once: true });
  const matches = data?.matches ?? [];
  function open(/** @type {Match | undefined} */ match) {
    if (!match) return;
    closeDialog();
    go(match.href);
  }
  async function press(/** @type {KeyboardEvent & InputOf} */ event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step && event.key !== "Enter") return;
    event.preventDefault();
    if (step) return setState({ name, chosen: (chosen + step + matches.length) % Math.max(matches.length, 1) });
    // The user may type faster than the list loads.
    const typed = event.currentTarget.value;
    open(data?.name === typed ? matches[chosen] : (await find(typed, new AbortController().signal))[0]);
  }
  return html`
    <input role="combobox" aria-label="Name" aria-expanded="true" aria-controls="matches" aria-activedescendant="match-${chosen}"
      placeholder="A queue, exchange or page" autocomplete="off" spellcheck=${false} onKeyDown=${press}
      onInput=${(/** @type {InputOf} */ event) => setState({ name: event.currentTarget.value, chosen: 0 })} />
    <ul id="matches" role="listbox" aria-label="Matches">
      ${matches.map(
        (match, index) =>
          html`<li id="match-${index}" role="option" aria-selected=${index === chosen} onClick=${() => open(match)}>
            <${Icon} name=${match.icon} /><span>${visible(match.title)}</span><small class="muted">${match.note}</small>
          </li>`,
      )}
    </ul>
    ${data?.matches.length === 0 && html`<${Empty}>Nothing has that in its name.<//>`}
  `;
}

export const openFinder = () => openDialog("Go to", html`<${Finder} />`, "finder");
