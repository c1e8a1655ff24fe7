// Creating, changing and deleting the broker's objects.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { eventuallyEqual } from "./wait.js";
import { everywhere, scenario } from "./suite.js";

scenario("a queue and an exchange are added, bound and published to", async (tab, broker) => {
  await tab.open("queues");
  await tab.press("Add queue");
  await tab.addPair("argument", "x-max-length", "many");
  await tab.fill({ Name: "jobs" });
  await tab.press("Add queue");
  await tab.see("x-max-length", tab.page.getByRole("alert"));
  await tab.answer("Add queue", { "Value of the argument": "10" });
  assert.equal((await broker.get("queues/%2F/jobs")).arguments["x-max-length"], 10);

  await tab.open("exchanges");
  await tab.press("Add exchange");
  await tab.answer("Add exchange", { Name: "orders", Type: "topic" });
  await tab.follow("orders");
  await tab.press("Add binding", tab.card("Routes to"));
  await tab.answer("Bind", { Name: "jobs", "Routing key": "eu.#" });

  await tab.follow("Publish");
  await tab.fill({ "Routing key": "eu.new", Body: "line 1\nlíne 2" });
  await tab.addPair("header", "n", "7");
  await tab.press("Publish");
  await tab.see("Published.");
  const [{ payload, properties }] = await broker.take("jobs", 1);
  assert.deepEqual([payload, properties], ["line 1\nlíne 2", { delivery_mode: 2, headers: { n: 7 } }]);

  await tab.page.getByText("a body from a file").click();
  await tab.page
    .getByLabel("File")
    .setInputFiles({ name: "a.bin", mimeType: "image/png", buffer: Buffer.of(255, 0, 10) });
  await tab.press("Publish");
  await eventuallyEqual(() => broker.bodies("jobs"), ["/wAK"]);
  await tab.fill({ "Routing key": "us.new" });
  await tab.press("Publish");
  await tab.see("reached no queue");
});

scenario("a connection is found from its queue, and closed", async (tab, broker) => {
  await broker.queue("jobs");
  const client = await broker.client();
  client.send("SUBSCRIBE", { id: "worker", destination: "/amq/queue/jobs", ack: "client" });
  await tab.open("queues/%2F/jobs");
  await tab.card("Consumers").getByRole("link").click();
  await tab.see("STOMP");

  const closed = once(client, "close");
  await tab.press("Close connection");
  await tab.answer("Close connection", { Reason: "Wartung ü" });
  await closed;
  await tab.see("No client is connected.");
});

scenario("a stream connection shows its publishers and consumers", async (tab, broker) => {
  await broker.queue("log", { "x-queue-type": "stream" });
  await broker.streamClient("log", "<b>billing</b>");
  await tab.open("connections");
  await tab.page.locator("tbody a[href*='connections']").click();
  await tab.see("<b>billing</b>", tab.card("Publishers"));
  await tab.see("<b>billing</b>", tab.card("Consumers"));
  await tab.see("active", tab.card("Consumers"));
});

scenario("a vhost gets a user, permissions, limits and a policy", async (tab, broker) => {
  await tab.open("vhosts");
  await tab.press("Add vhost");
  await tab.answer("Add vhost", { Name: "shop" });
  await tab.open("users");
  await tab.press("Add user");
  await tab.fill({ Name: "guest", Password: "other" });
  await tab.press("Add user");
  await tab.see("exists already");
  await tab.page.getByLabel("monitoring").check();
  await tab.answer("Add user", { Name: "ann" });
  await tab.follow("ann");
  await tab.press("Add permission");
  await tab.answer("Add permission", { Vhost: "shop", Configure: "^ann", Write: "" });
  await tab.press("Set limits");
  await tab.answer("Set limits", { "Most connections": "3" });
  const { tags, limits } = await broker.get("users/ann");
  assert.deepEqual([tags, limits], [["monitoring"], { "max-connections": 3 }]);
  assert.deepEqual(await broker.get("users/ann/permissions"), [
    { user: "ann", vhost: "shop", configure: "^ann", write: "", read: ".*" },
  ]);

  await tab.fill({ "Shown vhost": "shop" });
  await tab.open("policies");
  await tab.press("Add policy");
  await tab.addPair("setting", "dead-letter-routing-key", "404");
  await tab.addPair("setting", "retry-delays", "[10, 20]");
  await tab.fill({ Name: "retry", Pattern: "^jobs" });
  await tab.press("Preview");
  await tab.answer("Confirm");
  await tab.press("Change retry");
  await tab.fill({ Priority: "2" });
  await tab.press("Preview");
  await tab.answer("Confirm");
  const { priority, definition } = await broker.get("policies/shop/retry");
  assert.deepEqual([priority, definition], [2, { "dead-letter-routing-key": "404", "retry-delays": [10, 20] }]);

  await tab.open("vhosts/shop");
  await tab.press("Delete");
  await tab.answer("Delete vhost");
  await eventuallyEqual(() => tab.column(1), ["/"]);
});

scenario("definitions are downloaded and imported", async (tab, broker) => {
  await broker.queue("jobs");
  await tab.open("definitions");
  const [download] = await Promise.all([tab.page.waitForEvent("download"), tab.press("Download")]);
  const text = readFileSync(await download.path(), "utf8");
  await tab.upload("d.json", text.slice(0, -5));
  await tab.see("not JSON");
  await tab.press("Cancel");
  await tab.upload("d.json", `\ufeff${text.replace('"jobs"', '"mail"')}\r\n`);
  await tab.answer("Import");
  await tab.see(/Imported \d+ definitions from d.json/);
  assert.deepEqual(await broker.names("queues"), ["jobs", "mail"]);
});

everywhere("a fair queue shows its tenants and what it waits for, and can be paused", async (tab, { prod }) => {
  await prod.queue("jobs", { "x-fair-key": "tenant", "x-rate-limit-per-key": 0.001 });
  for (const tenant of ["whale", "whale", "whale", "<b>minnow</b>"]) {
    await prod.publish("jobs", tenant, { headers: { tenant } });
  }
  await tab.open("queues");
  await tab.follow("jobs");
  await eventuallyEqual(() => tab.column(1, tab.card("Largest tenants")), ["whale", "<b>minnow</b>"]);
  await tab.see("0.001 a second");

  await tab.press("Pause queue");
  await tab.answer("Pause queue");
  await tab.see("This queue is paused");
  await tab.see("the end of its pause");
  assert.deepEqual(await prod.bodies("jobs"), []);
  await tab.press("Resume queue");
  await tab.answer("Resume queue");
  assert.deepEqual(await prod.bodies("jobs"), ["whale", "<b>minnow</b>"]);
});

scenario("a group is paused and resumed from its page", async (tab, broker) => {
  await broker.topic("orders");
  await broker.put("groups/%2F/orders/billing", {});
  const state = async () => (await broker.get("groups/%2F/orders/billing")).state;
  await tab.open("groups");
  await tab.follow("billing");
  await tab.press("Pause group");
  await tab.answer("Pause group");
  await tab.see("This group is paused");
  assert.equal(await state(), "paused");
  await tab.press("Resume group");
  await tab.answer("Resume group");
  assert.equal(await state(), "running");
});
