// Publishing a message, and showing where it went.

import { path, post } from "../lib/api.js";
import { html, useState } from "../lib/html.js";
import { exchangeName, currentRoute } from "../lib/router.js";
import { defaultVhost } from "../lib/session.js";
import { explain, RoutedQueues, Steps } from "../routing/explanation.js";
import { Check, Field, Form, NameField, Pairs, VhostChoice } from "../ui/form.js";
import { Card, Empty, Notice, Page } from "../ui/parts.js";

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

/** @param {Values} values */
async function publish(values) {
  const [vhost, exchange, routing_key] = ["vhost", "exchange", "key"].map(values.text);
  const [headers, file] = [values.table("headers"), /** @type {File} */ (values.data.get("file"))];
  const given = Object.keys(PROPERTIES).filter(values.text);
  const { routed } = await post(path`exchanges/${vhost}/${exchangeName(exchange)}/publish`, {
    routing_key,
    ...(file.name ? { payload: await base64(file), payload_encoding: "base64" } : { payload: values.text("body") }),
    properties: {
      ...Object.fromEntries(given.map((name) => [name, values.text(name)])),
      delivery_mode: values.flag("persistent") ? 2 : 1,
      headers,
    },
  });
  // The message is published, so a failure to explain its route must not look like a failure to publish.
  const way = await explain(vhost, exchange, routing_key, headers).catch(() => undefined);
  return { vhost, routed, way: way?.queues.length === 0 && routed ? undefined : way };
}

/** @param {Awaited<ReturnType<typeof publish>>} outcome */
const report = ({ vhost, routed, way }) =>
  way
    ? html`<${RoutedQueues} vhost=${vhost} of=${way} isPast /><${Steps} vhost=${vhost} of=${way} />`
    : html`<${Notice} tone=${routed ? "good" : "warn"}>${routed ? "Published." : "It reached no queue, and was dropped."}<//>`;

export function Publish() {
  const { query } = currentRoute.use();
  const [vhost, setVhost] = useState(query.vhost ?? defaultVhost());
  const [outcome, setOutcome] = useState(/** @type {View} */ (null));
  async function submit(/** @type {Values} */ values) {
    setOutcome(null);
    setOutcome(report(await publish(values)));
  }
  return html`<${Page} title="Publish">
    <div class="columns">
      <${Card}>
        <${Form} submit=${submit} verb="Publish">
          <${VhostChoice} value=${vhost} onChange=${(/** @type {InputOf} */ event) => setVhost(event.currentTarget.value)} />
          <div class="columns">
            <${NameField} label="Exchange" name="exchange" route=${path`exchanges/${vhost}`} value=${query.exchange} placeholder="The default exchange" />
            <${Field} label="Routing key" name="key" value=${query.key} hint="On the default exchange, a queue's name." />
          </div>
          <${Field} label="Body" name="body" rows="8" class="mono" />
          <${Pairs} label="Headers" noun="header" name="headers" known=${{ "x-delay": "60000" }} />
          <${Check} label="Persistent" hint="survives a restart in a durable queue" name="persistent" checked />
          <details>
            <summary>Properties, or a body from a file</summary>
            <div class="columns">${Object.entries(PROPERTIES).map(([name, label]) => html`<${Field} label=${label} name=${name} />`)}</div>
            <${Field} label="File" name="file" type="file" hint="It is sent byte for byte, in place of the text above." />
          </details>
        <//>
      <//>
      <div class="stack">${outcome ?? html`<${Empty} icon="send">Once it is published, this shows where it went.<//>`}</div>
    </div>
  <//>`;
}
