// Browses and searches messages. Looking changes nothing, and the list holds still until it is asked to move.

import { queryString } from "../lib/api.js";
import { count, dateTime, plural } from "../lib/format.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { refresh } from "../lib/live.js";
import { currentRoute, updateQuery } from "../lib/router.js";
import { Badge, Button, clientLink, Failure, Icon, when } from "../ui/parts.js";
import { Table } from "../ui/table.js";
import { Actions, hasActions } from "./actions.js";
import { preview } from "./body.js";
import { causeOf, Detail } from "./detail.js";
import { isDead, isDelayed, PAGE_SIZE, usePage } from "./source.js";

/** @typedef {import("./source.js").Source} Source */

/** @type {Record<string, [string, string, string]>} By the API's name: a title, an example, and the start of a clause. */
const SEARCHES = {
  search: ["Body contains", "Search the bodies", "whose body contains"],
  text: ["Body has exactly", "With this letter case and spacing", "whose body has exactly"],
  message_id: ["Message id", "The whole id", "whose id is"],
  header: ["Header", "name, or name=value", "with the header"],
  sql: ["SQL on headers", "region = 'eu' AND total > 100", "whose headers meet"],
  key: ["Key", "The whole key", "with the key"],
};

/** The choices of how far back to look: in minutes, or by position. */
const AGES = [
  ["", "Any time"],
  ["newest", `The newest ${PAGE_SIZE}`],
  ["1", "Last minute"],
  ["15", "Last 15 minutes"],
  ["60", "Last hour"],
  ["1440", "Last day"],
];

/** @param {{source: Source, query: Record<string, string>, setUnsent: (isUnsent: boolean) => void}} props */
function Search({ source, query, setUnsent }) {
  const [by, setBy] = useState("search");
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  useLayoutEffect(() => {
    if (Object.hasOwn(SEARCHES, query.by)) setBy(query.by);
    if (form.current) [form.current.q.value, form.current.minutes.value] = [query.q ?? "", query.minutes ?? ""];
    setUnsent(false);
  }, [query.by, query.q, query.minutes]);
  function submit(/** @type {SubmitEvent} */ event) {
    event.preventDefault();
    const { q, minutes } = Object.fromEntries(new FormData(/** @type {HTMLFormElement} */ (event.currentTarget)));
    const since = Number(minutes) ? Date.now() - Number(minutes) * 60_000 : null;
    updateQuery({ by: q && by, q: String(q), minutes: String(minutes ?? ""), since, at: null });
    setUnsent(false);
    refresh();
  }
  const kinds = Object.entries(SEARCHES).filter(([name]) => name !== "key" || source.kind === "topic");
  return html`<form class="toolbar" role="search" ref=${form} onSubmit=${submit} onInput=${() => setUnsent(true)}>
    <select aria-label="Search by" value=${by} onChange=${(/** @type {InputOf} */ event) => setBy(event.currentTarget.value)}>
      ${kinds.map(([name, [title]]) => html`<option value=${name}>${title}</option>`)}
    </select>
    <label class="filter grow">
      <${Icon} name="search" />
      <input type="search" name="q" data-filter aria-label="Search for" placeholder=${SEARCHES[by][1]}
        autocomplete="off" spellcheck=${false} />
    </label>
    <select name="minutes" aria-label="Arrived" disabled=${by === "key"}>
      ${AGES.map(([minutes, title]) => html`<option value=${minutes}>${title}</option>`)}
    </select>
    <${Button} type="submit">Search<//>
  </form>`;
}

