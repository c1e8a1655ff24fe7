// The page of shovels and federation.

import assert from "node:assert/strict";
import { eventuallyEqual } from "./wait.js";
import { scenario } from "./suite.js";

scenario("a shovel is added, carries a message, and is changed, restarted and deleted", async (tab, broker) => {
  await Promise.all(["old", "new", "newer"].map((name) => broker.queue(name)));
  await broker.publish("old", "first");
  await tab.open("links");
  await tab.press("Add shovel");
  await tab.answer("Add shovel", {
    Name: "mover",
    "From the broker": "amqp://",
    "From the queue": "old",
    "To the broker": "amqp://",
    "To the queue": "new",
  });
  await tab.see("running", tab.card("Shovels"));
  await eventuallyEqual(() => broker.bodies("new"), ["first"]);

  await tab.press("Change mover");
  await tab.answer("Save", { "To the queue": "newer" });
  await tab.see("newer", tab.card("Shovels"));
  await tab.press("Restart mover");
  await tab.see("Restarted mover.");
  await tab.press("Remove mover");
  await tab.answer("Delete shovel");
  assert.deepEqual(await broker.get("parameters/shovel"), []);
});

scenario("a federation link that fails says why, and its password is not shown", async (tab, broker) => {
  await broker.exchange("orders", "topic");
  await broker.put("policies/%2F/federate", { pattern: "^orders$", definition: { "federation-upstream-set": "all" } });
  await tab.open("links");
  await tab.press("Add upstream");
  await tab.addPair("setting", "max-hops", "2");
  await tab.answer("Add upstream", {
    Name: "eu",
    "The upstream broker": `amqp://nobody:hunter2@127.0.0.1:${broker.port("amqp")}`,
  });
  await tab.see(/refused/i, tab.card("Federation links"));
  await tab.see("max-hops", tab.card("Federation upstreams"));
  assert.doesNotMatch(await tab.page.content(), /hunter2/);
  await tab.press("Restart the link from eu");
  await tab.see("Restarted");
});
