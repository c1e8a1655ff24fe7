// The list of exchanges, and one exchange.

import { deleting, get, path, putting } from "../lib/api.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { mayDeclare, scoped, useRights } from "../lib/session.js";
import { Browser } from "../messages/browser.js";
import { Check, Choice, NewName, Pairs, VhostChoice } from "../ui/form.js";
import { Badge, Button, Card, exchangeLink, Facts, link, LinkButton, loaded, Page, pairs, Tabs } from "../ui/parts.js";
import { askToChange, askToDelete } from "../ui/question.js";
import { Listing, none, vhostColumn } from "../ui/table.js";
import { BindingsFrom, BindingsTo } from "./bindings.js";

const TYPES = ["direct", "topic", "fanout", "headers", "x-consistent-hash", "x-delayed-message"];
const ARGUMENTS = {
  "alternate-exchange": "unrouted",
  "x-delayed-type": "topic",
  "hash-header": "customer",
  "hash-property": "message_id",
};

const features = (/** @type {Exchange} */ { durable, auto_delete, internal }) =>
  [durable ? "durable" : "transient", auto_delete && "auto-delete", internal && "internal"].filter(Boolean).join(", ");

function declare() {
  const body = html`
    <${NewName} />
    <${VhostChoice} />
    <${Choice} label="Type" name="type" options=${TYPES} />
    <${Check} label="Durable" hint="survives a restart" name="durable" checked />
    <${Check} label="Auto-delete" hint="goes with its last binding" name="auto_delete" />
    <${Check} label="Internal" hint="takes messages from other exchanges only" name="internal" />
    <${Pairs} label="Arguments" noun="argument" name="arguments" known=${ARGUMENTS} />
  `;
  function change(/** @type {Values} */ values) {
    const [durable, auto_delete, internal] = ["durable", "auto_delete", "internal"].map(values.flag);
    const spec = { type: values.text("type"), durable, auto_delete, internal, arguments: values.table("arguments") };
    return putting(path`exchanges/${values.text("vhost")}/${values.text("name")}`, spec, null);
  }
  askToChange({
    title: "Add an exchange",
    verb: "Add exchange",
    body,
    change,
    said: (_, values) => `Added the exchange ${values.text("name")} in ${values.text("vhost")}.`,
  });
}

export function Exchanges() {
  /** @type {(Column<Exchange> | false)[]} */
  const columns = [
    { title: "Name", sort: "name", cell: ({ vhost, name }) => exchangeLink(vhost, name) },
    vhostColumn(),
    { title: "Type", sort: "type", cell: (exchange) => exchange.type },
    { title: "Features", cell: features },
    { title: "Arguments", cell: (exchange) => pairs(exchange.arguments) },
    { title: "Policy", sort: "policy", cell: (exchange) => exchange.policy },
    {
      title: "Delayed",
      sort: "messages_delayed",
      kind: "number",
      cell: ({ vhost, name, messages_delayed: held }) =>
        held != null && link(`${to.exchange(vhost, name)}/delayed`, count(held)),
    },
  ];
  return html`<${Page} title="Exchanges" actions=${mayDeclare() && html`<${Button} icon="plus" kind="solid" onClick=${declare}>Add exchange<//>`}>
    <${Card}><${Listing} route=${scoped("exchanges")} columns=${columns} noun="exchanges" empty=${none("There are no exchanges.")} /><//>
  <//>`;
}

/** @param {{exchange: Exchange, may: Rights}} props */
function Summary({ exchange, may }) {
  const { vhost, name } = exchange;
  return html`
    <div class="columns">
      <${Card} title="Details" actions=${name && link(to.routing(vhost, { exchange: name }), "Show its routing")}><${Facts} of=${[
        ["Type", name ? exchange.type : "direct, to each queue by its name"],
        ["Features", features(exchange)],
        ["Arguments", pairs(exchange.arguments)],
        ["Policy", exchange.policy],
      ]} /><//>
      ${name && html`<${BindingsTo} vhost=${vhost} name=${name} kind="exchange" may=${may} />`}
    </div>
    <${BindingsFrom} vhost=${vhost} name=${name} may=${may} />
  `;
}

/** @param {{names: string[]}} props */
export function Exchange({ names: [vhost, name = "", tab = ""] }) {
  const route = path`exchanges/${vhost}/${name}`;
  /** @type {Live<Exchange>} */
  const live = useLive((signal) => get(route, {}, signal), [route]);
  const may = useRights(vhost, { exchange: name });
  const destroy = () =>
    askToDelete({
      title: `Delete the exchange “${name}”?`,
      verb: "Delete exchange",
      vhost,
      change: deleting(route),
      said: () => `Deleted the exchange ${name} in ${vhost}.`,
      leaveTo: "#/exchanges",
    });
  const actions = (/** @type {Exchange} */ exchange) => html`
    ${!exchange.internal && may.write && html`<${LinkButton} icon="send" href=${to.publish(vhost, exchange.name)}>Publish<//>`}
    ${!name.startsWith("amq.") && may.configure && html`<${Button} icon="trash" kind="danger" onClick=${destroy}>Delete exchange<//>`}
  `;
  const draw = (/** @type {Exchange} */ exchange) => html`
    ${
      exchange.messages_delayed != null &&
      html`<${Tabs} base=${to.exchange(vhost, name)} current=${tab} tabs=${[
        ["", "Summary"],
        ["delayed", "Delayed messages", exchange.messages_delayed],
      ]} />`
    }
    ${tab === "delayed" ? html`<${Browser} vhost=${vhost} name=${name} kind="delayed" />` : html`<${Summary} exchange=${exchange} may=${may} />`}
  `;
  return html`<${Page} title=${name} vhost=${vhost} parent=${["Exchanges", "#/exchanges"]} badges=${live.data && html`<${Badge}>${live.data.type}<//>`}
    actions=${live.data && actions(live.data)}>${loaded(live, draw)}<//>`;
}
