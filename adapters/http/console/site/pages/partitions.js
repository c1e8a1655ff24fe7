// A topic's partitions, with the lag and the owner that each group has in each.

import { get, path } from "../lib/api.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { Card, clientLink, loaded, when } from "../ui/parts.js";
import { Table } from "../ui/table.js";

/** @param {{topic: Named, groups: string[], note?: View}} props */
export function Partitions({ topic: { vhost, name }, groups, note }) {
  async function load(/** @type {AbortSignal} */ signal) {
    const list = (/** @type {string | undefined} */ group) =>
      get(path`topics/${vhost}/${name}/partitions`, { group }, signal);
    /** @type {Partition[][]} */
    const lists = await Promise.all((groups.length ? groups : [undefined]).map(list));
    return { groups, lists };
  }
  const live = useLive(load, [vhost, name, JSON.stringify(groups)]);

  /** @param {Awaited<ReturnType<typeof load>>} data */
  function draw({ groups, lists }) {
    /** @type {(group: string, index: number) => Column<Partition>[]} */
    const ofGroup = (group, index) => [
      { title: `Lag of ${group}`, kind: "number", cell: ({ partition }) => count(lists[index][partition]?.lag) },
      {
        title: "Owner",
        kind: "whole",
        cell: ({ partition }) => lists[index][partition]?.owner && clientLink(lists[index][partition].owner),
      },
    ];
    /** @type {Column<Partition>[]} */
    const columns = [
      { title: "Partition", cell: (row) => String(row.partition) },
      { title: "First offset", kind: "number", cell: (row) => count(row.first_offset) },
      { title: "Next offset", kind: "number", cell: (row) => count(row.next_offset) },
      { title: "Last message", kind: "whole", cell: (row) => row.last_arrived_at && when(row.last_arrived_at) },
      ...groups.flatMap(ofGroup),
    ];
    return html`<${Table} columns=${columns} rows=${lists[0]} />
      ${note && html`<footer class="pager"><span class="muted">${note}</span></footer>`}`;
  }
  return html`<${Card} title="Partitions">${loaded(live, draw)}<//>`;
}
