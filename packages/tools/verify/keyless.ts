// With no key, rows cannot be looked up again. So Postgres is read under one snapshot, and ClickHouse adds up exactly
// the rows that this snapshot saw. Equal rows each add their digest, so their number counts.
import type { TableDefinition } from "../../clickhouse/ddl/definition.ts";
import { quoteName, selectSql } from "../../clickhouse/quote.ts";
import { inRanges } from "../../clickhouse/rows/conditions.ts";
import { keyRanges } from "../../clickhouse/rows/key-ranges.ts";
import type { RowRange } from "../../engine/catalog/bounds.ts";
import { type Layout, type LayoutColumn, liveColumns } from "../../engine/table/layout.ts";
import { seenBy } from "../../modes/reload/snapshot-copy.ts";
import type { SnapshotView } from "../../postgres/scan/scans.ts";
import type { Query } from "./checksums.ts";
import * as clickhouse from "./clickhouse/canonical.ts";
import { type Expiry, expiringColumns, expiryOf } from "./expiry.ts";
import * as postgres from "./postgres/canonical.ts";

const ROWS_PER_FETCH = 10_000;
const ROWS_PER_RANGE = 2_000_000;
/** Rows that expire before the comparison ends are left out on both sides. This is how long it may take. */
const EXPIRY_MARGIN_MS = 30 * 60_000;

export interface KeylessInput {
  /** Calls `read` under one snapshot, unless the table has changed its shape. */
  postgres<T>(columns: LayoutColumn[], read: (view: SnapshotView) => Promise<T>): Promise<T | undefined>;
  clickhouse: Query;
  definition: TableDefinition;
  layout: Layout;
  /** They must be exact. */
  retained: RowRange[];
  /** Resolves once the stream has brought all that was committed before the call. */
  catchUp: () => Promise<unknown>;
  /** Has it find out which columns differ, at several times the cost. */
  byColumn: boolean;
}

export interface KeylessComparison {
  equal: boolean;
  rows: { postgres: number; clickhouse: number };
  /** With `byColumn`, the columns whose values differ, whichever rows they are in. */
  columns: string[];
  expired: number;
  uncompared: string[];
}

/** A count of rows, and for each group of columns the sum of the rows' digests. */
class Totals {
  rows = 0;
  readonly sums: bigint[] = [];

  add({ rows, sums }: Sums): void {
    this.rows += Number(rows);
    for (const [group, sum] of sums.entries()) this.sums[group] = (this.sums[group] ?? 0n) + BigInt(sum ?? 0);
  }
}

type Sums = { rows: string | number; sums: (string | null)[] };

async function addUpPostgres(
  { session, from, cells }: SnapshotView,
  columns: LayoutColumn[],
  groups: LayoutColumn[][],
  expiry: Expiry | undefined,
): Promise<{ totals: Totals; expired: number }> {
  const nameOf = (column: LayoutColumn): string => cells[columns.indexOf(column)]?.sql as string;
  const digests = groups.map((group) => postgres.digest(group.map((column) => postgres.field(nameOf(column), column))));
  const result = { totals: new Totals(), expired: 0 };
  if (!expiry) {
    const sums = postgres.array(digests.map((digest) => `sum(${digest})`));
    result.totals.add(await session.one<Sums>(`SELECT count(*) AS rows, ${sums} AS sums FROM ${from}`));
    return result;
  }
  const texts = postgres.array(expiry.inputs.map(nameOf).map(postgres.printedOrNull));
  await session.query(
    `DECLARE rows CURSOR FOR SELECT 1 AS rows, ${postgres.array(digests)} AS sums, ${texts} AS texts FROM ${from}`,
  );
  for (;;) {
    const rows = await session.query<Sums & { texts: (string | null)[] }>(`FETCH ${ROWS_PER_FETCH} FROM rows`);
    if (rows.length === 0) return result;
    const expired = await expiry.find(rows.map((row) => row.texts));
    result.expired += expired.size;
    for (const [place, row] of rows.entries()) if (!expired.has(place)) result.totals.add(row);
  }
}

async function addUpClickHouse(input: KeylessInput, groups: LayoutColumn[][], condition: string): Promise<Totals> {
  const [{ name }, { layout }, totals] = [input.definition, input, new Totals()];
  const sums = groups.map((group) => {
    const digest = clickhouse.digest(group.map((column) => clickhouse.field(quoteName(column.name), column)));
    return `toString(sum(toInt128(${digest})))`;
  });
  const select = { rows: "toString(count())", sums: clickhouse.array(sums) };
  for await (const range of keyRanges(input.clickhouse, { name, layout }, ROWS_PER_RANGE)) {
    const from = `${quoteName(name)} FINAL WHERE ${range.condition} AND ${condition}`;
    for (const row of await input.clickhouse<Sums>(selectSql(select, from))) totals.add(row);
  }
  return totals;
}

/** The result is undefined if the table in Postgres no longer has the layout's columns. */
export async function compareKeyless(input: KeylessInput): Promise<KeylessComparison | undefined> {
  const { definition, layout } = input;
  const [columns, expiring] = [liveColumns(layout), expiringColumns(definition)];
  const compared = columns.filter(({ name }) => !expiring.includes(name));
  const groups = [compared, ...(input.byColumn ? compared.map((column) => [column]) : [])];
  const until = `fromUnixTimestamp64Milli(${Date.now() + EXPIRY_MARGIN_MS}, 'UTC')`;
  const expiry = expiryOf(input.clickhouse, definition, layout, until);
  const source = await input.postgres(columns, async (view) => ({
    snapshot: view.snapshot,
    ...(await addUpPostgres(view, columns, groups, expiry)),
  }));
  if (!source) return undefined;

  await input.catchUp();
  const conditions = [seenBy(source.snapshot, layout), `NOT ${inRanges(input.retained, layout)}`];
  if (expiry) conditions.push(`NOT ${expiry.condition}`);
  const target = await addUpClickHouse(input, groups, conditions.join(" AND "));
  const differs = (group: number): boolean => (source.totals.sums[group] ?? 0n) !== (target.sums[group] ?? 0n);
  return {
    equal: source.totals.rows === target.rows && !differs(0),
    rows: { postgres: source.totals.rows, clickhouse: target.rows },
    columns: compared.flatMap(({ name }, place) => (differs(place + 1) ? [name] : [])),
    expired: source.expired,
    uncompared: columns.flatMap(({ name }) => (expiring.includes(name) ? [name] : [])),
  };
}
