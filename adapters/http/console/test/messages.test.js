// Browsing, searching and acting on messages.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { eventuallyEqual } from "./wait.js";
import { scenario } from "./suite.js";

const TO_FAILED = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed" };

const positions = (tab) => tab.card("Messages").locator("tbody a").allTextContents();

async function search(tab, by, text) {
  await tab.fill({ "Search by": by, "Search for": text });
  await tab.press("Search");
}

/** Rejects `count` messages from `jobs` into `failed`. The even ones say "even". */
async function killMany(broker, count) {
  await Promise.all([broker.queue("failed"), broker.queue("jobs", TO_FAILED)]);
  await broker.fill("jobs", count, (n) => `${n % 2 ? "odd" : "even"} ${n}`);
  await broker.take("jobs", count, "reject_requeue_false");
  await eventuallyEqual(() => broker.depth("failed"), count);
}

scenario("a poison message is found from the overview, explained and sent back", async (tab, broker) => {
  await Promise.all([broker.queue("failed"), broker.queue("jobs", { ...TO_FAILED, "x-delivery-limit": 2 })]);
  await broker.publish("jobs", '{"id":9007199254740993,"width":-1.0}', { message_id: "job-42" });
  for (let attempt = 0; attempt < 3; attempt++) await broker.take("jobs", 1, "reject_requeue_true");

  await tab.follow("failed");
  await tab.see("job-42");
  await tab.follow("0-0");
  await tab.see("Died in jobs: too many attempts");
  assert.equal(await tab.page.locator("pre").textContent(), '{\n  "id": 9007199254740993,\n  "width": -1.0\n}');
  await tab.page.keyboard.press("Escape");
  await tab.card("Message").waitFor({ state: "detached" });
  await tab.page.keyboard.press("Enter");
  await tab.button("Send back").waitFor();
  await tab.page.reload();
  await tab.press("Send back");
  await tab.see("It goes to jobs");
  await tab.answer("Send back");
  await tab.see("Sent back 1 message.");
  await tab.see("There are no messages.");
  assert.deepEqual([await broker.depth("jobs"), await broker.depth("failed")], [1, 0]);
  await tab.open("queues/%2F/jobs/messages?at=0-1");
  await tab.see("Came back after it died here");
  assert.equal(await tab.button("Send back").count(), 0);
});

scenario("a backlog is paged and searched, and all that match are sent back", async (tab, broker) => {
  await killMany(broker, 130);
  await tab.open("queues/%2F/failed/messages");
  for (const [button, first, length] of [
    ["Next page", "0-50", 50],
    ["Next page", "0-100", 30],
    ["Previous page", "0-50", 50],
  ]) {
    await tab.press(button);
    await eventuallyEqual(() => positions(tab).then((all) => [all[0], all.length]), [first, length]);
  }
  await tab.fill({ Arrived: "newest" });
  await tab.press("Search");
  await eventuallyEqual(async () => (await positions(tab))[0], "0-80");
  await tab.fill({ Arrived: "15" });
  await search(tab, "sql", "n >");
  await tab.page.getByRole("alert").waitFor();
  await search(tab, "sql", "n > 127");
  await eventuallyEqual(() => positions(tab), ["0-128", "0-129"]);
  await search(tab, "header", "n=7");
  await eventuallyEqual(() => positions(tab), ["0-7"]);

  await search(tab, "text", "even");
  await eventuallyEqual(async () => (await positions(tab)).length, 50);
  await tab.page.getByLabel("Choose this page").check();
  await tab.press("Choose all that match");
  await tab.press("Send back");
  await tab.answer("Send back");
  await tab.see("Sent back 65 messages.");
  assert.ok((await broker.bodies("jobs")).every((body) => body.startsWith("even")));
  assert.equal(await broker.depth("failed"), 65);
});

scenario("chosen messages are moved or deleted, and those that stay are accounted for", async (tab, broker) => {
  await killMany(broker, 4);
  await Promise.all([broker.queue("parked"), broker.publish("failed", "alive")]);
  await broker.publish("failed", "fleeting");
  await tab.open("queues/%2F/failed/messages");
  await tab.choose("0-0", "0-2");
  await tab.press("Move");
  await tab.answer("Move", { "To the queue": "parked" });
  await eventuallyEqual(() => positions(tab), ["0-1", "0-3", "0-4", "0-5"]);
  await tab.choose("0-1");
  await tab.press("Delete");
  await tab.answer("Delete");
  await eventuallyEqual(() => positions(tab), ["0-3", "0-4", "0-5"]);
  await tab.choose("0-3", "0-4", "0-5");
  await broker.post("queues/%2F/failed/messages/delete", { positions: ["0-5"] });
  await tab.press("Send back");
  await tab.press("Send back", tab.page.getByRole("dialog"));
  await tab.see("1 never dead-lettered");
  await tab.see("1 no longer here");

  const all = await Promise.all(["parked", "jobs", "failed"].map(broker.bodies));
  assert.deepEqual(all, [["even 0", "even 2"], ["odd 3"], ["alive"]]);
});

