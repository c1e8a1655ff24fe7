// Tables. A long list is filtered, sorted and paged by the broker, so the browser holds one page of it.

import { get } from "../lib/api.js";
import { count, visible } from "../lib/format.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { currentRoute, updateQuery } from "../lib/router.js";
import { scope, seesContents, vhosts } from "../lib/session.js";
import { Button, Empty, Icon, loaded } from "./parts.js";

const PAGE_SIZE = 50;
const DEBOUNCE_DELAY = 150;

/**
 * Up and down, or j and k, move between the rows' first links or buttons.
 * @param {KeyboardEvent} event
 */
function walkRows(event) {
  const row = /** @type {Element} */ (event.target).closest("tbody tr");
  const [down, up] = [
    ["ArrowDown", "j"],
    ["ArrowUp", "k"],
  ].map((keys) => keys.includes(event.key));
  const next = down ? row?.nextElementSibling : up ? row?.previousElementSibling : null;
  if (!next) return;
  event.preventDefault();
  /** @type {HTMLElement | null} */ (next.querySelector("a, button"))?.focus();
}

/**
 * @template R
 * @param {object} props
 * @param {(Column<R> | false)[]} props.columns
 * @param {R[]} props.rows
 * @param {View} props.empty
 * @param {(row: R) => unknown} [props.identify] so that focus stays with a row that moves
 * @param {(row: R) => boolean} [props.isCurrent]
 * @param {{by?: string, reverse: boolean, choose: (column: Column<R>) => void}} [props.order]
 */
export function Table({ columns, rows, empty, identify, isCurrent, order }) {
  if (rows.length === 0) return html`<${Empty}>${empty}<//>`;
  const shown = columns.filter((column) => !!column);
  const heading = (/** @type {Column<R>} */ column) => {
    if (!order || !column.sort) return html`<th scope="col" class=${column.kind}>${column.title}</th>`;
    const direction = order.by === column.sort ? (order.reverse ? "descending" : "ascending") : undefined;
    return html`<th scope="col" class=${column.kind} aria-sort=${direction}>
      <button type="button" onClick=${() => order.choose(column)}>
        ${column.title}${direction && html`<${Icon} name=${order.reverse ? "arrow-down" : "arrow-up"} />`}
      </button>
    </th>`;
  };
  const cell = (/** @type {Column<R>} */ column, /** @type {R} */ row) => {
    const content = column.cell(row);
    const isZero = column.kind === "number" && typeof content === "string" && /^0\b(?![.,])/.test(content);
    return html`<td class="${column.kind} ${isZero ? "zero" : ""}">${content}</td>`;
  };
  const line = (/** @type {R} */ row) =>
    html`<tr key=${identify?.(row)} aria-current=${isCurrent?.(row)}>${shown.map((column) => cell(column, row))}</tr>`;
  return html`<div class="scroll">
    <table onKeyDown=${walkRows}>
      <thead><tr>${shown.map(heading)}</tr></thead>
      <tbody>${rows.map(line)}</tbody>
    </table>
  </div>`;
}

/**
 * Reports what is typed once the typing pauses. Enter and the down arrow report it at once, and then call `onLeave`.
 * @param {{value: string, label: string, onChange: (value: string) => void, onLeave?: (key: string) => void}} props
 */
export function Filter({ value, label, onChange, onLeave }) {
  const [timer, input] = [useRef(0), useRef(/** @type {HTMLInputElement | null} */ (null))];
  const reported = useRef(/** @type {string | null} */ (null));
  useEffect(() => () => clearTimeout(timer.current), []);
  // Only a value from elsewhere goes into the box. Its own comes back late, when more may have been typed.
  useLayoutEffect(() => {
    if (input.current && value !== reported.current) input.current.value = reported.current = value;
  }, [value]);

  function report() {
    clearTimeout(timer.current);
    const typed = input.current?.value ?? "";
    if (typed !== reported.current) onChange((reported.current = typed));
  }
  function typing() {
    clearTimeout(timer.current);
    timer.current = setTimeout(report, DEBOUNCE_DELAY);
  }
  function leave(/** @type {KeyboardEvent} */ event) {
    if (event.key !== "ArrowDown" && event.key !== "Enter") return;
    event.preventDefault();
    report();
    onLeave?.(event.key);
  }

  return html`<label class="filter">
    <${Icon} name="search" />
    <input type="search" ref=${input} data-filter placeholder=${label} aria-label=${label} spellcheck=${false}
      onInput=${typing} onKeyDown=${leave} />
    <kbd>/</kbd>
  </label>`;
}

