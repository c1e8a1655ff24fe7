// Runs each test with its own broker and browser tab.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Broker, launch, Tab } from "./harness.js";

const browser = await launch();
after(() => browser.close());

/** A test with a broker and a tab of its own, logged in as `guest` unless `loggedIn` is false. */
export function scenario(name, run, { loggedIn = true } = {}) {
  test(name, async (context) => {
    const [broker, window] = await Promise.all([
      Broker.start(),
      browser.newContext({ viewport: { width: 1360, height: 860 } }),
    ]);
    context.after(() => Promise.all([window.close(), broker.stop()]));
    const tab = new Tab(await window.newPage(), broker);
    if (loggedIn) await tab.logIn().then(() => tab.heading("Overview"));
    await run(tab, broker).catch(async (error) => {
      context.diagnostic(`${tab.faults.join("\n")}\nThe page says:\n${await tab.page.locator("body").innerText()}`);
      throw error;
    });
    assert.deepEqual(tab.faults, []);
  });
}
