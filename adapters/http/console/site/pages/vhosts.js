// The list of vhosts, and one vhost.

import { ensureNew, get, path, put, remove } from "../lib/api.js";
import { rate } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { loadVhosts } from "../lib/session.js";
import { DepthChart, RatesChart } from "../ui/chart.js";
import { confirmAction, confirmDelete } from "../ui/dialog.js";
import { Check, Choice, Field } from "../ui/form.js";
import { Badge, Button, Card, link, loaded, Page } from "../ui/parts.js";
import { numberColumn, Listing } from "../ui/table.js";
import { Limits, Permissions } from "./permissions.js";

/** @param {Vhost} [existing] */
function edit(existing) {
  const body = html`
    ${!existing && html`<${Field} label="Name" name="name" required />`}
    <${Field} label="Description" name="description" value=${existing?.description} />
    <${Choice} label="Default queue type" name="type" options=${["classic", "quorum", "stream"]} value=${existing?.default_queue_type} />
    <${Check} label="Protect it from deletion" name="protected" checked=${existing?.protected_from_deletion} />
  `;
  async function act(/** @type {Values} */ values) {
    const name = existing?.name ?? values.text("name");
    if (!existing) await ensureNew(path`vhosts/${name}`, `the vhost ${name}`);
    await put(path`vhosts/${name}`, {
      description: values.text("description"),
      default_queue_type: values.text("type"),
      protected_from_deletion: values.flag("protected"),
    });
    await loadVhosts();
    return `${existing ? "Changed" : "Added"} the vhost ${name}.`;
  }
  confirmAction({
    title: existing ? `Change ${existing.name}` : "Add a vhost",
    verb: existing ? "Save" : "Add vhost",
    body,
    act,
  });
}

export function Vhosts() {
  /** @type {Column<Vhost>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: ({ name }) => link(to.vhost(name), name) },
    { title: "Description", cell: (vhost) => vhost.description },
    { title: "Default queue type", cell: (vhost) => vhost.default_queue_type },
    numberColumn("Ready", "messages_ready"),
    numberColumn("Unacked", "messages_unacknowledged"),
    numberColumn("In", "message_stats.publish_details.rate", rate),
    numberColumn("Out", "message_stats.deliver_get_details.rate", rate),
  ];
  return html`<${Page} title="Vhosts" actions=${html`<${Button} icon="plus" kind="solid" onClick=${() => edit()}>Add vhost<//>`}>
    <${Card}><${Listing} route="vhosts" columns=${columns} noun="vhosts" empty="There are no vhosts." /><//>
  <//>`;
}

/** @param {{names: string[]}} props */
export function Vhost({ names: [name] }) {
  const route = path`vhosts/${name}`;
  /** @type {Live<Vhost>} */
  const live = useLive((signal) => get(route, {}, signal), [name]);
  const consequence = "All its queues, messages, exchanges and policies go with it. This cannot be undone.";
  const destroy = () => confirmDelete("vhost", name, consequence, () => remove(route).then(loadVhosts), "#/vhosts");
  const actions = html`
    <${Button} icon="pencil" onClick=${() => edit(live.data)}>Change<//>
    <${Button} icon="trash" kind="danger" onClick=${destroy}>Delete<//>
  `;
  const of = { vhost: name };
  const draw = (/** @type {Vhost} */ vhost) => html`
    <div class="columns"><${RatesChart} id=${route} of=${vhost} /><${DepthChart} id=${route} of=${vhost} /></div>
    <${Permissions} list="permissions" of=${of} /><${Permissions} list="topic-permissions" of=${of} /><${Limits} of=${of} />
  `;
  return html`<${Page} title=${name} parent=${["Vhosts", "#/vhosts"]} about=${live.data?.description} actions=${live.data && actions}
    badges=${live.data?.protected_from_deletion && html`<${Badge} tone="good">protected<//>`}>${loaded(live, draw)}<//>`;
}
