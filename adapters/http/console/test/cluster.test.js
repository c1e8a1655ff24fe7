// Any node's console shows the whole cluster.

import assert from "node:assert/strict";
import { everywhere, scenario } from "./suite.js";
import { eventually, eventuallyEqual } from "./wait.js";

everywhere("clients of any node are counted, listed and named as holders", async (tab, { prod, staging, api }) => {
  await prod.fill("orders", 5);
  const [worker] = await Promise.all([prod.client(), staging.client()]);
  worker.send("SUBSCRIBE", { id: "worker", destination: "/amq/queue/orders", ack: "client", "prefetch-count": 2 });
  const tile = (label) => tab.page.locator(".tile", { hasText: label }).first().innerText();
  await eventually(async () => assert.match(await tile("Connections"), /Connections\s+1\s/));
  await eventually(async () => assert.match(await tile("Unacked"), /Unacked\s+2\s+with 1 consumer/));
  await eventuallyEqual(() => tab.column(1, tab.card("Nodes")), await api.names("nodes"));

  await tab.open("queues/prod/orders");
  await eventuallyEqual(() => tab.column(6, tab.card("Consumers")), ["2"]);
  await eventuallyEqual(() => tab.column(3, tab.card("Who holds its unacked messages")), ["2"]);
  await tab.open("queues/prod/orders/messages");
  await tab.see("Held by");
  await tab.page.locator("tbody a[href*='connections']").first().click();
  await tab.see("STOMP");
  await tab.open("connections?name=guest");
  await eventuallyEqual(async () => (await tab.column(1)).length, 1);
});

scenario(
  "a lost node's only replicas are named before it is removed, and a lost majority is said to be one",
  async (tab, first, ...others) => {
    const lone = await eventually(async () => {
      const name = `lone-${Date.now()}`;
      await others[1].queue(name, { "x-queue-type": "quorum", "x-quorum-initial-group-size": 1 });
      const { members } = await others[1].get(`queues/%2F/${name}`);
      assert.deepEqual(members, [(await others[1].get("overview")).node]);
      return name;
    });
    await others[1].fill(lone, 4);
    await eventuallyEqual(async () => (await first.get(`queues/%2F/${lone}`)).messages, 4);
    await others[1].stop();
    await tab.see(/too many replicas are down to serve/i);
    await tab.open("cluster");
    await tab.press("Remove");
    await tab.see(`'${lone}' in vhost '/' had 4 messages`);
    await tab.press("Cancel");
    await tab.see("replica down", tab.card("Raft groups"));

    await others[0].stop();
    await tab.see("This node reaches no majority");
    await tab.see("no majority", tab.card("Raft groups"));
  },
  { nodes: 3 },
);
