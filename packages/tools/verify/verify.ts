import type { TableDefinition } from "../../clickhouse/ddl/definition.ts";
import type { RowRange } from "../../engine/catalog/bounds.ts";
import { keyColumns, type Layout, liveColumns } from "../../engine/table/layout.ts";
import { type BucketGroup, compareBuckets, type Sides } from "./buckets.ts";
import type { Query } from "./checksums.ts";
import { clickhouseChecksums } from "./clickhouse/checksums.ts";
import { expiringColumns, expiryTest } from "./expiry.ts";
import { type PostgresTable, postgresChecksums } from "./postgres/checksums.ts";
import { DUPLICATE, heldStill, look, type Sighting, settle } from "./settle.ts";
import { findSuspects, type KeyId, keyOf } from "./suspects.ts";

const LIMITS = {
  /** Differences listed. */
  listed: 100,
  /** Rows per query to ClickHouse, and rows matched in memory at a time. */
  pieceRows: 100_000,
  /** Rows per side in temporary files at a time. Each such group costs one more scan. */
  groupRows: 25_000_000,
  /** The length of the keys that are looked up together, and that share their catch-ups. */
  lookupChars: 200_000,
};

export interface VerifyInput {
  postgres: Query;
  clickhouse: <Row>(sql: string) => Promise<Row[]>;
  source: PostgresTable;
  target: string;
  layout: Layout;
  retained?: RowRange[];
  /** The table as ClickHouse has it, for its TTLs. */
  definition?: TableDefinition;
  /** Resolves once all that was committed before the call is in ClickHouse. */
  catchUp: () => Promise<unknown>;
  /** Called with the number of Postgres rows read so far. */
  progress: (rows: number) => void;
  limits?: Partial<typeof LIMITS>;
}

export interface Difference {
  /** Empty for a table with no key, whose rows cannot be named. `rows` is then how many are missing or extra. */
  key: string[];
  rows?: number;
  /** What is wrong with ClickHouse. */
  kind: "missing" | "extra" | "duplicate" | "different";
  columns?: string[];
}

export interface Verification {
  /** Rows read in Postgres. */
  rows: number;
  differences: Difference[];
  /** Whether there are differences beyond those listed. */
  more: boolean;
  /** Keys that were written so often that they could not be compared. */
  unsettled: number;
  /** Rows that only ClickHouse holds, on purpose. */
  retained: number;
  /** Rows that a TTL has removed from ClickHouse. */
  expired: number;
  /** Columns that were not compared, since they have a TTL of their own. */
  uncompared: string[];
}

async function* suspectBatches(sides: Sides, groups: BucketGroup[], limits: typeof LIMITS): AsyncGenerator<KeyId[]> {
  let batch: KeyId[] = [];
  let chars = 0;
  for (const group of groups) {
    for await (const id of findSuspects(sides, group, limits.pieceRows)) {
      batch.push(id);
      chars += id.length;
      if (chars < limits.lookupChars) continue;
      yield batch;
      [batch, chars] = [[], 0];
    }
  }
  if (batch.length > 0) yield batch;
}

/** Floats are compared by their bits, but shown as numbers. */
const readableKey = (id: KeyId, layout: Layout): string[] =>
  keyOf(id).map((text, i) =>
    keyColumns(layout)[i]?.target.startsWith("Float") && /^[\da-f]{16}$/.test(text)
      ? String(Buffer.from(text, "hex").readDoubleBE())
      : text,
  );

async function describe(sides: Sides, confirmed: Sighting[], layout: Layout): Promise<Difference[]> {
  const details = await look(
    sides,
    confirmed.map(({ id }) => id),
    true,
  );
  const names = liveColumns(layout).map((column) => column.name);
  return confirmed.map((sighting, i): Difference => {
    const key = readableKey(sighting.id, layout);
    if (!sighting.target) return { key, kind: "missing" };
    if (!sighting.source) return { key, kind: "extra" };
    if (sighting.target.digest === DUPLICATE) return { key, kind: "duplicate" };
    const detail = details[i]!;
    if (!heldStill(sighting, detail)) return { key, kind: "different" };
    return {
      key,
      kind: "different",
      columns: names.filter((_, c) => detail.source?.columns[c] !== detail.target?.columns[c]),
    };
  });
}

const byKey = new Intl.Collator("en", { numeric: true });

/**
 * Compares the live columns of a table and its replica: by bucket, then by row, then by column. It catches up only to
 * settle rows that seem to differ.
 */
export async function verifyTable(input: VerifyInput): Promise<Verification> {
  const { catchUp, definition, retained = [] } = input;
  const limits = { ...LIMITS, ...input.limits };
  const expiring = expiringColumns(definition);
  const uncompared = liveColumns(input.layout).filter(({ name }) => expiring.includes(name));
  const layout = { ...input.layout, columns: input.layout.columns.filter((column) => !uncompared.includes(column)) };
  const sides = {
    source: await postgresChecksums(input.postgres, input.source, layout),
    target: clickhouseChecksums(input.clickhouse, { name: input.target, layout, retained }, limits.pieceRows),
  };
  const findExpired = expiryTest(input.clickhouse, sides.source, definition, input.layout);
  const { rows, groups } = await compareBuckets(sides, limits.groupRows, input.progress);

  let confirmed: Sighting[] = [];
  const counts = { unsettled: 0, retained: await sides.target.countApart(), expired: 0 };
  for await (const suspects of suspectBatches(sides, groups, limits)) {
    const settled = await settle(sides, suspects, catchUp, findExpired);
    confirmed = confirmed.concat(settled.confirmed);
    for (const count of ["unsettled", "retained", "expired"] as const) counts[count] += settled[count];
    if (confirmed.length > limits.listed) break;
  }

  const listed = confirmed.sort((a, b) => byKey.compare(a.id, b.id)).slice(0, limits.listed);
  return {
    rows,
    differences: await describe(sides, listed, layout),
    more: confirmed.length > listed.length,
    ...counts,
    uncompared: uncompared.map(({ name }) => name),
  };
}
