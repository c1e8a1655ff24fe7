// The frame around every page.

import { get, reachable } from "../lib/api.js";
import { sentence } from "../lib/format.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { paused, useLive } from "../lib/live.js";
import { currentRoute } from "../lib/router.js";
import { loadAccess, logOut, scope, user, vhosts } from "../lib/session.js";
import { switchTheme, theme } from "../lib/theme.js";
import { Dialogs, Toast } from "../ui/dialog.js";
import { Button, Empty, Failure, Icon, Notice, Page } from "../ui/parts.js";
import { useErrorBoundary } from "../vendor/hooks.js";
import { openFinder } from "./finder.js";
import { useFocusKeeper } from "./focus.js";
import { showKeys, useKeys } from "./keys.js";
import { currentPage, followPage, VhostPicker } from "./scope.js";
import { groups } from "./sections.js";

const ACCESS_POLL_INTERVAL = 10_000;

export function Shell() {
  const [{ segments, hash }, chosen] = [currentRoute.use(), scope.use(), vhosts.use(), user.use()];
  const [menuIsOpen, setMenuOpen] = useState(false);
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const { section, names, rest, vhost } = currentPage();
  // The tabs of one queue or exchange are one page.
  const page = JSON.stringify([segments[0], names, vhost ?? chosen]);
  useKeys();
  useFocusKeeper(main);
  useLive(loadAccess, [], { pace: ACCESS_POLL_INTERVAL });
  useLayoutEffect(followPage, [hash]);
  useEffect(() => {
    setMenuOpen(false);
    main.current?.parentElement?.scrollTo(0, 0);
    if (!document.activeElement?.closest(".top-bar select")) main.current?.focus({ preventScroll: true });
  }, [page]);

  return html`
    <button class="skip button solid" onClick=${() => main.current?.focus()}>Skip to the page</button>
    <${Menu} current=${segments[0]} isOpen=${menuIsOpen} />
    <div class="stage">
      <${TopBar} toggleMenu=${() => setMenuOpen(!menuIsOpen)} />
      <div class="scroller">
        <main ref=${main} tabindex="-1">
          <${Alerts} />
          <${Content} key=${page} view=${rest.length ? section?.detail : section?.page} names=${rest} />
        </main>
      </div>
      <${Toast} />
    </div>
    <${Dialogs} />
  `;
}

/** What is wrong with the broker stands above every page. */
function Alerts() {
  /** @type {Live<{text: string}[]>} */
  const { data = [] } = useLive((signal) => get("alerts", {}, signal), []);
  if (!reachable.use())
    return html`<${Notice}>The broker cannot be reached, so these figures are old. Trying again…<//>`;
  return data.length > 0 && html`<${Notice}>${data.map(({ text }) => html`<p>${sentence(text)}</p>`)}<//>`;
}

/** @param {{view?: (props: {names: string[]}) => View, names: string[]}} props */
function Content({ view, names }) {
  const [error] = useErrorBoundary((error) => console.error(error));
  if (error) return html`<${Failure} error=${error} />`;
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
  const [isPaused, isDark] = [paused.use(), theme.use() === "dark"];
  return html`<header class="top-bar">
    <${Button} icon="menu" kind="quiet narrow-only" label="Menu" onClick=${toggleMenu} />
    <button type="button" class="finder-button" aria-label="Go to a queue, exchange or page" onClick=${openFinder}>
      <${Icon} name="search" /><span>Go to a queue, exchange or page</span><kbd>Ctrl K</kbd>
    </button>
    <${VhostPicker} />
    <${Button} icon=${isPaused ? "play" : "pause"} kind=${isPaused ? "warn" : "quiet"} onClick=${() => paused.set(!isPaused)}
      label=${isPaused ? "Resume updates" : "Pause updates"}>${isPaused && "Paused"}<//>
    <${Button} icon=${isDark ? "sun" : "moon"} kind="quiet" label=${isDark ? "Light theme" : "Dark theme"} onClick=${switchTheme} />
    <${Button} icon="keyboard" kind="quiet wide-only" label="Keyboard shortcuts" onClick=${showKeys} />
    <span class="user wide-only">${user.value?.name}</span>
    <${Button} icon="log-out" kind="quiet" label="Log out" onClick=${logOut} />
  </header>`;
}