/** @param {Source} source */
export function Browser(source) {
  const { query, route } = currentRoute.use();
  /** @type {Query} */
  const selection = {
    ...(query.q && Object.hasOwn(SEARCHES, query.by) && { [query.by]: query.q }),
    ...(query.minutes === "newest" && { last: PAGE_SIZE }),
    ...(query.since && { since: Number(query.since) }),
  };
  const [isUnsent, setUnsent] = useState(false);
  const clauses = [
    query.q && Object.hasOwn(SEARCHES, query.by) && `${SEARCHES[query.by][2]} “${query.q}”`,
    query.since && `that arrived since ${dateTime(Number(query.since))}`,
  ];
  // Back closes an open message, and the next Back leaves the page.
  const open = (/** @type {string | null} */ at) =>
    !at && history.state?.isStep ? history.back() : updateQuery({ at }, { isStep: !!at && !query.at });
  function escape(/** @type {KeyboardEvent} */ { key, currentTarget }) {
    if (key !== "Escape" || !query.at) return;
    /** @type {HTMLElement | null} */ (
      /** @type {Element} */ (currentTarget).querySelector("tr[aria-current=true] a")
    )?.focus();
    open(null);
  }
  return html`<div class="browser ${query.at ? "split" : ""}" onKeyDown=${escape}>
    <section class="card" aria-label="Messages">
      <${Search} source=${source} query=${query} setUnsent=${setUnsent} />
      <${Results} key=${JSON.stringify(selection)} source=${source} selection=${selection} at=${query.at} open=${open}
        described=${clauses.filter(Boolean).join(" and ")} isUnsent=${isUnsent}
        href=${(/** @type {string} */ at) => `#/${route}${queryString({ ...query, at })}`} />
    </section>
    ${query.at && html`<${Detail} key=${query.at} source=${source} position=${query.at} close=${() => open(null)} />`}
  </div>`;
}

/**
 * @param {object} props
 * @param {Source} props.source
 * @param {Query} props.selection
 * @param {string} props.described the selection in words
 * @param {boolean} props.isUnsent the search in the form is not the one that the list shows
 * @param {string} [props.at]
 * @param {(at: string) => void} props.open
 * @param {(at: string) => string} props.href
 */
function Results({ source, selection, described, isUnsent, at, open, href }) {
  const [cursors, setCursors] = useState(/** @type {string[]} */ ([]));
  const { messages, next, scanned, as_of, isSearching, error, stop } = usePage(source, selection, cursors.at(-1));
  const [ticks, setTicks] = useState(/** @type {string[] | "all"} */ ([]));
  useLayoutEffect(() => setTicks([]), [messages.length === 0, as_of, isUnsent]);
  const isEmptied = messages.length === 0 && !isSearching && !next && !error && cursors.length > 0;
  useLayoutEffect(() => void (isEmptied && setCursors(cursors.slice(0, -1))), [isEmptied]);
  const ticked = messages.filter(({ position }) => ticks === "all" || ticks.includes(position));
  const [isFull, isSearch] = [ticked.length === messages.length, Object.keys(selection).length > 0];
  const choose = (/** @type {Message[]} */ some) => setTicks(some.map(({ position }) => position));
  const toggle = (/** @type {Message} */ own) =>
    choose(ticked.includes(own) ? ticked.filter((other) => other !== own) : [...ticked, own]);
  function show(/** @type {MouseEvent} */ event, /** @type {string} */ position) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    open(position);
  }
  const some = (/** @type {(message: Message) => unknown} */ has) => messages.some(has);
  // A message that is sent to a queue or a topic by name has that name as its routing key.
  const keyOf = (/** @type {Message} */ { keys, exchange, routing_key }) =>
    keys?.join(" ") ?? (exchange ? routing_key : "");
  /** @type {(Column<Message> | false)[]} */
  const columns = [
    hasActions(source) && {
      title: html`<input type="checkbox" aria-label="Choose this page" checked=${isFull} onChange=${() => choose(isFull ? [] : messages)} />`,
      kind: "tick",
      cell: (own) =>
        html`<input type="checkbox" aria-label="Choose ${own.position}" checked=${ticked.includes(own)} onChange=${() => toggle(own)} />`,
    },
    {
      title: "Position",
      kind: "whole",
      cell: ({ position }) =>
        html`<a href=${href(position)} onClick=${(/** @type {MouseEvent} */ event) => show(event, position)}>${position}</a>`,
    },
    {
      title: isDelayed(source) ? "Due" : "Arrived",
      kind: "whole",
      cell: (own) => when(own.due_at ?? own.arrived_at),
    },
    some(({ state }) => state !== "ready" && state !== "delayed") && {
      title: "State",
      cell: ({ state }) =>
        html`<${Badge} tone=${state === "ready" ? undefined : state === "damaged" ? "bad" : "warn"}>${state}<//>`,
    },
    !at &&
      some((own) => own.holder) && {
        title: "Held by",
        kind: "whole",
        cell: (own) => own.holder && clientLink(own.holder.connection),
      },
    some((own) => own.attempts) && { title: "Attempts", kind: "number", cell: (own) => count(own.attempts) },
    !at &&
      some((own) => own.dead_letter) && {
        title: "Given up in",
        kind: "whole",
        cell: ({ dead_letter: from }) =>
          from && html`${from.topic} <span class="muted">${from.group && `by ${from.group}`}</span>`,
      },
    some((own) => own.death) && {
      title: "Died",
      kind: "whole",
      cell: (own) =>
        own.death &&
        (isDead(source, own)
          ? html`<${Badge} tone="bad">${causeOf(own.death)[0]}<//> ${!at && html`<span class="muted">in</span> ${own.death.queue}`}`
          : html`<span class="muted">here, and came back</span>`),
    },
    !at &&
      some((own) => own.properties.message_id) && {
        title: "Id",
        kind: "whole",
        cell: (own) => own.properties.message_id,
      },
    !at && some((own) => own.tag) && { title: "Tag", kind: "whole", cell: (own) => own.tag },
    !at && some(keyOf) && { title: "Key", kind: "whole", cell: keyOf },
    { title: "Body", kind: "fill", cell: preview },
  ];
  const mayWiden =
    isFull && ticks !== "all" && (next || cursors.length > 0) && !selection.last && !selection.key && !isUnsent;
  const everything = isSearch ? "all that match" : `all in ${source.name}`;
  const nothing = isSearching
    ? "Searching…"
    : next
      ? "None found so far."
      : isSearch
        ? "No message matches."
        : "There are no messages.";
  return html`
    ${
      error
        ? html`<${Failure} error=${error} />`
        : html`<${Table} columns=${columns} rows=${messages} empty=${nothing} identify=${(/** @type {Message} */ own) => own.position}
          isCurrent=${(/** @type {Message} */ own) => own.position === at} />`
    }
    ${
      ticked.length > 0 &&
      html`<div class="toolbar chosen" role="toolbar" aria-label="Chosen messages">
      <strong>${ticks === "all" ? `Chosen: ${everything}` : `${count(ticked.length)} chosen`}</strong>
      ${mayWiden && html`<${Button} kind="quiet" onClick=${() => setTicks("all")}>Choose ${everything}<//>`}
      <span class="grow"></span>
      <${Actions} source=${source} chosen=${ticks === "all" ? { selection, described } : { messages: ticked, asOf: as_of }}
          mayBeDead=${ticks === "all" || ticked.some((own) => isDead(source, own))} />
    </div>`
    }
    <footer class="pager">
      <span class="muted" role="status">
        ${cursors.length > 0 && `Page ${count(cursors.length + 1)}: `}${plural(messages.length, "message")}${isSearch && ` of ${count(scanned)} searched`}
      </span>
      ${isSearching && next && scanned > 0 && html`<${Button} onClick=${stop}>Stop searching<//>`}
      <${Button} icon="rotate-ccw" label="Load again" onClick=${refresh} />
      <${Button} icon="chevron-left" label="Previous page" disabled=${cursors.length === 0} onClick=${() => setCursors(cursors.slice(0, -1))} />
      <${Button} icon="chevron-right" label="Next page" disabled=${!next || isSearching} onClick=${() => next && setCursors([...cursors, next])} />
    </footer>
  `;
}
