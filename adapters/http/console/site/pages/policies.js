// Policies and operator policies.

import { ensureNew, path, put, remove } from "../lib/api.js";
import { html } from "../lib/html.js";
import { hasTag, scoped } from "../lib/session.js";
import { confirmAction, confirmDelete } from "../ui/dialog.js";
import { Choice, Field, Pairs, VhostChoice } from "../ui/form.js";
import { Button, Card, code, Page, pairs, rowTools } from "../ui/parts.js";
import { numberColumn, Listing, vhostColumn } from "../ui/table.js";
import { QUEUE_SETTINGS } from "./queues.js";

const QUEUES = ["queues", "classic_queues", "quorum_queues", "streams"];
const SETTINGS = { ...QUEUE_SETTINGS, "alternate-exchange": "unrouted", "federation-upstream-set": "all" };

/** @typedef {{list: string, noun: string, needs: Tag, targets: string[]}} Kind */

/** @type {Kind} */
const ORDINARY = { list: "policies", noun: "policy", needs: "policymaker", targets: ["all", "exchanges", ...QUEUES] };

/** @type {Kind} */
const OPERATOR = { list: "operator-policies", noun: "operator policy", needs: "administrator", targets: QUEUES };

/** @type {(kind: Kind, existing?: Policy) => void} */
function edit({ list, noun, targets }, existing) {
  const body = html`
    ${!existing && html`<${Field} label="Name" name="name" required /><${VhostChoice} />`}
    <${Field} label="Pattern" name="pattern" class="mono" value=${existing?.pattern} required
      hint="A regular expression for the names that it applies to, such as ^orders" />
    <div class="columns">
      <${Choice} label="Applies to" name="targets" options=${targets} value=${existing?.["apply-to"]} />
      <${Field} label="Priority" name="priority" type="number" value=${existing?.priority ?? 0} />
    </div>
    <${Pairs} label="Settings" noun="setting" name="definition" value=${existing?.definition} known=${SETTINGS} />
  `;
  async function act(/** @type {Values} */ values) {
    const { vhost, name } = existing ?? { vhost: values.text("vhost"), name: values.text("name") };
    const route = path`${list}/${vhost}/${name}`;
    if (!existing) await ensureNew(route, `the ${noun} ${name}`);
    await put(route, {
      pattern: values.text("pattern"),
      "apply-to": values.text("targets"),
      priority: Number(values.text("priority")),
      definition: values.table("definition"),
    });
    return `The ${noun} ${name} applies now.`;
  }
  confirmAction({
    title: existing ? `Change ${existing.name}` : `New ${noun}`,
    verb: existing ? "Save" : `Add ${noun}`,
    body,
    act,
  });
}

/** @type {(kind: Kind, policy: Policy) => void} */
const destroy = ({ list, noun }, { vhost, name }) =>
  confirmDelete(noun, name, "What it applies to loses its settings at once.", () =>
    remove(path`${list}/${vhost}/${name}`),
  );

/** @type {(kind: Kind) => (Column<Policy> | false)[]} */
const columns = (kind) => [
  { title: "Name", sort: "name", cell: (policy) => policy.name },
  vhostColumn(),
  { title: "Pattern", cell: (policy) => code(policy.pattern) },
  { title: "Applies to", cell: (policy) => policy["apply-to"] },
  { title: "Settings", cell: (policy) => pairs(policy.definition) },
  numberColumn("Priority", "priority"),
  hasTag(kind.needs) && {
    title: "Actions",
    kind: "tools",
    cell: (policy) =>
      rowTools(
        policy.name,
        () => edit(kind, policy),
        () => destroy(kind, policy),
      ),
  },
];

/** @type {(kind: Kind, look?: string) => View} */
const addButton = (kind, look) =>
  hasTag(kind.needs) && html`<${Button} icon="plus" kind=${look} onClick=${() => edit(kind)}>Add ${kind.noun}<//>`;

export const Policies = () =>
  html`<${Page} title="Policies" about="Of the policies that match a name, the one with the highest priority applies."
    actions=${addButton(ORDINARY, "solid")}>
    <${Card}><${Listing} route=${scoped(ORDINARY.list)} columns=${columns(ORDINARY)} noun="policies" empty="There are no policies." /><//>
    <${Card} title="Operator policies" actions=${addButton(OPERATOR)}>
      <${Listing} minor route=${scoped(OPERATOR.list)} columns=${columns(OPERATOR)} noun="operator policies"
        empty="There are none. They put bounds on what policies and clients ask for." />
    <//>
  <//>`;
