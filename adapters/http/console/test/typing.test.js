// What a user types arrives whole, and finds what they meant.

import assert from "node:assert/strict";
import { everywhere, scenario } from "./suite.js";
import { eventuallyEqual } from "./wait.js";

everywhere("filters and the finder keep every letter, and open what was typed", async (tab, { prod }) => {
  const { keyboard } = tab.page;
  const others = Array.from({ length: 12 }, (_, n) => `a${n}.mail`);
  await Promise.all([...others, "mail", "zebra"].map((name) => prod.queue(name)));
  await tab.open("queues");
  await tab.see("zebra");
  const filter = tab.page.getByLabel("Filter queues");
  await filter.pressSequentially("a11.mail", { delay: 210 });
  await eventuallyEqual(() => tab.column(1), ["a11.mail"]);
  assert.equal(await filter.inputValue(), "a11.mail");
  await filter.fill("zeb");
  await keyboard.press("Enter");
  await eventuallyEqual(() => tab.page.evaluate(() => document.activeElement.textContent), "zebra");
  await keyboard.press("Enter");
  await tab.heading("zebra");

  await keyboard.press("Control+k");
  await tab.page.getByRole("dialog").waitFor();
  await keyboard.type("mail\n");
  await tab.heading("mail");
  assert.match(tab.page.url(), /queues\/prod\/mail$/);
});

everywhere(
  "a search finds text as the pane shows it, and the list survives its own emptying",
  async (tab, { prod }) => {
    await prod.fill("orders", 51, (n) => JSON.stringify({ id: n, city: n === 7 ? "Köln" : "Bonn" }));
    await tab.open("queues/prod/orders/messages");
    await tab.press("Next page");
    await tab.see("Page 2: 1 message");
    await tab.choose("this page");
    await tab.press("Delete");
    await tab.answer("Delete");
    await eventuallyEqual(async () => (await tab.column(2)).length, 50);

    await tab.fill({ "Search for": '"City": "KÖLN"' });
    await tab.page.keyboard.press("Enter");
    await tab.see("1 message of 50 searched");
    assert.equal(await tab.page.evaluate(() => document.activeElement.name), "q");
    await tab.page.locator("tbody a").click();
    await tab.see('"city": "Köln"', tab.card("Message"));
    await tab.page.goBack();
    await tab.card("Message").waitFor({ state: "detached" });
    await tab.heading("orders");
  },
);

scenario("a blank name is refused, a name with a colon logs in, and a new vhost turns up", async (tab, broker) => {
  await tab.open("queues");
  await tab.press("Add queue");
  await tab.fill({ Name: "   " });
  await tab.press("Add queue");
  assert.equal(await tab.top.getByLabel("Name", { exact: true }).evaluate((field) => field.validity.valid), false);
  await tab.press("Cancel");
  assert.deepEqual(await broker.names("queues"), []);

  await broker.put("vhosts/late");
  await tab.fill({ "Shown vhost": "late" });
  await broker.user("svc:orders", "management");
  await tab.press("Log out");
  await tab.logIn("svc:orders");
  await tab.heading("Queues");
});

scenario("an import that changes one's own password says so at the login", async (tab) => {
  await tab.open("definitions");
  await tab.upload(
    "users.json",
    JSON.stringify({ users: [{ name: "guest", password: "new", tags: ["administrator"] }] }),
  );
  await tab.answer("Import");
  await tab.see("It has changed your own user, so log in again.");
});
