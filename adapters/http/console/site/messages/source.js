// Where the browser's messages come from.

import { get, path } from "../lib/api.js";
import { useEffect, useRef, useState } from "../lib/html.js";
import { changes } from "../lib/live.js";

export const PAGE_SIZE = 50;
const PREVIEW_BYTES = 200;

/**
 * `mayPublish` is about the default exchange for a queue, and about the topic itself for its delayed messages.
 * @typedef {Named & {kind: "queue" | "stream" | "topic" | "delayed" | "delayed-in-topic", mayPublish?: boolean}} Source
 */

export const isDelayed = (/** @type {Source} */ { kind }) => kind.startsWith("delayed");

/** @param {Source} source */
export function routeOf(source) {
  const list = { delayed: "exchanges", "delayed-in-topic": "topics" }[/** @type {string} */ (source.kind)] ?? "queues";
  return `${list}/${path`${source.vhost}/${source.name}`}/${isDelayed(source) ? "delayed" : "messages"}`;
}

/**
 * Whether a message is a dead letter. One that has been sent back keeps its history, but is not.
 * @type {(source: Source, message: Message) => boolean}
 */
export const isDead = ({ name }, { death, dead_letter }) =>
  dead_letter ? dead_letter.topic !== name : !!death && death.queue !== name;

/** A consumer group's dead letters are a topic of their own, and so are a topic's undecided transactions. */
export const isTopicOfDeadLetters = (/** @type {Source} */ { kind, name }) =>
  (kind === "topic" || kind === "stream") && /^%(DLQ|UNDECIDED)%/.test(name);

/** @type {(source: Source, query: Query, signal: AbortSignal) => Promise<MessagePage>} */
async function fetchBatch(source, query, signal) {
  if (!query.key) return get(routeOf(source), query, signal);
  // A topic's keys have an index, which answers with the newest first.
  const { key, limit, truncate, after: before } = query;
  /** @type {Message[]} */
  const found = await get(
    path`topics/${source.vhost}/${source.name}/messages`,
    { key, limit, truncate, before },
    signal,
  );
  const messages = found.map((message) => ({ ...message, position: `0-${message.offset}`, state: "ready" }));
  return { messages, scanned: found.length, next: found.length === limit ? String(found.at(-1)?.offset) : null };
}

/**
 * Fills one page. The broker searches a second at a time, so leaving the page or calling `stop` ends the search.
 * @param {Source} source
 * @param {Query} selection
 * @param {string | undefined} after
 */
export function usePage(source, selection, after) {
  /** @type {MessagePage & {isSearching?: boolean, error?: Error}} */
  const start = { messages: [], next: after ?? null, scanned: 0, isSearching: true };
  const [page, setPage] = useState(start);
  const search = useRef(new AbortController());
  useEffect(() => {
    const { signal } = (search.current = new AbortController());
    async function fill() {
      let own = start;
      setPage(own);
      while (own.isSearching) {
        const query = {
          ...selection,
          after: own.next,
          as_of: own.as_of,
          limit: PAGE_SIZE - own.messages.length,
          truncate: PREVIEW_BYTES,
        };
        const { messages, next, scanned, as_of } = await fetchBatch(source, query, signal);
        if (signal.aborted) return;
        const all = [...own.messages, ...messages];
        setPage(
          (own = {
            messages: all,
            as_of,
            next,
            scanned: own.scanned + scanned,
            isSearching: !!next && all.length < PAGE_SIZE,
          }),
        );
      }
    }
    fill().catch((error) => signal.aborted || setPage((old) => ({ ...old, isSearching: false, error })));
    return () => search.current.abort();
  }, [JSON.stringify(selection), after, changes.use()]);
  function stop() {
    search.current.abort();
    setPage((old) => ({ ...old, isSearching: false }));
  }
  return { ...page, stop };
}