scenario("a body is text or hex, and downloads byte for byte", async (tab, broker) => {
  const [markup, binary] = [
    "<img src=x onerror=alert(1)><script>alert(2)</script>",
    Buffer.alloc(100_000, "ff0041", "hex"),
  ];
  await broker.queue("jobs");
  await broker.publish("jobs", markup, {
    content_type: "text/html",
    message_id: markup,
    headers: { [markup]: markup },
  });
  await broker.post("exchanges/%2F/amq.default/publish", {
    routing_key: "jobs",
    payload: binary.toString("base64"),
    payload_encoding: "base64",
  });
  await tab.open("queues/%2F/jobs/messages?at=0-0");
  await eventuallyEqual(() => tab.page.locator("pre").textContent(), markup);
  assert.equal(await tab.page.locator("main :is(img, script)").count(), 0);

  await tab.follow("0-1");
  await tab.see("ff 00 41 ff");
  const [download] = await Promise.all([tab.page.waitForEvent("download"), tab.press("Download the body")]);
  assert.ok(readFileSync(await download.path()).equals(binary));
});

scenario(
  "messages are closed to a user who may not read the queue",
  async (tab, broker) => {
    await Promise.all([broker.user("ann", "administrator", "^ann"), broker.queue("payroll")]);
    await broker.publish("payroll", "salaries");
    await tab.logIn("ann");
    await tab.open("queues/%2F/payroll/messages?at=0-0");
    await eventuallyEqual(() => tab.page.getByText("refused for user 'ann'").count(), 2);
    assert.doesNotMatch(await tab.page.content(), /salaries/);
  },
  { loggedIn: false },
);

scenario("a delayed message is listed and cancelled", async (tab, broker) => {
  await Promise.all([
    broker.queue("jobs"),
    broker.exchange("later", "x-delayed-message", { "x-delayed-type": "fanout" }),
  ]);
  await broker.bind("later", "jobs");
  await broker.publish("", "soon", { exchange: "later", headers: { "x-delay": 9e7 } });
  await tab.open("exchanges");
  await tab.follow("1");
  await tab.see("in 1 d");
  await tab.page.getByLabel("Choose this page").check();
  await tab.press("Delete");
  await tab.answer("Delete");
  assert.equal((await broker.get("exchanges/%2F/later")).messages_delayed, 0);
});

scenario("a route is explained and lit in the picture", async (tab, broker) => {
  await Promise.all([broker.queue("eu", TO_FAILED), broker.queue("us"), broker.queue("failed")]);
  await Promise.all([broker.bind("amq.topic", "eu", "eu.*"), broker.bind("amq.topic", "us", "us.*")]);
  await tab.open("routing");
  await tab.fill({ Exchange: "amq.topic", "Routing key": "eu.paid" });
  await tab.press("Explain");
  await tab.see("It would reach 1 queue: eu");
  assert.deepEqual(await tab.page.locator(".node.lit .name").allTextContents(), ["amq.topic", "eu"]);
  assert.deepEqual(await tab.page.locator(".node.dim .name").allTextContents(), ["failed", "us"]);
  assert.deepEqual(await tab.column(1), ["yes", "no"]);
});

scenario("a trace tells the story of one message, and is stopped", async (tab, broker) => {
  await broker.queue("jobs");
  await tab.open("queues/%2F/jobs");
  await tab.press("Trace");
  await tab.answer("Start trace");
  await tab.see("Waiting for messages");
  for (const [body, mode] of [
    ["good", "ack_requeue_false"],
    ["poison", "reject_requeue_false"],
  ]) {
    await broker.publish("jobs", body);
    await broker.take("jobs", 1, mode);
  }
  await tab.see("acked");
  await tab.fill({ "Filter by id, key, body or event": "poison" });
  await eventuallyEqual(() => tab.page.locator("td .badge").allTextContents(), ["rejected", "delivered", "published"]);
  await tab.press("Stop trace");
  await tab.answer("Stop trace");
  await tab.see("No trace is on.");
});
