// Exporting and importing definitions.

import { path, post, request, saveFile } from "../lib/api.js";
import { html } from "../lib/html.js";
import { loadVhosts, scope, vhosts } from "../lib/session.js";
import { showToast } from "../ui/dialog.js";
import { Choice, Field, Form } from "../ui/form.js";
import { Card, Page } from "../ui/parts.js";

const route = (/** @type {Values} */ values) =>
  values.text("vhost") ? path`definitions/${values.text("vhost")}` : "definitions";

/** @param {Values} values */
async function download(values) {
  saveFile("definitions.json", await (await request("GET", route(values))).blob());
}

/** @param {Values} values */
async function upload(values) {
  const file = /** @type {File} */ (values.data.get("file"));
  await post(route(values), file);
  await loadVhosts();
  showToast(`Imported ${file.name}.`);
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
        <${Form} submit=${upload} verb="Import">
          <${Field} label="File" name="file" type="file" accept=".json,application/json" required />
          ${vhostChoice("Into", "The vhosts that the file names")}
          <p class="muted">It adds and replaces, and deletes nothing. If any entry cannot be honoured, nothing changes.</p>
        <//>
      <//>
    </div>
  <//>`;
