// The login form.

import { get } from "../lib/api.js";
import { html, useEffect } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { farewell, logIn } from "../lib/session.js";
import { startSignOn } from "../lib/sign-on.js";
import { Field, Form } from "../ui/form.js";
import { Notice } from "../ui/parts.js";

/** @param {Values} values */
const submit = (values) =>
  logIn(values.text("user"), values.text("password")).catch((error) => {
    if (error.message !== "Not management user") throw error;
    throw new Error("this user has none of the tags management, policymaker, monitoring and administrator");
  });

export function Login() {
  useEffect(() => document.querySelector("input")?.focus(), []);
  const hasSignOn = useLive((signal) => get("sign-on", {}, signal), [], { once: true }).data?.enabled;
  return html`<main class="login">
    <h1 class="brand"><img src="console/icon.svg" alt="" width="36" height="36" />crossdock</h1>
    ${farewell.value && html`<${Notice} tone="warn">${farewell.value}<//>`}
    <section class="card">
      <${Form} submit=${submit} verb="Log in">
        <${Field} label="User" name="user" required autocomplete="username" autocapitalize="off" />
        <${Field} label="Password" name="password" type="password" required autocomplete="current-password" />
      <//>
    </section>
    ${hasSignOn && html`<section class="card"><${Form} submit=${startSignOn} verb="Use single sign-on" /></section>`}
  </main>`;
}
