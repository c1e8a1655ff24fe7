// The entry point: the login page, or the console once a user has logged in.

import { reachable } from "./lib/api.js";
import { html } from "./lib/html.js";
import { resume, user } from "./lib/session.js";
import "./lib/theme.js";
import { Login } from "./pages/login.js";
import { Shell } from "./shell/shell.js";
import { Notice } from "./ui/parts.js";
import { render } from "./vendor/preact.js";

function App() {
  const current = user.use();
  const isReachable = reachable.use();
  if (current !== undefined) return html`<${current ? Shell : Login} />`;
  return !isReachable && html`<main class="login"><${Notice}>The broker cannot be reached. Trying again…<//></main>`;
}

render(html`<${App} />`, /** @type {HTMLElement} */ (document.getElementById("app")));
resume();
