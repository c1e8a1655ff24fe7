// The entry point: the login page, or the console once a user has logged in.

import { html } from "./lib/html.js";
import { resume, user } from "./lib/session.js";
import "./lib/theme.js";
import { Login } from "./pages/login.js";
import { Shell } from "./shell/shell.js";
import { render } from "./vendor/preact.js";

function App() {
  const current = user.use();
  return current ? html`<${Shell} />` : current === null && html`<${Login} />`;
}

render(html`<${App} />`, /** @type {HTMLElement} */ (document.getElementById("app")));
resume();