/**
 * One of the API's lists. A page's main list keeps its filter, order and page in the URL; a `minor` one has no filter.
 * @template R
 * @param {{route: string, columns: (Column<R> | false)[], noun: string, empty: View, fields?: string, minor?: boolean}} props
 */
export function Listing({ route, columns, noun, empty, fields, minor }) {
  const [own, setOwn] = useState(/** @type {Record<string, any>} */ ({}));
  const { query } = currentRoute.use();
  const { name = "", sort, reverse, page = 1 } = minor ? own : query;
  const change = minor ? (/** @type {Query} */ changes) => setOwn({ ...own, ...changes }) : updateQuery;
  const live = useLive(
    async (signal) => {
      const asked = { search: name, sort, sort_reverse: !!reverse, page, page_size: PAGE_SIZE, columns: fields };
      // The list may have shrunk since this page was chosen.
      const first = (/** @type {any} */ error) =>
        error.status === 400 && page !== 1 ? get(route, { ...asked, page: 1 }, signal) : Promise.reject(error);
      return /** @type {Paged<R> & {name: string}} */ ({ ...(await get(route, asked, signal).catch(first)), name });
    },
    [route, name, sort, reverse, page],
  );
  // Keys that leave the filter wait for the rows that it asks for. A second one opens the first row.
  const [keys, setKeys] = useState(/** @type {string[]} */ ([]));
  const toolbar = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    if (keys.length === 0 || live.data?.name !== name) return;
    const first = /** @type {HTMLElement | null} */ (toolbar.current?.parentElement?.querySelector("tbody a"));
    first?.focus();
    if (keys.length > 1 && keys.at(-1) === "Enter") first?.click();
    setKeys([]);
  }, [keys, live.data]);

  const choose = (/** @type {Column<R>} */ column) =>
    change({ sort: column.sort, reverse: column.sort === sort ? !reverse : column.kind === "number", page: null });
  const identify = (/** @type {any} */ row) =>
    row.name == null ? undefined : [row.vhost, row.topic, row.name].join("\n");
  return html`
    ${
      !minor &&
      html`<div class="toolbar" ref=${toolbar}>
        <${Filter} label="Filter ${noun}" value=${name} onChange=${(/** @type {string} */ name) => change({ name, page: null })}
          onLeave=${(/** @type {string} */ key) => setKeys((old) => [...old, key])} />
      </div>`
    }
    ${loaded(
      live,
      (found) => html`
        <${Table} columns=${columns} rows=${found.items} identify=${identify} order=${{ by: sort, reverse: !!reverse, choose }}
          empty=${found.total_count > 0 ? `No ${noun} match “${found.name}”.` : empty} />
        ${
          (found.page_count > 1 || (!minor && found.item_count > 1)) &&
          html`<${Pager} found=${found} noun=${noun} turn=${(/** @type {number} */ page) => change({ page })} />`
        }
      `,
    )}
  `;
}

/** @param {{found: Paged<unknown>, noun: string, turn: (page: number) => void}} props */
function Pager({ found: { page, page_count, item_count, filtered_count }, noun, turn }) {
  const first = (page - 1) * PAGE_SIZE + 1;
  return html`<footer class="pager">
    <span class="muted">${count(first)}–${count(first + item_count - 1)} of ${count(filtered_count)} ${noun}</span>
    ${
      page_count > 1 &&
      html`<${Button} icon="chevron-left" label="Previous page" disabled=${page === 1} onClick=${() => turn(page - 1)} />
      <${Button} icon="chevron-right" label="Next page" disabled=${page === page_count} onClick=${() => turn(page + 1)} />`
    }
  </footer>`;
}

/**
 * The vhost column, which is shown only where rows can differ in it.
 * @returns {Column<{vhost: string}> | false}
 */
export const vhostColumn = () =>
  !scope.value && vhosts.value.length > 1 && { title: "Vhost", sort: "vhost", cell: (row) => visible(row.vhost) };

/** What an empty list of a vhost's contents says. */
export const none = (/** @type {string} */ text) =>
  seesContents() ? text : "You have no permission here, so you cannot see what there is.";

/**
 * @template R
 * @param {string} title
 * @param {string} field a path with dots, which the list can also be sorted by
 * @param {(value: number) => string} [format]
 * @returns {Column<R>}
 */
export const numberColumn = (title, field, format = count) => ({
  title,
  sort: field,
  kind: "number",
  cell: (row) => format(field.split(".").reduce((/** @type {any} */ inner, name) => inner?.[name], row) ?? 0),
});
