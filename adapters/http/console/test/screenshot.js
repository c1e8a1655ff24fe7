// Makes the pictures in docs/ from a small shop with real traffic: npm run screenshot

import { setTimeout as pass } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Broker } from "./broker.js";
import { launch, Tab } from "./tab.js";

const order = (id, total) => JSON.stringify({ order: id, customer: `c-${(id * 37) % 900}`, total, currency: "EUR" });

/** Returns a function that ends the traffic. */
export async function openShop(broker) {
  const failing = { "x-dead-letter-exchange": "failures" };
  await broker.put("cluster-name", { name: "shop" });
  await Promise.all([
    broker.exchange("orders", "topic", { "alternate-exchange": "failures" }),
    broker.exchange("failures", "fanout"),
  ]);
  for (const [name, key, args] of [
    ["billing", "*.paid", { ...failing, "x-delivery-limit": 2 }],
    ["shipping.eu", "eu.*", failing],
    ["shipping.us", "us.*", failing],
    ["emails", "*.refunded", { ...failing, "x-message-ttl": 1 }],
    ["invoices", "us.paid", { "x-max-length": 300 }],
  ]) {
    await broker.queue(name, args).then(() => broker.bind("orders", name, key));
  }
  await broker.queue("failed").then(() => broker.bind("failures", "failed"));
  for (let id = 48_211; id < 48_223; id++) {
    const [key, total] = id % 4 === 1 ? ["uk.refunded", 19.9] : ["uk.paid", id % 3 ? "12,50" : -1];
    const headers = { region: "uk", source: "checkout" };
    await broker.publish(key, order(id, total), {
      exchange: "orders",
      message_id: `order-${id}`,
      content_type: "application/json",
      headers,
    });
    for (let attempt = 0; attempt < 3; attempt++)
      await broker.take("billing", 1, id % 3 ? "reject_requeue_true" : "reject_requeue_false");
  }
  async function consume(queue) {
    const consumer = await broker.client();
    consumer.on("data", (frames) =>
      [...frames.matchAll(/^ack:(.*)\n/gm)].forEach(([, id]) => consumer.send("ACK", { id })),
    );
    consumer.send("SUBSCRIBE", {
      id: queue,
      destination: `/amq/queue/${queue}`,
      ack: "client-individual",
      "prefetch-count": 50,
    });
  }
  await Promise.all(["billing", "shipping.eu"].map(consume));
  const late = setTimeout(() => consume("shipping.us"), 45_000);
  const publisher = await broker.client();
  let id = 50_000;
  const timer = setInterval(() => {
    for (let left = 20 + 12 * Math.sin(Date.now() / 5000); left > 0; left--) {
      publisher.send(
        "SEND",
        { destination: `/exchange/orders/${++id % 9 ? "eu" : "us"}.${id % 2 ? "paid" : "packed"}` },
        order(id, 25),
      );
    }
  }, 100);
  return () => [timer, late].forEach(clearTimeout);
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [broker, browser] = await Promise.all([Broker.start(), launch()]);
  try {
    const closeShop = await openShop(broker);
    const tab = new Tab(await browser.newPage({ viewport: { width: 1360, height: 820 } }), broker);
    const shoot = (name) =>
      tab.page.screenshot({ path: fileURLToPath(new URL(`../../../../docs/images/${name}.png`, import.meta.url)) });
    await tab.logIn();
    // The charts fill in a minute.
    await pass(62_000);
    await shoot("overview");
    await tab.follow("failed");
    await tab.follow("0-1");
    await tab.see("Died in");
    await tab.page.emulateMedia({ colorScheme: "dark" });
    await tab.button("Light theme").waitFor();
    await shoot("dead-letter");
    closeShop();
  } finally {
    await Promise.all([browser.close(), broker.stop()]);
  }
}
