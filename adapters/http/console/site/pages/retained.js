// Retained MQTT messages: the last one of each topic, which new subscribers get.

import { get, path, posting } from "../lib/api.js";
import { bytes, count, plural, visible } from "../lib/format.js";
import { html, useLayoutEffect, useState } from "../lib/html.js";
import { refresh, useLive } from "../lib/live.js";
import { currentRoute, updateQuery } from "../lib/router.js";
import { singleVhost, useRights } from "../lib/session.js";
import { Body, preview } from "../messages/body.js";
import { openDialog } from "../ui/dialog.js";
import { Button, Card, code, loaded, Page, when } from "../ui/parts.js";
import { askToChange } from "../ui/question.js";
import { Filter, Table } from "../ui/table.js";

const PAGE_SIZE = 50;
const SHOWN_BYTES = 16 << 10;
const MAX_NAMED = 10;

/** The broker searches a second at a time. */
async function fill(/** @type {string} */ vhost, /** @type {Query} */ query, /** @type {AbortSignal} */ signal) {
  /** @type {RetainedMessage[]} */
  const messages = [];
  let { from } = query;
  do {
    const asked = { ...query, from, limit: PAGE_SIZE - messages.length, truncate: SHOWN_BYTES };
    const page = await get(path`mqtt/retained/${vhost}`, asked, signal);
    messages.push(...page.messages);
    from = page.next;
  } while (from && messages.length < PAGE_SIZE);
  return { messages, next: /** @type {string | null} */ (from) };
}

/** @type {(vhost: string, chosen: RetainedMessage[]) => void} */
const destroy = (vhost, chosen) =>
  askToChange({
    title: `Delete ${plural(chosen.length, "retained message")}?`,
    verb: "Delete",
    vhost,
    danger: true,
    body: html`<ul class="effects">
        ${chosen.slice(0, MAX_NAMED).map(({ topic }) => html`<li>${code(topic)}</li>`)}
        ${chosen.length > MAX_NAMED && html`<li>and ${count(chosen.length - MAX_NAMED)} more</li>`}
      </ul>
      <p>New subscribers no longer get them, and present ones are not told. One that has been replaced meanwhile stays.</p>`,
    change: () =>
      posting(path`mqtt/retained/${vhost}/delete`, {
        messages: Object.fromEntries(chosen.map((own) => [own.topic, own.version])),
      }),
    said({ done, skipped }) {
      const text = `Deleted ${plural(done, "retained message")}.`;
      return skipped.changed ? { text, details: [`${count(skipped.changed)} had changed since, and stayed`] } : text;
    },
  });

export function Retained() {
  const [{ name: search = "" }, vhost] = [currentRoute.use().query, singleVhost()];
  const [starts, setStarts] = useState(/** @type {string[]} */ ([]));
  const [ticked, setTicked] = useState(/** @type {RetainedMessage[]} */ ([]));
  const live = useLive(
    (signal) => fill(vhost, { search: search.trim(), from: starts.at(-1) }, signal),
    [search, starts.at(-1)],
    { once: true },
  );
  const mayDelete = useRights(vhost, { exchange: "amq.topic" }).write;
  useLayoutEffect(() => {
    setTicked([]);
    if (live.data?.messages.length === 0) setStarts(starts.slice(0, -1));
  }, [live.data]);

  /** @param {Awaited<ReturnType<typeof fill>>} page */
  function draw({ messages, next }) {
    const isFull = ticked.length === messages.length;
    const toggle = (/** @type {RetainedMessage} */ own) =>
      setTicked(ticked.includes(own) ? ticked.filter((other) => other !== own) : [...ticked, own]);
    const show = (/** @type {RetainedMessage} */ own) => openDialog(own.topic, html`<${Body} message=${own} />`);
    /** @type {(Column<RetainedMessage> | false)[]} */
    const columns = [
      !!mayDelete && {
        title: html`<input type="checkbox" aria-label="Choose this page" checked=${isFull} onChange=${() => setTicked(isFull ? [] : messages)} />`,
        kind: "tick",
        cell: (own) =>
          html`<input type="checkbox" aria-label="Choose ${own.topic}" checked=${ticked.includes(own)} onChange=${() => toggle(own)} />`,
      },
      {
        title: "Topic",
        kind: "whole",
        cell: (own) => html`<button class="link" onClick=${() => show(own)}>${visible(own.topic)}</button>`,
      },
      { title: "Size", kind: "number", cell: (own) => bytes(own.payload_bytes) },
      messages.some((own) => own.expires_at) && {
        title: "Expires",
        kind: "whole",
        cell: (own) => own.expires_at && when(own.expires_at),
      },
      { title: "Body", kind: "fill", cell: (own) => preview({ ...own, payload: own.payload.slice(0, 200) }) },
    ];
    return html`
      <${Table} columns=${columns} rows=${messages} empty=${search ? "No retained message matches." : "No message is retained."} />
      ${
        ticked.length > 0 &&
        html`<div class="toolbar chosen" role="toolbar" aria-label="Chosen messages">
          <strong class="grow">${count(ticked.length)} chosen</strong>
          <${Button} icon="trash" kind="danger" onClick=${() => destroy(vhost, ticked)}>Delete<//>
        </div>`
      }
      <footer class="pager">
        <span class="muted">${starts.length > 0 && `Page ${count(starts.length + 1)}: `}${plural(messages.length, "message")}</span>
        <${Button} icon="rotate-ccw" label="Load again" onClick=${refresh} />
        <${Button} icon="chevron-left" label="Previous page" disabled=${starts.length === 0} onClick=${() => setStarts(starts.slice(0, -1))} />
        <${Button} icon="chevron-right" label="Next page" disabled=${!next} onClick=${() => next && setStarts([...starts, next])} />
      </footer>
    `;
  }

  function filter(/** @type {string} */ name) {
    setStarts([]);
    updateQuery({ name });
  }
  return html`<${Page} title="Retained" vhost=${vhost} about="The last MQTT message of each topic that was sent with the retain flag.">
    <${Card}>
      <div class="toolbar"><${Filter} label="Search topics and bodies" value=${search} onChange=${filter} /></div>
      ${loaded(live, draw)}
    <//>
  <//>`;
}
