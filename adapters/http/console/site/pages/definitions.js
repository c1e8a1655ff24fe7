// Exporting and importing definitions.

import { impactOf, path, posting, request, saveFile, send, TIMEOUTS } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { farewell, scope, vhosts } from "../lib/session.js";
import { Choice, Field, Form } from "../ui/form.js";
import { Card, Page } from "../ui/parts.js";
import { ask } from "../ui/question.js";

const route = (/** @type {Values} */ values) =>
  values.text("vhost") ? path`definitions/${values.text("vhost")}` : "definitions";

/** @param {Values} values */
async function download(values) {
  const { text } = await request({ method: "GET", route: route(values), timeout: TIMEOUTS.file });
  saveFile("definitions.json", new Blob([text], { type: "application/json" }));
}

/** @param {Values} values */
function upload(values) {
  const file = /** @type {File} */ (values.data.get("file"));
  const change = posting(route(values), file);
  ask({
    title: `Import ${file.name}?`,
    verb: "Import",
    vhost: values.text("vhost") || undefined,
    look: ({ signal }) => impactOf(change, signal),
    async act(_, version) {
      const { entries, skipped } = await send({ ...change, version });
      const text = entries
        ? `Imported ${plural(entries, "definition")} from ${file.name}.`
        : `${file.name} defines nothing, so nothing has changed.`;
      // If the login has stopped working, the login page says why.
      farewell.set(`${text} It has changed your own user, so log in again.`);
      await send({ method: "GET", route: "whoami" }).then(
        () => farewell.set(""),
        (error) => error.status === 401 || farewell.set(""),
      );
      return skipped.length ? { text: `${text} These were passed over:`, details: skipped } : text;
    },
  });
}

/** @type {(label: string, all: string) => View} */
const vhostChoice = (label, all) =>
  html`<${Choice} label=${label} name="vhost" options=${[["", all], ...vhosts.value]} value=${scope.value} />`;

export const Definitions = () =>
  html`<${Page} title="Definitions" about="Queues, exchanges, bindings, users and policies as one file, in RabbitMQ's format. It holds no messages.">
    <div class="columns">
      <${Card} title="Export">
        <${Form} submit=${download} verb="Download">
          ${vhostChoice("From", "The whole broker")}
          <p class="muted">The file has the passwords of links, and the whole broker's also users' hashes and secrets. Keep it private.</p>
        <//>
      <//>
      <${Card} title="Import">
        <${Form} submit=${upload} verb="Check the file">
          <${Field} label="File" name="file" type="file" accept=".json,application/json" required />
          ${vhostChoice("Into", "The vhosts that the file names")}
          <p class="muted">It adds and replaces. You first see what it replaces, and any messages that its policies would drop. If any entry cannot be honoured, nothing changes.</p>
        <//>
      <//>
    </div>
  <//>`;
