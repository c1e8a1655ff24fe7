// What all pages share: navigation, keys and live updates.

import assert from "node:assert/strict";
import { eventually, eventuallyEqual } from "./wait.js";
import { scenario } from "./suite.js";

scenario("every section opens without a fault, also on a phone", async (tab) => {
  const links = await tab.page
    .locator("nav a:not(.brand)")
    .evaluateAll((all) => all.map((a) => [a.hash, a.textContent]));
  assert.ok(links.length >= 15);
  for (const width of [1360, 390]) {
    await tab.page.setViewportSize({ width, height: 800 });
    for (const [hash, title] of links) {
      await tab.page.evaluate((hash) => (location.hash = hash), hash);
      await tab.heading(title);
      await eventuallyEqual(() => tab.page.locator(".loading").count(), 0);
      assert.deepEqual(await tab.page.getByRole("alert").allTextContents(), [], title);
      const overflows = (all) => all.some((part) => part.scrollWidth > part.clientWidth);
      assert.equal(await tab.page.locator("html, .scroller, .top-bar").evaluateAll(overflows), false, title);
    }
  }
});

scenario("counts and charts follow the broker, until it is paused or gone", async (tab, broker) => {
  const ready = () => tab.card("Messages waiting").locator(".u-value").nth(1).textContent();
  await broker.queue("jobs");
  await Promise.all([broker.publish("jobs", "a"), broker.publish("jobs", "b")]);
  await eventuallyEqual(ready, "2");
  await tab.see("unread", tab.card("Fullest queues"));

  await tab.press("Pause updates");
  await tab.see("Paused");
  await tab.press("Resume updates");
  await broker.stop();
  await tab.see("cannot be reached");
  assert.equal(await ready(), "2");
});

scenario("the keyboard alone finds, opens and purges a queue", async (tab, broker) => {
  const { keyboard } = tab.page;
  const focused = () => tab.page.evaluate(() => document.activeElement.textContent.trim());
  await Promise.all(["alpha", "beta-1", "beta-2"].map((name) => broker.queue(name)));
  await broker.publish("beta-2", "x");
  await keyboard.type("gq");
  await eventuallyEqual(() => tab.column(1), ["alpha", "beta-1", "beta-2"]);
  await keyboard.type("/beta");
  await eventuallyEqual(() => tab.column(1), ["beta-1", "beta-2"]);
  for (const key of ["ArrowDown", "j", "Enter"]) await keyboard.press(key);
  await tab.heading("beta-2");
  await tab.button("Purge").waitFor();

  await eventually(async () => assert.equal(await keyboard.press("Tab").then(focused), "Purge"));
  await keyboard.press("Enter");
  await eventuallyEqual(focused, "Cancel");
  await keyboard.press("Escape");
  await eventuallyEqual(focused, "Purge");
  await keyboard.press("Enter");
  await eventuallyEqual(focused, "Cancel");
  await tab.see("It deletes 1 message.");
  for (const key of ["Tab", "Enter"]) await keyboard.press(key);
  await tab.see("Purged 1 message from beta-2 in /.");
  assert.equal(await broker.depth("beta-2"), 0);

  await keyboard.press("Control+k");
  await tab.page.getByRole("dialog").waitFor();
  await keyboard.type("alp\n");
  await tab.heading("alpha");
});

scenario("the theme follows the system until the user chooses one", async (tab) => {
  const scheme = () => tab.page.evaluate(() => getComputedStyle(document.documentElement).colorScheme);
  assert.equal(await scheme(), "light");
  await tab.page.emulateMedia({ colorScheme: "dark" });
  await eventuallyEqual(scheme, "dark");
  await tab.press("Light theme");
  await tab.page.reload();
  await tab.heading("Overview");
  assert.equal(await scheme(), "light");
});

scenario("with 10,000 queues, a page holds and fetches only what it shows", async (tab, broker) => {
  const names = Array.from({ length: 10_000 }, (_, index) => `q-${String(index).padStart(5, "0")}`);
  await broker.post("definitions/%2F", {
    queues: names.map((name) => ({ name, durable: true })),
    bindings: names.map((name) => ({
      source: "amq.direct",
      destination: name,
      destination_type: "queue",
      routing_key: name,
    })),
  });
  await broker.publish("q-07777", "x");
  const sizes = [];
  tab.page.on("response", (response) => sizes.push(Number(response.headers()["content-length"])));

  await tab.open("queues");
  await tab.see("1–50 of 10,000 queues");
  await tab.press("Next page");
  await tab.see("q-00050");
  await tab.press("Ready");
  await eventuallyEqual(async () => (await tab.column(1))[0], "q-07777");
  await tab.fill({ "Filter queues": "0999" });
  await tab.see("of 11 queues");
  await tab.open("exchanges/%2F/amq.direct");
  await tab.see("of 10,000 bindings");
  assert.ok(Math.max(...sizes) < 50_000);

  await tab.open("routing");
  await tab.page.getByRole("link", { name: "9,990 more" }).waitFor();
  await tab.fill({ "Filter queues and exchanges": "q-07777" });
  await tab.page.getByRole("link", { name: "q-07777, 1 message" }).waitFor();
});

scenario("names stay text, whatever is in them", async (tab, broker) => {
  const name = `<img src=x onerror=alert(1)> "a/b?c#d%2F&é`;
  const escaped = encodeURIComponent(name);
  await Promise.all([
    broker.queue(name, { [name]: name }),
    broker.exchange(name, "topic"),
    broker.put(`users/${escaped}`, { tags: [name] }),
  ]);
  await broker.bind(escaped, escaped, name);
  await broker.put(`policies/%2F/${escaped}`, { pattern: "<b>", definition: { "dead-letter-routing-key": name } });

  for (const section of ["queues", "exchanges", "users"]) {
    await tab.open(section);
    await tab.heading(section[0].toUpperCase() + section.slice(1));
    await tab.follow(name);
    await tab.heading(name);
    await eventuallyEqual(() => tab.page.locator(".loading, [role=alert], main img").count(), 0);
  }
  await tab.open("policies");
  await tab.see(name);
  await tab.open("routing");
  await tab.page.getByRole("link", { name: `${name}, 0 messages` }).click();
  await tab.press("Unbind");
  await tab.answer("Unbind");
  await tab.press("Delete queue");
  await tab.answer("Delete queue");
  assert.deepEqual(await broker.names("queues"), []);
});
