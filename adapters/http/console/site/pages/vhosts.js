// The list of vhosts, and one vhost.

import { deleting, get, getToChange, path, putting } from "../lib/api.js";
import { count, rate, waiting } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import { DepthChart, RatesChart, useSamplesQuery } from "../ui/chart.js";
import { Check, Choice, Field, NewName } from "../ui/form.js";
import { Badge, Button, Card, link, loaded, Page } from "../ui/parts.js";
import { askToChange, askToDelete, showError } from "../ui/question.js";
import { numberColumn, Listing } from "../ui/table.js";
import { Limits, Permissions } from "./permissions.js";

/** @type {(existing?: Vhost, version?: string) => void} */
function edit(existing, version) {
  const body = html`
    ${!existing && html`<${NewName} />`}
    <${Field} label="Description" name="description" value=${existing?.description} />
    <${Choice} label="Default queue type" name="type" options=${["classic", "quorum", "stream"]} value=${existing?.default_queue_type} />
    <${Check} label="Protect it from deletion" name="protected" checked=${existing?.protected_from_deletion} />
  `;
  const nameOf = (/** @type {Values} */ values) => existing?.name ?? values.text("name");
  const spec = (/** @type {Values} */ values) => ({
    description: values.text("description"),
    default_queue_type: values.text("type"),
    protected_from_deletion: values.flag("protected"),
  });
  askToChange({
    title: existing ? `Change ${existing.name}` : "Add a vhost",
    verb: existing ? "Save" : "Add vhost",
    isEdit: !!existing,
    body,
    change: (values) => putting(path`vhosts/${nameOf(values)}`, spec(values), existing ? version : null),
    said: (_, values) => `${existing ? "Changed" : "Added"} the vhost ${nameOf(values)}.`,
  });
}

export function Vhosts() {
  /** @type {Column<Vhost>[]} */
  const columns = [
    { title: "Name", sort: "name", cell: ({ name }) => link(to.vhost(name), name) },
    { title: "Description", cell: (vhost) => vhost.description },
    { title: "Default queue type", cell: (vhost) => vhost.default_queue_type },
    { title: "Ready", sort: "messages_ready", kind: "number", cell: (vhost) => count(waiting(vhost)) },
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
  const query = useSamplesQuery();
  /** @type {Live<Vhost>} */
  const live = useLive((signal) => get(route, query, signal), [name, query.lengths_age]);
  const destroy = () =>
    askToDelete({
      title: `Delete the vhost “${name}”?`,
      verb: "Delete vhost",
      change: deleting(route),
      said: () => `Deleted the vhost ${name}.`,
      leaveTo: "#/vhosts",
    });
  const actions = html`
    <${Button} icon="pencil" onClick=${() => getToChange(route).then(([vhost, version]) => edit(vhost, version), showError)}>Change<//>
    ${!live.data?.protected_from_deletion && html`<${Button} icon="trash" kind="danger" onClick=${destroy}>Delete<//>`}
  `;
  const of = { vhost: name };
  const draw = (/** @type {Vhost} */ vhost) => html`
    <div class="columns"><${RatesChart} of=${vhost} /><${DepthChart} of=${vhost} /></div>
    <${Permissions} list="permissions" of=${of} /><${Permissions} list="topic-permissions" of=${of} /><${Limits} of=${of} />
  `;
  return html`<${Page} title=${name} parent=${["Vhosts", "#/vhosts"]} about=${live.data?.description} actions=${live.data && actions}
    badges=${live.data?.protected_from_deletion && html`<${Badge} tone="good">protected<//>`}>${loaded(live, draw)}<//>`;
}
