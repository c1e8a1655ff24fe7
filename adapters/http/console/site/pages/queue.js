// One queue.

import { deleting, get, path } from "../lib/api.js";
import { bytes, count, plural, rate, rateOf } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { useRights } from "../lib/session.js";
import { Browser } from "../messages/browser.js";
import { DepthChart, RatesChart, useSamplesQuery } from "../ui/chart.js";
import { Badge, Button, Card, code, exchangeLink, Facts, link, LinkButton } from "../ui/parts.js";
import { loaded, Notice, Page, pairs, Tabs, Tile, when } from "../ui/parts.js";
import { askToDelete } from "../ui/question.js";
import { BindingsTo } from "./bindings.js";
import { Consumers, Holders } from "./consumers.js";
import { flowFacts, PauseButton, PauseNotice, Tenants } from "./flow.js";
import { Health } from "./queues.js";
import { startTrace } from "./traces.js";

/** @param {Queue} queue */
const purge = ({ vhost, name }) =>
  askToDelete({
    title: `Purge “${name}”?`,
    verb: "Purge queue",
    vhost,
    change: deleting(path`queues/${vhost}/${name}/contents`),
    said: ({ messages }) => `Purged ${plural(messages, "message")} from ${name} in ${vhost}.`,
  });

/** @param {Queue} queue */
const destroy = ({ vhost, name }) =>
  askToDelete({
    title: `Delete the queue “${name}”?`,
    verb: "Delete queue",
    vhost,
    change: deleting(path`queues/${vhost}/${name}`),
    said: ({ messages }) => `Deleted the queue ${name} in ${vhost}, with ${plural(messages, "message")}.`,
    leaveTo: "#/queues",
  });

/** @param {Queue} queue */
function deadLetters({
  vhost,
  type,
  dead_letter_exchange: exchange,
  dead_letter_routing_key: key,
  dead_letter_problem: problem,
}) {
  if (exchange == null) return type !== "stream" && "are dropped";
  if (problem) return html`<span class="problem">reach no queue, because ${problem}</span>`;
  if (exchange === "" && key) return html`go to ${link(to.messages(vhost, key), key)}`;
  return html`go to the exchange ${exchangeLink(vhost, exchange)} ${key && html`with the key ${code(key)}`}`;
}

/** @param {{queue: Queue, may: Rights}} props */
function Summary({ queue, may }) {
  const { vhost, name, members, online, messages_retrying: retrying } = queue;
  const flags = [
    queue.durable ? "durable" : "transient",
    queue.auto_delete && "auto-delete",
    queue.exclusive && "exclusive",
  ];
  const replica = (/** @type {string} */ node) =>
    html`<${Badge} tone=${online?.includes(node) ? undefined : "bad"}>${node}${node === queue.leader && " leads"}<//>`;
  const size = `${bytes(queue.message_bytes)} in all`;
  return html`
    <div class="tiles">
      <${Tile} label="Ready" value=${count(queue.messages_ready)} href=${to.messages(vhost, name)}
        note=${retrying > 0 ? `${count(retrying)} of them after a retry delay; ${size}` : size} />
      <${Tile} label="Unacked" value=${count(queue.messages_unacknowledged)} note="with ${plural(queue.consumers, "consumer")}" />
      <${Tile} label="In" value=${rate(rateOf(queue, "publish_details"))} note="${count(queue.message_stats?.publish)} since the start" />
      <${Tile} label="Out" value=${rate(rateOf(queue, "deliver_get_details"))} note="${count(queue.message_stats?.redeliver)} redelivered" />
    </div>
    <div class="columns"><${RatesChart} of=${queue} /><${DepthChart} of=${queue} /></div>
    <div class="columns">
      <${Card} title="Details" actions=${link(to.routing(vhost, { queue: name }), "Show its routing")}><${Facts} of=${[
        ["Type", [queue.type, ...flags].filter(Boolean).join(", ")],
        ["Oldest message", queue.oldest_message_at && html`arrived ${when(queue.oldest_message_at)}`],
        ...flowFacts(queue),
        ["Dead letters", deadLetters(queue)],
        ["Arguments", pairs(queue.arguments)],
        ["Policy", [queue.policy, queue.operator_policy].filter(Boolean).join(", ")],
        ["From policies", pairs(queue.effective_policy_definition)],
        ["Dead letters pending", queue.messages_dlx > 0 && count(queue.messages_dlx)],
        ["Replicas", members && html`<span class="pairs">${members.map(replica)}</span>`],
      ]} /><//>
      <${BindingsTo} vhost=${vhost} name=${name} kind="queue" may=${may} />
    </div>
    ${queue.fair_key && may.read && html`<${Tenants} queue=${queue} />`}
    <${Consumers} of=${queue.consumer_details} on="queue" />
    ${queue.messages_unacknowledged > 0 && html`<${Holders} vhost=${vhost} name=${name} />`}
  `;
}

/** @param {{names: string[]}} props */
export function Queue({ names: [vhost, name = "", tab = ""] }) {
  const query = useSamplesQuery();
  /** @type {Live<Queue>} */
  const live = useLive((signal) => get(path`queues/${vhost}/${name}`, query, signal), [vhost, name, query.lengths_age]);
  const rights = useRights(vhost, { queue: name });
  const mayPublish = useRights(vhost, { exchange: "amq.default" }).write;
  // An exclusive queue is its own connection's alone.
  const may = live.data?.exclusive ? {} : rights;

  const actions = (/** @type {Queue} */ queue) => html`
    ${mayPublish && html`<${LinkButton} icon="send" href=${to.publish(vhost, "", name)}>Publish<//>`}
    ${may.read && html`<${Button} icon="activity" onClick=${() => startTrace(queue)}>Trace<//>`}
    ${may.configure && html`<${PauseButton} kind="queue" of=${queue} />`}
    ${may.read && queue.type !== "stream" && html`<${Button} icon="archive" kind="danger" onClick=${() => purge(queue)}>Purge<//>`}
    ${may.configure && html`<${Button} icon="trash" kind="danger" onClick=${() => destroy(queue)}>Delete queue<//>`}
  `;
  const draw = (/** @type {Queue} */ queue) => html`
    ${queue.fault && html`<${Notice}>This queue has stopped: ${queue.fault}<//>`}
    <${PauseNotice} kind="queue" of=${queue} />
    ${
      ["down", "minority"].includes(queue.state) &&
      html`<${Notice}>Too many of its replicas are down, so it serves nobody. Its counts are from when it was last heard of.<//>`
    }
    ${queue.messages_damaged > 0 && html`<${Notice}>Messages set aside as damaged: ${queue.messages_damaged}. The log names the file.<//>`}
    <${Tabs} base=${to.queue(vhost, name)} current=${tab} tabs=${[
      ["", "Summary"],
      ["messages", "Messages", queue.messages],
    ]} />
    ${
      tab === "messages"
        ? html`<${Browser} vhost=${vhost} name=${name} kind=${queue.type === "stream" ? "stream" : "queue"} mayPublish=${mayPublish} />`
        : html`<${Summary} queue=${queue} may=${may} />`
    }
  `;
  return html`<${Page} title=${name} vhost=${vhost} parent=${["Queues", "#/queues"]} badges=${live.data && html`<${Health} queue=${live.data} />`}
    actions=${live.data && actions(live.data)}>${loaded(live, draw)}<//>`;
}
