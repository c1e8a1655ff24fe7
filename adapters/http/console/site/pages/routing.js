// The routing page: a vhost's diagram, and explaining a message's route.

import { path } from "../lib/api.js";
import { count } from "../lib/format.js";
import { html, useMemo, useState } from "../lib/html.js";
import { parseInput } from "../lib/json.js";
import { refresh, useLive } from "../lib/live.js";
import { currentRoute, updateQuery } from "../lib/router.js";
import { singleVhost } from "../lib/session.js";
import { explain, RoutedQueues, Steps } from "../routing/explanation.js";
import { idOf, loadGraph, neighbourhood } from "../routing/graph.js";
import { Picture } from "../routing/picture.js";
import { Field, Form, NameField, Pairs } from "../ui/form.js";
import { Button, Card, Empty, loaded, Page } from "../ui/parts.js";
import { Filter } from "../ui/table.js";

/**
 * The nodes that a message passes, and a test for them and for the edges between them.
 * @param {Explanation} explanation
 */
function pathOf({ queues, steps }) {
  const nodes = [...steps.map((step) => idOf("exchange", step.exchange)), ...queues.map((name) => idOf("queue", name))];
  const edges = steps.flatMap(({ exchange, bindings, alternate }) => {
    const matched = bindings.filter((binding) => binding.matched);
    const ends = matched.map((binding) => idOf(binding.destination_type, binding.destination));
    return [...ends, ...(alternate ? [idOf("exchange", alternate)] : [])].map(
      (to) => `${idOf("exchange", exchange)}\n${to}`,
    );
  });
  const all = new Set([...nodes, ...edges]);
  return {
    nodes,
    lit: (/** @type {string} */ from, /** @type {string | undefined} */ to) => all.has(to ? `${from}\n${to}` : from),
  };
}

/** @param {{vhost: string, graph: import("../routing/graph.js").Graph, query: Record<string, string>, tried?: Explanation}} props */
function Diagram({ vhost, graph, query: { name, queue, exchange }, tried }) {
  const way = useMemo(() => tried && pathOf(tried), [tried]);
  const part = useMemo(() => {
    if (way) return neighbourhood(graph, way.nodes);
    if (queue || exchange) return neighbourhood(graph, [queue ? idOf("queue", queue) : idOf("exchange", exchange)]);
    const named =
      name && [...graph.nodes.values()].filter((node) => node.name.toLowerCase().includes(name.toLowerCase()));
    return neighbourhood(graph, named ? named.map(({ id }) => id) : null);
  }, [graph, name, queue, exchange, way]);
  if (part.nodes.size === 0) {
    const nothing = "Nothing is bound yet. Each queue is reached by its name, through the default exchange.";
    return html`<${Empty} icon="workflow">${name || queue || exchange ? "Nothing has that in its name." : nothing}<//>`;
  }
  return html`<${Picture} vhost=${vhost} graph=${part} lit=${way?.lit} />
    ${
      part.omitted > 0 &&
      html`<footer class="pager"><span class="muted">${count(part.omitted)} more do not fit. Filter by name to see them.</span></footer>`
    }`;
}

export function Routing() {
  const { query } = currentRoute.use();
  const vhost = singleVhost();
  const live = useLive((signal) => loadGraph(vhost, signal), [vhost], { once: true });
  const [tried, setTried] = useState(/** @type {Explanation | undefined} */ (undefined));
  async function submit(/** @type {Values} */ values) {
    setTried(undefined);
    const [message_id, correlation_id] = ["message_id", "correlation_id"].map((name) => values.text(name) || undefined);
    const properties = { headers: values.table("headers"), message_id, correlation_id };
    setTried(await explain(vhost, values.text("exchange"), values.text("key"), properties));
  }
  // A link from Publish brings its message along.
  const headers = parseInput(query.headers ?? "");
  function filter(/** @type {string} */ name) {
    setTried(undefined);
    updateQuery({ name, queue: null, exchange: null });
  }
  return html`<${Page} title="Routing" vhost=${vhost} about="How messages find their queues.">
    <${Card}>
      <div class="toolbar">
        <${Filter} label="Filter queues and exchanges" value=${query.name ?? query.queue ?? query.exchange ?? ""} onChange=${filter} />
        <span class="grow"></span>
        ${(tried || query.queue || query.exchange) && html`<${Button} onClick=${() => filter("")}>Show all<//>`}
        <${Button} icon="rotate-ccw" label="Load again" onClick=${refresh} />
      </div>
      ${loaded(live, (graph) => html`<${Diagram} vhost=${vhost} graph=${graph} query=${query} tried=${tried} />`)}
    <//>
    <div class="columns wide-last">
      <${Card} title="Try a message">
        <${Form} submit=${submit} verb="Explain" onInput=${() => setTried(undefined)}>
          <${NameField} label="Exchange" name="exchange" route=${path`exchanges/${vhost}`} value=${query.exchange} placeholder="The default exchange" />
          <${Field} label="Routing key" name="key" data-api="routing_key" value=${query.key} />
          <div class="columns">
            <${Field} label="Message id" name="message_id" value=${query.message_id} />
            <${Field} label="Correlation id" name="correlation_id" value=${query.correlation_id} />
          </div>
          <${Pairs} label="Headers" noun="header" name="headers" value=${typeof headers === "object" && headers ? headers : {}} />
        <//>
      <//>
      <div class="stack">
        ${
          tried
            ? html`<${RoutedQueues} vhost=${vhost} of=${tried} /><${Steps} vhost=${vhost} of=${tried} />`
            : html`<${Empty} icon="split">See which queues a message would reach, and why not the others. Nothing is published.<//>`
        }
      </div>
    </div>
  <//>`;
}
