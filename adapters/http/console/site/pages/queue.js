// One queue.

import { get, path, remove } from "../lib/api.js";
import { bytes, count, plural, rate, rateOf } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { Browser } from "../messages/browser.js";
import { deadLetterTarget } from "../routing/graph.js";
import { DepthChart, RatesChart } from "../ui/chart.js";
import { confirmAction, confirmDelete } from "../ui/dialog.js";
import { Badge, Button, Card, code, exchangeLink, Facts, link, LinkButton } from "../ui/parts.js";
import { loaded, Notice, Page, pairs, Tabs, Tile, when } from "../ui/parts.js";
import { BindingsTo } from "./bindings.js";
import { Consumers } from "./consumers.js";
import { Health } from "./queues.js";
import { startTrace } from "./traces.js";

/** @param {Queue} queue */
function purge({ vhost, name, messages_ready }) {
  const body = html`<p>It has ${plural(messages_ready, "ready message")} now. They are deleted, and not dead-lettered.
    Those that consumers hold stay.</p>`;
  const act = () => remove(path`queues/${vhost}/${name}/contents`).then(() => `Purged ${name}.`);
  confirmAction({ title: `Purge ${name}?`, verb: "Purge queue", danger: true, body, act });
}

/** @param {Queue} queue */
function destroy({ vhost, name, messages, consumers }) {
  const consequence = `It has ${plural(messages, "message")} and ${plural(consumers, "consumer")} now. This cannot be undone.`;
  confirmDelete("queue", name, consequence, () => remove(path`queues/${vhost}/${name}`), "#/queues");
}

/** @param {Queue} queue */
function deadLetters(queue) {
  const { vhost, type } = queue;
  const target = deadLetterTarget(queue);
  if (!target) return type !== "stream" && "are dropped";
  if (target.exchange === "" && target.key) return html`go to ${link(to.messages(vhost, target.key), target.key)}`;
  return html`go to the exchange ${exchangeLink(vhost, target.exchange)} ${target.key && html`with the key ${code(target.key)}`}`;
}

/** @param {{queue: Queue}} props */
function Summary({ queue }) {
  const { vhost, name, members, online } = queue;
  const flags = [
    queue.durable ? "durable" : "transient",
    queue.auto_delete && "auto-delete",
    queue.exclusive && "exclusive",
  ];
  const replica = (/** @type {string} */ node) =>
    html`<${Badge} tone=${online?.includes(node) ? undefined : "bad"}>${node}${node === queue.leader && " leads"}<//>`;
  return html`
    <div class="tiles">
      <${Tile} label="Ready" value=${count(queue.messages_ready)} note="${bytes(queue.message_bytes)} in all" href=${to.messages(vhost, name)} />
      <${Tile} label="Unacked" value=${count(queue.messages_unacknowledged)} note="with ${plural(queue.consumers, "consumer")}" />
      <${Tile} label="In" value=${rate(rateOf(queue, "publish_details"))} note="${count(queue.message_stats?.publish)} since the start" />
      <${Tile} label="Out" value=${rate(rateOf(queue, "deliver_get_details"))} note="${count(queue.message_stats?.redeliver)} redelivered" />
    </div>
    <div class="columns"><${RatesChart} id=${to.queue(vhost, name)} of=${queue} /><${DepthChart} id=${to.queue(vhost, name)} of=${queue} /></div>
    <div class="columns">
      <${Card} title="Details" actions=${link(to.routing(vhost, { queue: name }), "Show its routing")}><${Facts} of=${[
        ["Vhost", vhost],
        ["Type", [queue.type, ...flags].filter(Boolean).join(", ")],
        ["Oldest message", queue.oldest_message_at && html`arrived ${when(queue.oldest_message_at)}`],
        ["Dead letters", deadLetters(queue)],
        ["Arguments", pairs(queue.arguments)],
        ["Policy", [queue.policy, queue.operator_policy].filter(Boolean).join(", ")],
        ["From policies", pairs(queue.effective_policy_definition)],
        ["Dead letters pending", queue.messages_dlx > 0 && count(queue.messages_dlx)],
        ["Replicas", members && html`<span class="pairs">${members.map(replica)}</span>`],
      ]} /><//>
      <${BindingsTo} vhost=${vhost} name=${name} kind="queue" />
    </div>
    <${Consumers} of=${queue.consumer_details} on="queue" />
  `;
}

/** @param {{names: string[]}} props */
export function Queue({ names: [vhost, name = "", tab = ""] }) {
  /** @type {Live<Queue>} */
  const live = useLive((signal) => get(path`queues/${vhost}/${name}`, {}, signal), [vhost, name]);
  const actions = (/** @type {Queue} */ queue) => html`
    <${LinkButton} icon="send" href=${to.publish(vhost, "", name)}>Publish<//>
    <${Button} icon="activity" onClick=${() => startTrace(queue)}>Trace<//>
    ${queue.type !== "stream" && html`<${Button} icon="archive" kind="danger" onClick=${() => purge(queue)}>Purge<//>`}
    <${Button} icon="trash" kind="danger" onClick=${() => destroy(queue)}>Delete queue<//>
  `;
  const draw = (/** @type {Queue} */ queue) => html`
    ${queue.fault && html`<${Notice}>This queue has stopped: ${queue.fault}<//>`}
    ${queue.messages_damaged > 0 && html`<${Notice}>Messages set aside as damaged: ${queue.messages_damaged}. The log names the file.<//>`}
    <${Tabs} base=${to.queue(vhost, name)} current=${tab} tabs=${[
      ["", "Summary"],
      ["messages", "Messages", queue.messages],
    ]} />
    ${
      tab === "messages"
        ? html`<${Browser} vhost=${vhost} name=${name} kind=${queue.type === "stream" ? "stream" : "queue"} />`
        : html`<${Summary} queue=${queue} />`
    }
  `;
  return html`<${Page} title=${name} parent=${["Queues", "#/queues"]} badges=${live.data && html`<${Health} queue=${live.data} />`}
    actions=${live.data && actions(live.data)}>${loaded(live, draw)}<//>`;
}
