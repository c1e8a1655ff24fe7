// Jobs of an incident that reach beyond queues.

import assert from "node:assert/strict";
import { everywhere } from "./suite.js";
import { eventuallyEqual } from "./wait.js";

everywhere("all dead letters are sent back, though the page shows none", async (tab, { prod }) => {
  await prod.queue("jobs", { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders", "x-max-length": 9 });
  await Promise.all([prod.fill("orders", 60), prod.fill("jobs", 4)]);
  await prod.take("jobs", 4, "reject_requeue_false");
  await eventuallyEqual(() => prod.depth("orders"), 64);
  await prod.fill("jobs", 6);
  await tab.open("queues/prod/orders/messages");
  await tab.chooseAll("all in orders");
  await tab.press("Send back");
  await tab.see("This concerns 64 messages");
  await tab.press("Send back");
  for (const text of ["Sent back 3 messages.", "60 never dead-lettered", "1 refused by a full queue"])
    await tab.see(text);
  assert.deepEqual(await Promise.all(["orders", "jobs"].map(prod.depth)), [61, 9]);
});

everywhere("a topic shows its delayed messages, and each group's lag in each partition", async (tab, { prod, api }) => {
  await prod.topic("events", { partitions: 2 });
  await api.put("groups/prod/events/billing", { to: "first" });
  await prod.fill("events", 6);
  await prod.publish("events", "tomorrow", { headers: { "x-deliver-at": Date.now() + 9e7 } });
  await tab.open("topics/prod/events");
  await tab.see("Lag of billing");
  const lags = async () => (await tab.column(5, tab.card("Partitions"))).map(Number);
  await eventuallyEqual(async () => (await lags()).reduce((a, b) => a + b), 6);
  await tab.open("topics/prod/events/delayed");
  await tab.see("tomorrow");
  await tab.choose("this page");
  await tab.press("Delete");
  await tab.answer("Delete");
  await tab.see("Deleted 1 message.");
  assert.equal((await api.get("topics/prod/events")).delayed, 0);
});

everywhere("retained messages and stored sessions are searched and removed", async (tab, { prod, staging, api }) => {
  for (const vhost of [prod, staging]) {
    await vhost.device("pump", async ({ subscribe, retain }) => {
      for (const topic of ["hall/heat", "hall/light", "yard/heat"]) await retain(topic, "on");
      await subscribe("commands/#");
    });
  }
  const retained = async (vhost) => (await api.get(`mqtt/retained/${vhost}`)).messages.map(({ topic }) => topic);
  await tab.open("retained?name=HEAT");
  await eventuallyEqual(() => tab.column(2), ["hall/heat", "yard/heat"]);
  await tab.choose("this page");
  await tab.press("Delete");
  await prod.device("pump", ({ retain }) => retain("yard/heat", "off"));
  await tab.press("Delete");
  await tab.see("1 had changed since, and stayed");
  await tab.press("Done");
  await eventuallyEqual(() => retained("prod"), ["hall/light", "yard/heat"]);
  assert.equal((await retained("staging")).length, 3);

  await tab.open("sessions");
  await tab.see("commands/#");
  await tab.press("Delete pump");
  await tab.answer("Delete session");
  await eventuallyEqual(async () => (await api.get("mqtt/sessions")).map(({ vhost }) => vhost), ["staging"]);
});
