// Logins, tags, and what keeps other sites out.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { Tab } from "./tab.js";
import { eventuallyEqual } from "./wait.js";
import { scenario } from "./suite.js";

const NOBODY = { loggedIn: false };

scenario(
  "a failed login says why, and a good one goes to the page that was asked for",
  async (tab, broker) => {
    await broker.user("app", "");
    await tab.page.goto(`${broker.url}/#/exchanges`);
    await tab.logIn("guest", "wrong");
    await tab.page.getByRole("alert").waitFor();
    await tab.logIn("app");
    await tab.see("none of the tags");
    await tab.logIn();
    await tab.heading("Exchanges");
    assert.deepEqual(await tab.page.context().cookies(), []);
  },
  NOBODY,
);

scenario("a login lasts through a reload and into a new tab, and a logout ends it in all", async (tab, broker) => {
  await tab.page.reload();
  await tab.heading("Overview");
  const other = new Tab(await tab.page.context().newPage(), broker);
  await other.page.goto(`${broker.url}/#/queues`);
  await other.heading("Queues");

  await other.press("Log out");
  for (const each of [tab, other]) await each.button("Log in").waitFor();
  assert.equal(await tab.page.evaluate(() => sessionStorage.length), 0);
});

scenario(
  "a user who is deleted is logged out",
  async (tab, broker) => {
    await broker.user("ann", "management");
    await tab.logIn("ann");
    await tab.heading("Overview");
    await broker.delete("users/ann");
    await tab.button("Log in").waitFor();
  },
  NOBODY,
);

scenario(
  "a user is offered what their tags and rights allow",
  async (tab, broker) => {
    await Promise.all([broker.user("ann", "management", "^ann"), broker.queue("payroll"), broker.put("vhosts/secret")]);
    await Promise.all([broker.put("queues/secret/plans"), broker.publish("payroll", "salaries")]);
    await tab.logIn("ann");
    await tab.open("queues");
    await eventuallyEqual(() => tab.column(1), ["payroll"]);
    assert.doesNotMatch(await tab.page.getByRole("navigation").innerText(), /Users|Vhosts|Definitions|Cluster/);

    await tab.follow("payroll");
    await tab.see("Details");
    assert.equal(await tab.page.getByRole("button", { name: /Purge|Delete|Trace/ }).count(), 0);
    await tab.open("users");
    await tab.heading("Not here");
    await tab.open("queues/secret/plans");
    await tab.see("not authorised");
  },
  NOBODY,
);

scenario("another site can neither frame the console nor post through the browser's own login", async (tab, broker) => {
  await broker.queue("jobs");
  // The name and value of this field make a JSON body between them.
  const form = `<iframe src="${broker.url}"></iframe>
    <form method="post" enctype="text/plain" action="${broker.url}/api/exchanges/%2F/amq.default/publish">
    <input name='{"routing_key":"jobs","payload":"' value='"}'><button>Go</button></form>`;
  const site = createServer((_, response) => response.setHeader("content-type", "text/html").end(form)).listen(
    0,
    "127.0.0.1",
  );
  await once(site, "listening");
  try {
    const page = await tab.page.context().newPage();
    await page.goto(`${broker.url.replace("//", "//guest:guest@")}/api/whoami`);
    await page.goto(`http://127.0.0.1:${site.address().port}`);
    assert.equal(await page.frameLocator("iframe").locator("#app").count(), 0);
    const [response] = await Promise.all([page.waitForResponse(/publish/), page.getByRole("button").click()]);
    assert.deepEqual([response.status(), await broker.depth("jobs")], [403, 0]);
  } finally {
    site.close().closeAllConnections();
  }
});
