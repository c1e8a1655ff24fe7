// The list of AMQP channels, and one channel.

import { get, path } from "../lib/api.js";
import { count, rate } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { isClustered, scope } from "../lib/session.js";
import { RatesChart } from "../ui/chart.js";
import { Card, Facts, link, loaded, Page, stateBadge } from "../ui/parts.js";
import { numberColumn, Listing, vhostColumn } from "../ui/table.js";
import { Consumers } from "./consumers.js";

const mode = (/** @type {Channel} */ { confirm, transactional }) =>
  confirm ? "confirms" : transactional ? "transactions" : "";

/** @returns {(Column<Channel> | false)[]} */
export const channelColumns = () => [
  {
    title: "Channel",
    sort: "name",
    cell: ({ name, number }) => link(to.channel(name), `${name.split(" -> ")[0]} (${number})`),
  },
  { title: "User", sort: "user", cell: (channel) => channel.user },
  vhostColumn(),
  isClustered() && { title: "Node", sort: "node", cell: (channel) => channel.node },
  { title: "Mode", cell: mode },
  { title: "State", sort: "state", cell: (channel) => stateBadge(channel.state) },
  numberColumn("Consumers", "consumer_count"),
  numberColumn("Prefetch", "prefetch_count"),
  numberColumn("Unacked", "messages_unacknowledged"),
  numberColumn("Published", "message_stats.publish_details.rate", rate),
  numberColumn("Delivered", "message_stats.deliver_get_details.rate", rate),
];

export function Channels() {
  const route = scope.value ? path`vhosts/${scope.value}/channels` : "channels";
  return html`<${Page} title="Channels">
    <${Card}><${Listing} route=${route} columns=${channelColumns()} noun="channels" empty="No channel is open." /><//>
  <//>`;
}

/** @param {{names: string[]}} props */
export function Channel({ names: [name] }) {
  /** @type {Live<Channel>} */
  const live = useLive((signal) => get(path`channels/${name}`, {}, signal), [name]);
  const draw = (/** @type {Channel} */ channel) => html`
    <div class="columns">
      <${RatesChart} of=${channel} />
      <${Card} title="Details"><${Facts} of=${[
        ["Connection", link(to.connection(channel.connection_details.name), channel.connection_details.name)],
        ["User", channel.user],
        ["Vhost", channel.vhost],
        ["Mode", mode(channel)],
        ["Prefetch", channel.prefetch_count ? count(channel.prefetch_count) : "any"],
        ["Unacked", count(channel.messages_unacknowledged)],
        ["Unconfirmed", channel.confirm && count(channel.messages_unconfirmed)],
        ["Uncommitted", channel.transactional && count(channel.messages_uncommitted)],
      ]} /><//>
    </div>
    <${Consumers} of=${channel.consumer_details} on="channel" />
  `;
  return html`<${Page} title=${name} parent=${["Channels", "#/channels"]} badges=${live.data && stateBadge(live.data.state)}>
    ${loaded(live, draw)}
  <//>`;
}
