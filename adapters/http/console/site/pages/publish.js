// Publishing a message, and showing where it went.

import { path, posting, send, TIMEOUTS } from "../lib/api.js";
import { html, useState } from "../lib/html.js";
import { currentRoute, exchangeName, to } from "../lib/router.js";
import { singleVhost } from "../lib/session.js";
import { places } from "../routing/explanation.js";
import { Check, Field, Form, NameField, Pairs } from "../ui/form.js";
import { Card, Empty, link, Notice, Page } from "../ui/parts.js";

const PROPERTIES = {
  message_id: "Message id",
  content_type: "Content type",
  correlation_id: "Correlation id",
  reply_to: "Reply to",
  priority: "Priority",
  expiration: "Expires after (ms)",
};

/** @type {(file: File) => Promise<string>} */
const base64 = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).replace(/^.*;base64,|^data:$/, ""));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

/** @type {(vhost: string, values: Values) => Promise<Receipt>} */
async function publish(vhost, values) {
  const file = /** @type {File} */ (values.data.get("file"));
  const given = Object.keys(PROPERTIES).filter(values.text);
  const message = {
    routing_key: values.text("key"),
    ...(file.name ? { payload: await base64(file), payload_encoding: "base64" } : { payload: values.text("body") }),
    properties: {
      ...Object.fromEntries(given.map((name) => [name, values.text(name)])),
      delivery_mode: values.flag("persistent") ? 2 : 1,
      headers: values.table("headers"),
    },
  };
  const route = path`exchanges/${vhost}/${exchangeName(values.text("exchange"))}/publish`;
  return send({ ...posting(route, message), timeout: file.name ? TIMEOUTS.file : undefined });
}

/** @type {[Exclude<keyof Receipt, "routed">, Tone, string][]} */
const FATES = [
  ["queued", "good", "Published. It is in"],
  ["delayed", "good", "Published. It waits for its time in"],
  ["duplicate", "warn", "Its id was known, so it was dropped as a duplicate by"],
  ["refused", "bad", "For lack of room, it was refused by"],
  ["unknown", "bad", "No leader is within reach, so it may or may not be in"],
];

/** What each queue has done with the message, as the broker has reported it. */
function Outcome(/** @type {{vhost: string, receipt: Receipt, values: Values}} */ { vhost, receipt, values }) {
  const tried = Object.fromEntries(
    ["exchange", "key", "message_id", "correlation_id"].map((name) => [name, values.text(name)]),
  );
  return html`
    ${!receipt.routed && html`<${Notice} tone="warn">It reached no queue, and was dropped.<//>`}
    ${FATES.map(([fate, tone, text]) => receipt[fate].length > 0 && html`<${Notice} tone=${tone}>${text} ${places(vhost, receipt[fate])}<//>`)}
    <p>${link(to.routing(vhost, { ...tried, headers: JSON.stringify(values.table("headers")) }), "See how such a message is routed now")}</p>
  `;
}

export function Publish() {
  const [{ query }, vhost] = [currentRoute.use(), singleVhost()];
  const [outcome, setOutcome] = useState(/** @type {View} */ (null));
  async function submit(/** @type {Values} */ values) {
    setOutcome(null);
    setOutcome(html`<${Outcome} vhost=${vhost} receipt=${await publish(vhost, values)} values=${values} />`);
  }

  return html`<${Page} title="Publish" vhost=${vhost}>
    <div class="columns">
      <${Card}>
        <${Form} submit=${submit} verb="Publish">
          <div class="columns">
            <${NameField} label="Exchange" name="exchange" route=${path`exchanges/${vhost}`} value=${query.exchange} placeholder="The default exchange" />
            <${Field} label="Routing key" name="key" data-api="routing_key" value=${query.key} hint="On the default exchange, a queue's name." />
          </div>
          <${Field} label="Body" name="body" rows="8" class="mono" />
          <${Pairs} label="Headers" noun="header" name="headers" known=${{ "x-delay": "60000" }} />
          <${Check} label="Persistent" hint="survives a restart in a durable queue" name="persistent" checked />
          <details>
            <summary>Properties, or a body from a file</summary>
            <div class="columns">${Object.entries(PROPERTIES).map(([name, label]) => html`<${Field} label=${label} name=${name} data-api=${name} />`)}</div>
            <${Field} label="File" name="file" type="file" hint="It is sent byte for byte, in place of the text above." />
          </details>
        <//>
      <//>
      <div class="stack">${outcome ?? html`<${Empty} icon="send">Once it is published, this shows where it went.<//>`}</div>
    </div>
  <//>`;
}
