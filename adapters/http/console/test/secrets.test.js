// Passwords stay hidden, rights hold, and an export is complete.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { everywhere } from "./suite.js";
import { eventuallyEqual } from "./wait.js";

const far = (api) => `amqp://far:hunter2@127.0.0.1:${api.port("amqp")}`;
const addShovel = (api) =>
  api.put("parameters/shovel/prod/out", {
    value: { "src-uri": "amqp:///prod", "src-queue": "orders", "dest-uri": far(api), "dest-queue": "there" },
  });

everywhere(
  "a policymaker sees no password, and cannot shovel a queue that they may not read",
  async (tab, { prod, api }) => {
    await Promise.all([addShovel(api), prod.queue("payroll").then(() => prod.fill("payroll", 2))]);
    await tab.open("links");
    await tab.press("Change out");
    const shown = await tab.top.getByLabel("To the broker").inputValue();
    assert.match(shown, /^amqp:\/\/far/);
    assert.doesNotMatch(shown + (await tab.page.content()), /hunter2/);
    await tab.press("Cancel");

    await tab.press("Add shovel");
    await tab.fill({ Name: "thief", "From the broker": "amqp:///prod", "From the queue": "payroll" });
    await tab.fill({ "To the broker": "amqp:///prod", "To the queue": "ann-loot" });
    await tab.press("Add shovel");
    await tab.see(/refused for user 'ann'/);
    assert.equal(await prod.depth("payroll"), 2);
  },
  { user: { name: "ann", tags: "policymaker", pattern: "^ann" } },
);

everywhere(
  "a monitoring user sees the links, and is offered no action",
  async (tab, { api }) => {
    await addShovel(api);
    await tab.open("links");
    await eventuallyEqual(() => tab.column(1, tab.card("Shovels")), ["out"]);
    assert.equal(await tab.page.getByRole("button", { name: /^(Add|Change|Remove|Restart)/ }).count(), 0);
    assert.doesNotMatch(await tab.page.content(), /hunter2/);
  },
  { user: { name: "eve", tags: "monitoring", pattern: "^$" } },
);

everywhere("an export brings a group back with its retry policy", async (tab, { prod, api }) => {
  await prod.topic("events");
  await api.put("groups/prod/events/billing", { max_attempts: 3, retry_delays_ms: [500] });
  await tab.open("definitions");
  const [download] = await Promise.all([tab.page.waitForEvent("download"), tab.press("Download")]);
  await api.delete("topics/prod/events");
  await tab.upload("prod.json", readFileSync(await download.path()));
  await tab.answer("Import");
  const retries = ({ max_attempts, retry_delays_ms }) => [max_attempts, retry_delays_ms];
  await eventuallyEqual(() => api.get("groups/prod/events/billing").then(retries), [3, [500]]);
});
