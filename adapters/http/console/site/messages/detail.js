// One message in full.

import { get, path, saveFile, send, TIMEOUTS } from "../lib/api.js";
import { bytes, count, dateTime, relative } from "../lib/format.js";
import { html, useEffect, useRef } from "../lib/html.js";
import { plain } from "../lib/json.js";
import { useLive } from "../lib/live.js";
import { to } from "../lib/router.js";
import {
  Button,
  clientLink,
  code,
  Empty,
  exchangeLink,
  Facts,
  Icon,
  link,
  loaded,
  pairs,
  queueLink,
} from "../ui/parts.js";
import { showError } from "../ui/question.js";
import { Actions } from "./actions.js";
import { Body, bodyBytes } from "./body.js";
import { isDead, routeOf } from "./source.js";

const SHOWN_BYTES = 64 << 10;

/** @type {Record<string, [string, string]>} A word for a list, and the whole story. */
const CAUSES = {
  rejected: ["rejected", "A consumer rejected it, and did not ask for a requeue."],
  expired: ["expired", "Its time to live ran out before a consumer took it."],
  maxlen: ["queue full", "The queue was at its length limit."],
  delivery_limit: ["too many attempts", "Consumers gave it back more often than the queue allows."],
};

export const causeOf = (/** @type {Death} */ { reason }) => CAUSES[reason] ?? [reason, ""];

/** @param {{vhost: string, death: Death, isBack: boolean}} props */
const DeathNotice = ({ vhost, death, isBack }) =>
  html`<div class="notice ${isBack ? "warn" : "bad"}" role="note" aria-label="Why it died">
    <${Icon} name="skull" />
    <div>
      <strong>${isBack ? "Came back after it died here" : html`Died in ${queueLink(vhost, death.queue)}`}: ${causeOf(death)[0]}${death.count > 1 && `, ${count(death.count)} times`}</strong>
      <p>${causeOf(death)[1]} It had been sent to ${exchangeLink(vhost, death.exchange)}
        ${death.routing_keys.some(Boolean) && html` with the key ${code(death.routing_keys.join(", "))}`}.</p>
    </div>
  </div>`;

const time = (/** @type {number | null | undefined} */ at) =>
  at && html`${dateTime(at)} <span class="muted">${relative(at)}</span>`;

/** @param {{source: import("./source.js").Source, position: string, close: () => void}} props */
export function Detail({ source, position, close }) {
  const route = routeOf(source) + path`/${position}`;
  /** @type {Live<Message | null>} */
  const live = useLive(
    (signal) =>
      get(route, { truncate: SHOWN_BYTES }, signal).catch((error) =>
        error.status === 404 ? null : Promise.reject(error),
      ),
    [route],
    { once: true },
  );
  const pane = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => pane.current?.focus(), []);
  const download = () =>
    send({ method: "GET", route, query: { as_of: live.data?.as_of }, timeout: TIMEOUTS.file }).then(
      (message) => saveFile(`${source.name}-${position}.bin`, new Blob([bodyBytes(message)])),
      showError,
    );
  function draw(/** @type {Message | null} */ message) {
    if (!message) return html`<${Empty}>This message has left ${source.name}.<//>`;
    const { holder, dead_letter: from } = message;
    const { headers = {}, ...properties } = message.properties;
    const isHistory = (/** @type {string} */ name) => !!message.death && /^x-((first|last)-)?death/.test(name);
    const only = (/** @type {boolean} */ history) =>
      pairs(Object.fromEntries(Object.entries(headers).filter(([name]) => isHistory(name) === history)));
    return html`<div class="stack">
      ${message.death && html`<${DeathNotice} vhost=${source.vhost} death=${message.death} isBack=${!isDead(source, message)} />`}
      <div class="actions">
        <${Actions} source=${source} chosen=${{ messages: [message], asOf: message.as_of }} mayBeDead=${isDead(source, message)} />
        <${Button} icon="download" label="Download the body" onClick=${download} />
      </div>
      <${Body} message=${message} />
      <${Facts} of=${[
        ["Headers", only(false)],
        ["State", `${message.state}${message.attempts ? `, given back ${count(message.attempts)}×` : ""}`],
        ["Held by", holder && html`${clientLink(holder.connection)} ${code(holder.consumer_tag ?? "")}`],
        ["Held since", time(holder?.since)],
        [
          "Given up in",
          from && html`${link(to.topic(source.vhost, from.topic), from.topic)} ${from.group && `by ${from.group}`}`,
        ],
        ["Arrived", time(message.arrived_at)],
        ["Due", time(message.due_at)],
        ["Expires", time(message.expires_at)],
        ["Came through", html`${exchangeLink(source.vhost, message.exchange ?? "")} ${code(message.routing_key)}`],
        ["Size", bytes(message.payload_bytes)],
        ...Object.entries(properties).map(([name, value]) => [name, code(plain(value))]),
        ["History", message.death && html`<details><summary>Its death headers</summary>${only(true)}</details>`],
      ]} />
    </div>`;
  }
  return html`<aside class="card detail" aria-label="Message" tabindex="-1" ref=${pane}>
    <header><h2>Message ${position}</h2><${Button} icon="x" kind="quiet" label="Close the message" onClick=${close} /></header>
    ${loaded(live, draw)}
  </aside>`;
}
