// An action destroys what its dialog has named, and nothing more.

import assert from "node:assert/strict";
import { everywhere, scenario } from "./suite.js";
import { eventuallyEqual } from "./wait.js";

const HAS_CHANGED = "It has changed since it was shown, so nothing was done";

everywhere("the top bar, the page and the dialog name the vhost that is hit", async (tab, { prod }) => {
  await prod.fill("orders", 3);
  await tab.fill({ "Shown vhost": "staging" });
  await tab.open("queues/staging/orders");
  await tab.heading("orders");
  await tab.fill({ "Shown vhost": "prod" });
  await tab.page.waitForURL(/queues\/prod\/orders/);
  await tab.press("Purge");
  await tab.see("In the vhost prod");
  await tab.see("It deletes 3 messages.");
  await tab.answer("Purge queue");
  await tab.see("Purged 3 messages from orders in prod.");

  await tab.open("queues/staging/orders");
  await eventuallyEqual(() => tab.page.getByLabel("Shown vhost").inputValue(), "staging");
  await tab.follow("Publish");
  await tab.heading("Publish");
  await tab.fill({ "Shown vhost": "prod" });
  await tab.see("prod", tab.page.getByRole("main"));
  await tab.fill({ "Routing key": "orders", Body: "once" });
  await tab.button("Publish").dblclick();
  await tab.see("Published.");
  assert.deepEqual(await prod.bodies("orders"), ["once"]);
});

everywhere("messages that arrive while the dialog is open are not deleted unseen", async (tab, { prod, api }) => {
  await tab.open("queues/prod/orders");
  for (const [action, verb, before] of [
    ["Purge", "Purge queue", 0],
    ["Delete queue", "Delete queue", 0],
  ]) {
    await tab.press(action);
    await tab.see(`It deletes ${before} messages.`);
    await prod.fill("orders", 500);
    await tab.press(verb);
    await tab.see(HAS_CHANGED);
    await tab.see("It deletes 500 messages.");
    assert.equal(await prod.depth("orders"), 500);
    await tab.answer(verb);
    await tab.see(/(Purged|with) 500 messages/);
  }
  await eventuallyEqual(() => api.names("queues/prod"), []);
});

everywhere("ticked messages of a deleted queue do not stand for those of its namesake", async (tab, { prod, api }) => {
  await prod.fill("orders", 2);
  await tab.open("queues/prod/orders/messages");
  await tab.choose("this page");
  await tab.press("Delete");
  await tab.see("This concerns 2 messages of orders.");
  await api.delete("queues/prod/orders");
  await prod.queue("orders");
  await prod.fill("orders", 2);
  await tab.press("Delete");
  await tab.page.getByRole("dialog").getByRole("alert").waitFor();
  assert.equal(await prod.depth("orders"), 2);
});

everywhere("all that match are those of the named search that the dialog has counted", async (tab, { prod }) => {
  const body = (n) => (n % 2 ? "odd" : "even");
  await prod.fill("orders", 120, body);
  await tab.open("queues/prod/orders/messages?by=search&q=even");
  await tab.chooseAll("all that match");
  await tab.fill({ "Search for": "odd" });
  await tab.button("Delete").waitFor({ state: "detached" });
  await tab.press("Search");
  await tab.see("odd", tab.page.locator("tbody"));
  await tab.chooseAll("all that match");
  await tab.press("Delete");
  await tab.see("This concerns 60 messages of orders: those whose body contains “odd”.");
  await prod.publish("orders", "odd, but later");
  await tab.answer("Delete");
  await tab.see("Deleted 60 messages.");
  assert.deepEqual(await prod.bodies("orders"), [...Array(60).fill("even"), "odd, but later"]);
});

everywhere("what a full queue cannot take stays where it was", async (tab, { prod }) => {
  await Promise.all([prod.queue("small", { "x-max-length": 100 }), prod.queue("brief", {}, false)]);
  await Promise.all([prod.fill("orders", 300), prod.fill("small", 20)]);
  await tab.open("queues/prod/orders/messages");
  await tab.chooseAll("all in orders");
  await tab.press("Move");
  await tab.fill({ "To the queue": "brief" });
  await tab.press("Move");
  await tab.see("'brief' is transient: a restart deletes the messages");
  await tab.fill({ "To the queue": "small" });
  await tab.press("Move");
  await tab.see("'small' has room for 80 more messages.");
  await tab.press("Confirm");
  await tab.see("Moved 80 messages.");
  await tab.see("220 refused by a full queue, and still here");
  assert.deepEqual(await Promise.all(["orders", "small", "brief"].map(prod.depth)), [220, 100, 0]);
});

