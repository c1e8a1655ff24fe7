// The frame around every page.

import { reachable } from "../lib/api.js";
import { html, useEffect, useRef, useState } from "../lib/html.js";
import { paused } from "../lib/live.js";
import { currentRoute } from "../lib/router.js";
import { logOut, scope, user, vhosts } from "../lib/session.js";
import { switchTheme, theme } from "../lib/theme.js";
import { Overlays } from "../ui/dialog.js";
import { Button, Empty, Failure, Icon, Notice, Page } from "../ui/parts.js";
import { useErrorBoundary } from "../vendor/hooks.js";
import { openFinder } from "./finder.js";
import { showKeys, useKeys } from "./keys.js";
import { groups, sections } from "./sections.js";

export function Shell() {
  const [{ route, segments }, vhost] = [currentRoute.use(), scope.use()];
  const [menuIsOpen, setMenuOpen] = useState(false);
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  // The tabs of one queue or exchange are one page.
  const page = route.split("/").slice(0, 3).join("/");
  useKeys();
  useEffect(() => {
    setMenuOpen(false);
    scrollTo(0, 0);
    main.current?.focus({ preventScroll: true });
  }, [page]);
  return html`
    <button class="skip button solid" onClick=${() => main.current?.focus()}>Skip to the page</button>
    <${Menu} current=${segments[0]} isOpen=${menuIsOpen} />
    <div class="stage">
      <${TopBar} toggleMenu=${() => setMenuOpen(!menuIsOpen)} />
      <main ref=${main} tabindex="-1">
        ${!reachable.use() && html`<${Notice}>The broker cannot be reached, so these figures are old. Trying again…<//>`}
        <${Content} key="${vhost} ${page}" segments=${segments} />
      </main>
    </div>
    <${Overlays} />
  `;
}

/** @param {{segments: string[]}} props */
function Content({ segments: [first, ...names] }) {
  const [error] = useErrorBoundary((error) => console.error(error));
  if (error) return html`<${Failure} error=${error} />`;
  const section = sections().find(({ route }) => route === first);
  const view = names.length ? section?.detail : section?.page;
  if (view) return html`<${view} names=${names} />`;
  return html`<${Page} title="Not here"><${Empty} icon="search">There is no such page, or your tags do not open it.<//><//>`;
}

/** @param {{current: string, isOpen: boolean}} props */
const Menu = ({ current, isOpen }) =>
  html`<nav class="menu ${isOpen ? "open" : ""}" aria-label="Sections">
    <a class="brand" href="#/"><img src="console/icon.svg" alt="" width="26" height="26" />crossdock</a>
    ${groups().map(
      ({ title, sections }) => html`
        ${title && html`<h2>${title}</h2>`}
        ${sections.map(
          ({ route, icon, title }) =>
            html`<a href="#/${route}" aria-current=${route === current && "page"}><${Icon} name=${icon} />${title}</a>`,
        )}
      `,
    )}
  </nav>`;

/** @param {{toggleMenu: () => void}} props */
function TopBar({ toggleMenu }) {
  const [isPaused, isDark, all] = [paused.use(), theme.use() === "dark", vhosts.use()];
  const choose = (/** @type {InputOf} */ event) => scope.set(event.currentTarget.value);
  return html`<header class="top-bar">
    <${Button} icon="menu" kind="quiet narrow-only" label="Menu" onClick=${toggleMenu} />
    <button type="button" class="finder-button" onClick=${openFinder}>
      <${Icon} name="search" /><span>Go to a queue, exchange or page</span><kbd>Ctrl K</kbd>
    </button>
    ${
      all.length > 1 &&
      html`<select aria-label="Shown vhost" value=${scope.value} onChange=${choose}>
      <option value="">All vhosts</option>
      ${all.map((name) => html`<option value=${name}>${name}</option>`)}
    </select>`
    }
    <${Button} icon=${isPaused ? "play" : "pause"} kind=${isPaused ? "warn" : "quiet"} onClick=${() => paused.set(!isPaused)}
      label=${isPaused ? "Resume updates" : "Pause updates"}>${isPaused && "Paused"}<//>
    <${Button} icon=${isDark ? "sun" : "moon"} kind="quiet" label=${isDark ? "Light theme" : "Dark theme"} onClick=${switchTheme} />
    <${Button} icon="keyboard" kind="quiet wide-only" label="Keyboard shortcuts" onClick=${showKeys} />
    <span class="user wide-only">${user.value?.name}</span>
    <${Button} icon="log-out" kind="quiet" label="Log out" onClick=${logOut} />
  </header>`;
}
