// Policies and operator policies.

import { deleting, getToChange, path, putting } from "../lib/api.js";
import { plural, visible } from "../lib/format.js";
import { html } from "../lib/html.js";
import { hasTag, scoped } from "../lib/session.js";
import { Choice, Field, NewName, Pairs, VhostChoice } from "../ui/form.js";
import { Button, Card, code, Page, pairs, rowTools } from "../ui/parts.js";
import { askToChange, askToDelete, showError } from "../ui/question.js";
import { Listing, none, numberColumn, vhostColumn } from "../ui/table.js";
import { QUEUE_SETTINGS } from "./queues.js";

const QUEUES = ["queues", "classic_queues", "quorum_queues", "streams"];
const SETTINGS = { ...QUEUE_SETTINGS, "alternate-exchange": "unrouted", "federation-upstream-set": "all" };

/** @typedef {{list: string, noun: string, needs: Tag, targets: string[]}} Kind */

/** @type {Kind} */
const ORDINARY = { list: "policies", noun: "policy", needs: "policymaker", targets: ["all", "exchanges", ...QUEUES] };

/** @type {Kind} */
const OPERATOR = { list: "operator-policies", noun: "operator policy", needs: "administrator", targets: QUEUES };

/** @type {(kind: Kind, named: Named) => string} */
const routeOf = ({ list }, { vhost, name }) => path`${list}/${vhost}/${name}`;

/** @type {(kind: Kind, existing?: Policy, version?: string) => void} */
function edit(kind, existing, version) {
  const { noun, targets } = kind;
  const body = html`
    ${!existing && html`<${NewName} /><${VhostChoice} />`}
    <${Field} label="Pattern" name="pattern" data-api="pattern" class="mono" value=${existing?.pattern} required
      hint="A regular expression for the names that it applies to, such as ^orders" />
    <div class="columns">
      <${Choice} label="Applies to" name="targets" options=${targets} value=${existing?.["apply-to"]} />
      <${Field} label="Priority" name="priority" data-api="priority" type="number" value=${existing?.priority ?? 0} />
    </div>
    <${Pairs} label="Settings" noun="setting" name="definition" value=${existing?.definition} known=${SETTINGS} />
  `;
  const named = (/** @type {Values} */ values) =>
    existing ?? { vhost: values.text("vhost"), name: values.text("name") };
  function change(/** @type {Values} */ values) {
    const definition = values.table("definition");
    if (Object.keys(definition).length === 0) throw new Error("Add at least one setting");
    const rule = {
      pattern: values.text("pattern"),
      "apply-to": values.text("targets"),
      priority: Number(values.text("priority")),
    };
    return putting(routeOf(kind, named(values)), { ...rule, definition }, existing ? version : null);
  }
  /** @type {(applied: {queues: number, exchanges: number}, values: Values) => string} */
  const said = ({ queues, exchanges }, values) =>
    `Saved the ${noun} ${named(values).name}. It applies to ${queues + exchanges ? `${plural(queues, "queue")} and ${plural(exchanges, "exchange")}` : "nothing yet"}.`;
  askToChange({
    title: existing ? `Change ${existing.name}` : `New ${noun}`,
    verb: "Preview",
    vhost: existing?.vhost,
    isEdit: !!existing,
    body,
    checks: true,
    change,
    said,
  });
}

/** @type {(kind: Kind, policy: Policy) => void} */
const destroy = (kind, policy) =>
  askToDelete({
    title: `Delete the ${kind.noun} “${policy.name}”?`,
    verb: `Delete ${kind.noun}`,
    vhost: policy.vhost,
    change: deleting(routeOf(kind, policy)),
    said: () => `Deleted the ${kind.noun} ${policy.name}.`,
  });

/** @type {(kind: Kind) => (Column<Policy> | false)[]} */
const columns = (kind) => [
  { title: "Name", sort: "name", cell: (policy) => visible(policy.name) },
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
        () => getToChange(routeOf(kind, policy)).then(([found, version]) => edit(kind, found, version), showError),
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
    <${Card}><${Listing} route=${scoped(ORDINARY.list)} columns=${columns(ORDINARY)} noun="policies" empty=${none("There are no policies.")} /><//>
    <${Card} title="Operator policies" actions=${addButton(OPERATOR)}>
      <${Listing} minor route=${scoped(OPERATOR.list)} columns=${columns(OPERATOR)} noun="operator policies"
        empty="There are none. They put bounds on what policies and clients ask for." />
    <//>
  <//>`;