everywhere("a topic's limits are previewed, and can be taken away", async (tab, { prod, api }) => {
  const kept = async () =>
    (({ retention_ms, max_bytes }) => [retention_ms, max_bytes])(await api.get("topics/prod/events"));
  await prod.topic("events", { max_bytes: 1 << 30 });
  await prod.fill("events", 5);
  await tab.open("topics/prod/events");
  await tab.press("Change");
  await tab.fill({ "MiB to keep": "0" });
  await tab.press("Save");
  await tab.see("MiB to keep", tab.page.getByRole("alert"));
  await tab.answer("Save", { "MiB to keep": "", "Hours to keep": "" });
  await tab.see("It keeps everything");
  await eventuallyEqual(kept, [null, null]);

  await tab.press("Change");
  await tab.answer("Save", { "Hours to keep": "9999999999" });
  await tab.open("topics");
  await eventuallyEqual(() => tab.column(3), ["5"]);
  assert.equal(await prod.depth("events"), 5);
});

everywhere("a policy shows what it trims before it does, and says what it applies to", async (tab, { prod }) => {
  await prod.fill("orders", 30);
  await tab.open("policies");
  await tab.press("Add policy");
  await tab.addPair("setting", "max-length", "10");
  await tab.fill({ Name: "short", Pattern: "^nothing" });
  await tab.press("Preview");
  await tab.answer("Confirm");
  await tab.see("It applies to nothing yet.");

  await tab.press("Change short");
  await tab.fill({ Pattern: "^ord" });
  await tab.press("Preview");
  await tab.see("'orders' drops 20 messages at once");
  await prod.fill("orders", 5);
  await tab.press("Confirm");
  await tab.see("'orders' drops 25 messages at once");
  assert.equal(await prod.depth("orders"), 35);
  await tab.answer("Confirm");
  await tab.see("It applies to 1 queue and 0 exchanges.");
  await eventuallyEqual(() => prod.depth("orders"), 10);
  await tab.open("queues");
  await eventuallyEqual(() => tab.column(3), ["short"]);
});

everywhere("a form neither replaces, revives nor changes what the user did not mean", async (tab, { prod, api }) => {
  await prod.topic("events");
  await api.put("groups/prod/events/billing");
  await tab.open("topics/prod/events");
  await tab.press("Change billing");
  await tab.answer("Save");
  await tab.see("Nothing was changed.");
  assert.equal((await api.get("groups/prod/events/billing")).default_retries, true);
  await tab.press("Change billing");
  await tab.fill({ "Most attempts": "3" });
  await api.delete("groups/prod/events/billing");
  await tab.press("Save");
  await tab.page.getByRole("dialog").getByRole("alert").waitFor();
  assert.deepEqual(await api.get("groups/prod/events"), []);
  await tab.press("Cancel");

  await prod.user("narrow", "", "^own");
  await tab.open("users/narrow");
  await tab.press("Add permission");
  await tab.fill({ Vhost: "prod" });
  await tab.press("Add permission");
  await tab.see("exists already");
  assert.equal((await api.get("permissions/prod/narrow")).read, "^own");
  await tab.press("Cancel");

  await tab.open("links");
  await tab.press("Add shovel");
  await tab.fill({
    Name: "drain",
    "From the broker": "amqp://",
    "From the queue": "orders",
    "To the broker": "amqp://",
  });
  await tab.press("Add shovel");
  await tab.see("Fill in “To the queue”");
  assert.deepEqual(await api.get("parameters/shovel"), []);
  await tab.press("Cancel");

  await tab.open("users/guest");
  await tab.press("Change");
  await tab.page.getByLabel("administrator").uncheck();
  await tab.press("Save");
  await tab.see(/last administrator|only administrator/);
  assert.deepEqual((await api.get("users/guest")).tags, ["administrator"]);
});

scenario("a request that has been sent cannot be cancelled", async (tab, broker) => {
  await broker.queue("jobs");
  await tab.open("queues/%2F/jobs");
  await tab.press("Purge");
  await tab.see("It deletes 0 messages.");
  broker.signal("SIGSTOP");
  await tab.press("Purge queue");
  await tab.see("cannot be called back");
  await tab.page.keyboard.press("Escape");
  assert.ok(await tab.button("Cancel").isDisabled());
  broker.signal("SIGCONT");
  await tab.see("Purged 0 messages");
});
