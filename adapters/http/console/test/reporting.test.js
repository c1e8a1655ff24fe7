// A page reports what the broker has done.

import assert from "node:assert/strict";
import { everywhere, scenario } from "./suite.js";
import { eventuallyEqual } from "./wait.js";

everywhere("Publish says what each queue has done with the message", async (tab, { prod }) => {
  await Promise.all([
    prod.exchange("all", "fanout"),
    prod.exchange("later", "x-delayed-message", { "x-delayed-type": "fanout" }),
    prod.queue("one", { "x-max-length": 1, "x-overflow": "reject-publish" }),
    prod.queue("unique", { "x-dedup-window": 60_000 }),
  ]);
  await Promise.all(["one", "orders", "unique"].map((queue) => prod.bind("all", queue)));
  await tab.open("publish");
  await tab.page.getByText("a body from a file").click();
  await tab.fill({ Exchange: "all", "Message id": "m-1" });
  await tab.press("Publish");
  await tab.see("Published. It is in 3 queues");
  await tab.press("Publish");
  await tab.see("Published. It is in 1 queue: orders");
  await tab.see("dropped as a duplicate by 1 queue: unique");
  await tab.see("it was refused by 1 queue: one");
  assert.deepEqual(await Promise.all(["one", "orders", "unique"].map(prod.depth)), [1, 2, 1]);

  await tab.fill({ Exchange: "later" });
  await tab.addPair("header", "x-delay", "900000");
  await tab.press("Publish");
  await tab.see("It waits for its time in 1 exchange: later");
});

everywhere("Routing and Publish name the queue that a hash of the id picks", async (tab, { prod }) => {
  const shards = ["s1", "s2", "s3", "s4"];
  await prod.exchange("spread", "x-consistent-hash", { "hash-property": "message_id" });
  for (const shard of shards) await prod.queue(shard).then(() => prod.bind("spread", shard, "1"));
  for (const id of ["a", "b", "c"]) {
    await tab.open(`routing?exchange=spread`);
    await tab.fill({ "Message id": id });
    await tab.press("Explain");
    const named = await tab.page.getByText("It would reach").getByRole("link").textContent();
    await tab.open("publish?exchange=spread");
    await tab.page.getByText("a body from a file").click();
    await tab.fill({ "Message id": id, Body: id });
    await tab.press("Publish");
    await tab.see(`It is in 1 queue: ${named}`);
    assert.deepEqual(await prod.bodies(named), [id]);
  }
  await tab.open("routing");
  await tab.fill({ "Routing key": "orders" });
  await tab.press("Explain");
  await tab.see("It would reach 1 queue");
  await tab.fill({ Exchange: "missing" });
  await tab.press("Explain");
  await tab.page.getByRole("alert").waitFor();
  assert.equal(await tab.page.getByText("It would reach").count(), 0);
});

everywhere("dead letters that would be dropped are named wherever that comes about", async (tab, { prod, api }) => {
  await tab.open("queues");
  await tab.press("Add queue");
  await tab.fill({ Name: "jobs", "Dead letters": "queue", "Dead-letter queue": "failed" });
  await tab.press("Add queue");
  await tab.see("would reach no queue, because there is no queue 'failed'");
  await tab.answer("Confirm");
  await tab.follow("jobs");
  await tab.see("reach no queue, because there is no queue 'failed'");
  await prod.queue("failed");
  await tab.follow("failed");
  await tab.heading("failed");
  await tab.press("Delete queue");
  await tab.see(/It takes the dead letters of .*jobs/);
  assert.deepEqual(await api.names("queues/prod"), ["failed", "jobs", "orders"]);
});

everywhere(
  "messages that wait for a retry are not called stalled, and streams hide no queue",
  async (tab, { prod }) => {
    await prod.queue("jobs", { "x-retry-delays": [600_000] });
    await prod.fill("jobs", 3);
    await prod.take("jobs", 3, "reject_requeue_true");
    for (let n = 0; n < 9; n++) await prod.topic(`log-${n}`).then(() => prod.fill(`log-${n}`, 5));
    await eventuallyEqual(() => tab.column(1, tab.card("Fullest queues")), ["jobs"]);
    await tab.see("retrying", tab.card("Fullest queues"));
    await tab.see("streams keep 45");
    await tab.open("queues/prod/jobs");
    await tab.see("3 of them after a retry delay; 27 B in all");
  },
);

everywhere("a shovel says when it retries and when it is blocked", async (tab, { prod, api }) => {
  const shovel = (name, to) =>
    api.put(`parameters/shovel/prod/${name}`, {
      value: { "src-uri": "amqp:///prod", "src-queue": name, "dest-queue": "full", ...to },
    });
  await Promise.all([prod.queue("held"), prod.queue("full", { "x-max-length": 1, "x-overflow": "reject-publish" })]);
  await prod.fill("held", 3);
  await shovel("held", { "dest-uri": "amqp:///prod" });
  await shovel("lost", { "dest-uri": `amqp://nobody:wrong@127.0.0.1:${api.port("amqp")}` });
  await tab.open("links");
  await eventuallyEqual(() => tab.card("Shovels").locator(".badge").allTextContents(), ["blocked", "retrying"]);
  assert.deepEqual(await Promise.all(["held", "full"].map(prod.depth)), [2, 1]);
});

everywhere("an import says what it has done, and lists what is wrong", async (tab, { api }) => {
  await tab.open("definitions");
  await tab.upload("empty.json", "{}");
  await tab.answer("Import");
  await tab.see("empty.json defines nothing");
  const exchanges = ["a", "b"].map((name) => ({ name, type: "odd" }));
  await tab.upload("bad.json", JSON.stringify({ queues: [{ name: "new" }], exchanges }));
  await eventuallyEqual(() => tab.page.getByRole("alert").locator("li").count(), 2);
  assert.deepEqual(await api.names("queues/prod"), ["orders"]);
});

scenario("a frozen broker is reported, and a reload meanwhile does not log out", async (tab, broker) => {
  broker.signal("SIGSTOP");
  await tab.see("The broker cannot be reached");
  broker.signal("SIGCONT");
  await tab.page.getByText("The broker cannot be reached").waitFor({ state: "detached" });

  await tab.page.route("**/api/**", (route) => route.abort());
  await tab.page.reload();
  await tab.see("cannot be reached");
  await tab.page.unroute("**/api/**");
  await tab.heading("Overview");
});
