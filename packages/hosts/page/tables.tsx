// The list of tables. All of them are searched and sorted, and one page of them is drawn, so thousands stay quick.

import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { printable } from "../../common/printable.ts";
import { count } from "../../common/units.ts";
import type { TableRow } from "../http/overview.ts";
import { linkTo, type Route } from "./hooks.ts";
import { Ago, CopyProgress, STATES, StateBadge } from "./parts.tsx";

const PAGE_ROWS = 50;

const URGENCY = Object.keys(STATES);
const { compare } = new Intl.Collator(undefined, { numeric: true });
const timeOf = (time?: string): number => (time ? Date.parse(time) : 0);

/** Each puts the worst first. */
const COLUMNS: Record<string, [label: string, order: (a: TableRow, b: TableRow) => number]> = {
  name: ["Table", (a, b) => compare(a.table, b.table)],
  state: [
    "State",
    (a, b) =>
      Number(b.needsAttention) - Number(a.needsAttention) || URGENCY.indexOf(a.state) - URGENCY.indexOf(b.state),
  ],
  synced: ["Complete as of", (a, b) => timeOf(a.syncedTo) - timeOf(b.syncedTo)],
  verified: ["Found equal", (a, b) => timeOf(a.verifiedAt) - timeOf(b.verifiedAt)],
};

function Row({ row, route, nowMs }: { row: TableRow; route: Route; nowMs: number }): JSX.Element {
  const { table, state, needsAttention, syncedTo, verifiedAt, waitsFor, copy } = row;
  const note = waitsFor ? printable(state === "left-out" ? waitsFor : `waits for ${waitsFor}`) : "";
  return (
    <tr class={needsAttention ? "attention" : undefined}>
      <th scope="row">
        <a class="name" href={linkTo({ ...route, table })}>
          {printable(table)}
        </a>
      </th>
      <td>
        <StateBadge state={state} />
      </td>
      <td data-label="Complete as of">
        <Ago time={syncedTo} nowMs={nowMs} never="never" />
      </td>
      <td data-label="Found equal">
        <Ago time={verifiedAt} nowMs={nowMs} never="not yet" />
      </td>
      <td class="note muted">{copy?.rows && state === "copying" ? <CopyProgress copy={copy} /> : note}</td>
    </tr>
  );
}

interface TablesProps {
  rows: TableRow[];
  nowMs: number;
  route: Route;
  onRoute: (changes: Route) => void;
}

export function Tables({ rows, nowMs, route, onRoute }: TablesProps): JSX.Element {
  const { search = "", only, sort = "state" } = route;
  const [wantedPage, setPage] = useState(0);
  const isReversed = sort.startsWith("-");
  const column = Object.keys(COLUMNS).find((name) => sort.endsWith(name)) ?? "state";
  const sorted = useMemo(() => {
    const inOrder = rows.toSorted(COLUMNS[column]?.[1]);
    return isReversed ? inOrder.reverse() : inOrder;
  }, [rows, column, isReversed]);
  const needle = search.trim().toLowerCase();
  const found = sorted.filter((row) => (!only || row.needsAttention) && row.table.toLowerCase().includes(needle));
  const lastPage = Math.max(0, Math.ceil(found.length / PAGE_ROWS) - 1);
  const page = Math.min(wantedPage, lastPage);
  const shown = found.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
  function change(changes: Route): void {
    setPage(0);
    onRoute(changes);
  }

  if (rows.length === 0)
    return (
      <section class="card empty">
        <h2>No tables yet</h2>
        <p class="muted">
          No table matches <code>tables</code> in the settings. One that does is copied as soon as it is created.
        </p>
      </section>
    );
  return (
    <section aria-labelledby="tables">
      <div class="heading">
        <h2 id="tables">Tables</h2>
        <input
          type="search"
          placeholder="Search tables"
          aria-label="Search tables"
          aria-keyshortcuts="/"
          value={search}
          onInput={({ currentTarget }) => change({ search: currentTarget.value })}
        />
        <div class="switch" role="group" aria-label="Which tables">
          <button type="button" aria-pressed={!only} onClick={() => change({ only: "" })}>
            All <span class="muted">{count(rows.length)}</span>
          </button>
          <button type="button" aria-pressed={Boolean(only)} onClick={() => change({ only: "attention" })}>
            Need attention <span class="muted">{count(rows.filter((row) => row.needsAttention).length)}</span>
          </button>
        </div>
      </div>
      <div class="card">
        <table class="tables">
          <thead>
            <tr>
              {Object.entries(COLUMNS).map(([name, [label]]) => (
                <th
                  key={name}
                  scope="col"
                  aria-sort={name === column ? (isReversed ? "descending" : "ascending") : undefined}
                >
                  <button
                    type="button"
                    onClick={() => change({ sort: name === column && !isReversed ? `-${name}` : name })}
                  >
                    {label}
                  </button>
                </th>
              ))}
              <th scope="col" class="note">
                Progress
              </th>
            </tr>
          </thead>
          <tbody>
            {shown.map((row) => (
              <Row key={row.table} row={row} route={route} nowMs={nowMs} />
            ))}
          </tbody>
        </table>
        {found.length === 0 && <p class="empty muted">{needle ? "No table matches." : "No table needs attention."}</p>}
        {lastPage > 0 && (
          <nav class="pages" aria-label="Pages of tables">
            <span class="muted">
              {count(page * PAGE_ROWS + 1)}–{count(page * PAGE_ROWS + shown.length)} of {count(found.length)}
            </span>
            <button type="button" disabled={page === 0} onClick={() => setPage(page - 1)}>
              Previous
            </button>
            <button type="button" disabled={page === lastPage} onClick={() => setPage(page + 1)}>
              Next
            </button>
          </nav>
        )}
      </div>
    </section>
  );
}
