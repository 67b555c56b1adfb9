// The view of one table.

import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { printable } from "../../common/printable.ts";
import { count, counted } from "../../common/units.ts";
import type { ColumnStatus } from "../../tools/status/columns.ts";
import type { TableStatus } from "../../tools/status/table-status.ts";
import type { TableDetail } from "../http/overview.ts";
import { linkTo, type Route, usePolled } from "./hooks.ts";
import { Ago, Badge, CopyProgress, Problem, Prose, StateBadge, type Tone } from "./parts.tsx";

const REPLICATION: Record<TableStatus["replication"], string> = {
  key: "By its key",
  append: "Appended, with no key",
  reload: "Reloaded on change",
};

const TREATMENTS: Record<ColumnStatus["treatment"], [label: string, tone: Tone] | undefined> = {
  replicated: undefined,
  withheld: ["Withheld", "warn"],
  hashed: ["Hashed", "warn"],
  pending: ["Not added yet", "busy"],
  dropped: ["Dropped", "quiet"],
};

function Facts({ status, nowMs }: { status: TableStatus; nowMs: number }): JSX.Element {
  const facts = {
    "In ClickHouse": <span class="name">{printable(status.target)}</span>,
    Replicated: REPLICATION[status.replication],
    "Complete as of": <Ago time={status.syncedTo} nowMs={nowMs} never="never" />,
    "Found equal": <Ago time={status.verifiedAt} nowMs={nowMs} never="not yet" />,
    "Rows repaired": count(status.repairedRows),
  };
  const { waitsFor, keyless, copy, unfitValues } = status;
  const notes = [
    ...(waitsFor ? [`It waits for ${waitsFor}`] : []),
    ...(keyless ? [`${keyless.reason}; reloaded ${counted(keyless.reloads, "time")}`] : []),
    ...Object.entries(unfitValues).map(
      ([column, values]) => `${counted(values, "value")} did not fit column ${column}`,
    ),
    ...status.notes,
  ];
  return (
    <section class="card">
      <dl class="facts">
        {Object.entries(facts).map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      {copy && (
        <p class="remark">
          <CopyProgress copy={copy} />
        </p>
      )}
      {notes.map((note) => (
        <p class="remark" key={note}>
          <Prose text={note.replace(/^(its?|the|column) /, (word) => word.charAt(0).toUpperCase() + word.slice(1))} />
        </p>
      ))}
    </section>
  );
}

const Type = ({ name }: { name: string | null }): JSX.Element =>
  name ? <span class="name">{printable(name)}</span> : <span class="muted">–</span>;

function Columns({ columns }: { columns: ColumnStatus[] }): JSX.Element {
  return (
    <section aria-labelledby="columns">
      <h2 class="heading" id="columns">
        Columns
      </h2>
      <table class="card columns">
        <thead>
          <tr>
            <th scope="col">Column</th>
            <th scope="col">Postgres</th>
            <th scope="col">ClickHouse</th>
          </tr>
        </thead>
        <tbody>
          {columns.map(({ name, postgresType, clickhouseType, isKey, treatment, exactColumn }, place) => {
            const mark = TREATMENTS[treatment];
            return (
              <tr key={place}>
                <th scope="row">
                  <span class="name">{printable(name)}</span> {isKey && <Badge label="Key" tone="quiet" />}{" "}
                  {mark && <Badge label={mark[0]} tone={mark[1]} />}
                </th>
                <td>
                  <Type name={postgresType} />
                </td>
                <td>
                  <Type name={clickhouseType} />
                  {exactColumn && <div class="muted">with {printable(exactColumn)}</div>}
                </td>
              </tr>
            );
          })}
        </tbody>
      </table>
    </section>
  );
}

function Events({ history, nowMs }: Pick<TableStatus, "history"> & { nowMs: number }): JSX.Element {
  return (
    <section aria-labelledby="events">
      <h2 class="heading" id="events">
        Migrations, copies and repairs
      </h2>
      <ol class="card events">
        {history.toReversed().map(({ at, changes, ddl, refresh }, place) => (
          <li key={history.length - place}>
            <span class="muted">
              <Ago time={at} nowMs={nowMs} never="" />
            </span>
            <div>
              {[...changes, ...(refresh ? [`Copy: ${refresh}`] : [])].map((line) => (
                <p key={line}>{printable(line)}</p>
              ))}
              {ddl.length > 0 && (
                <details>
                  <summary>What ran in ClickHouse</summary>
                  <pre>{ddl.flatMap((sql) => sql.split("\n").map(printable)).join("\n")}</pre>
                </details>
              )}
            </div>
          </li>
        ))}
        {history.length === 0 && <li class="muted">None yet.</li>}
      </ol>
    </section>
  );
}

export function Table({ name, route, nowMs }: { name: string; route: Route; nowMs: number }): JSX.Element {
  const { value: detail } = usePolled<TableDetail | null>(`page/table.json?name=${encodeURIComponent(name)}`, 2000);
  const heading = useRef<HTMLHeadingElement>(null);
  // The link that led here is gone, so the keyboard needs a new place.
  useEffect(() => {
    scrollTo(0, 0);
    heading.current?.focus({ preventScroll: true });
  }, [name]);
  return (
    <>
      <div class="title">
        <a href={linkTo({ ...route, table: "" })}>← All tables</a>
        <div>
          <h2 class="name" tabIndex={-1} ref={heading}>
            {printable(name)}
          </h2>
          {detail && <StateBadge state={detail.row.state} />}
        </div>
      </div>
      {detail === null && <p class="card empty muted">Nothing is known of a table of this name.</p>}
      {detail?.causes.map(({ rule, title, ...cause }, place) => (
        <Problem key={place} rule={rule} title={title} causes={[{ ...cause, table: null }]} />
      ))}
      {detail?.status && (
        <>
          <Facts status={detail.status} nowMs={nowMs} />
          <div class="halves">
            <Columns columns={detail.columns} />
            <Events history={detail.status.history} nowMs={nowMs} />
          </div>
        </>
      )}
    </>
  );
}
