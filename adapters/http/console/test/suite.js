// Gives each test its brokers and a browser tab.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Broker } from "./broker.js";
import { launch, Tab } from "./tab.js";

const browser = await launch();
/** By their number of nodes. */
const shared = new Map();
after(async () => {
  const nodes = (await Promise.all(shared.values())).flat();
  await Promise.all([browser.close(), ...nodes.map((node) => node.stop())]);
});

async function withTab(context, broker, user, run) {
  const window = await browser.newContext({ viewport: { width: 1360, height: 860 } });
  const tab = new Tab(await window.newPage(), broker);
  try {
    if (user) await tab.logIn(user).then(() => tab.heading("Overview"));
    await run(tab);
  } catch (error) {
    context.diagnostic(`${tab.faults.join("\n")}\nThe page says:\n${await tab.page.locator("body").innerText()}`);
    throw error;
  } finally {
    await window.close();
  }
  assert.deepEqual(tab.faults, []);
}

/** A test with brokers of its own. The tab is on the first, logged in as `guest` unless `loggedIn` is false. */
export function scenario(name, run, { loggedIn = true, nodes = 1, variables = {} } = {}) {
  test(name, async (context) => {
    const all = await Broker.startAll(nodes, variables);
    context.after(() => Promise.all(all.map((node) => node.stop())));
    await withTab(context, all[0], loggedIn && "guest", (tab) => run(tab, ...all));
  });
}

/**
 * A test that runs on one node and on three, with the tab on one node and the clients on another.
 * The tab shows the vhost `prod`. Both it and `staging` have a queue `orders`, and staging's must stay as it is.
 */
export function everywhere(name, run, { user } = {}) {
  for (const [count, place] of [
    [1, "on one node"],
    [3, "on three nodes"],
  ]) {
    test(`${name}, ${place}`, async (context) => {
      if (!shared.has(count)) shared.set(count, Broker.startAll(count));
      const nodes = await shared.get(count);
      const api = nodes.at(-1);
      const [prod, staging] = ["prod", "staging"].map(api.in);
      context.after(async () => {
        for (const vhost of ["prod", "staging"]) await api.delete(`vhosts/${vhost}`);
        if (user) await api.delete(`users/${user.name}`);
      });
      await Promise.all(["prod", "staging"].map((vhost) => api.put(`vhosts/${vhost}`)));
      await Promise.all([prod, staging].map((vhost) => vhost.queue("orders")));
      await staging.fill("orders", 7);
      if (user) for (const vhost of [prod, staging]) await vhost.user(user.name, user.tags, user.pattern);
      await withTab(context, nodes[0], user?.name ?? "guest", async (tab) => {
        await tab.fill({ "Shown vhost": "prod" });
        await run(tab, { prod, staging, api });
      });
      assert.equal(await staging.depth("orders"), 7);
    });
  }
}
