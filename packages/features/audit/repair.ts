// Mends the rows that a comparison has found wrong. A repair is a backfill of those keys alone: it reads them again, and
// writes them at a version that is above every earlier change and below every later one.

import { hash } from "node:crypto";
import * as z from "zod/mini";
import { fenceSetting, olderThan } from "../../clickhouse/ddl/statements.ts";
import { wireType } from "../../clickhouse/encode/column.ts";
import { rowPolicyFindings } from "../../clickhouse/preflight.ts";
import { nameList, quoteName, quoteText } from "../../clickhouse/quote.ts";
import { hasKeyAmong, inRanges } from "../../clickhouse/rows/conditions.ts";
import { deleteRows, tombstonesSql } from "../../clickhouse/rows/deletion.ts";
import type { Target } from "../../clickhouse/target.ts";
import { WalhouseError } from "../../common/errors.ts";
import { slicesOf, sumOf } from "../../common/lists.ts";
import { strings, validate } from "../../common/stored.ts";
import { applyEvent } from "../../engine/apply/run.ts";
import { copiedRows } from "../../engine/backfill/copied-rows.ts";
import { because } from "../../engine/catalog/reasons.ts";
import type { Feature, Invocation, TimeSlice } from "../../engine/extensions.ts";
import { type Position, storedPosition, versionBytes } from "../../engine/stream/position.ts";
import { isCurrent } from "../../engine/table/blockers.ts";
import { type Draft, extensionState, ownRowsOf, type TableContext } from "../../engine/table/hooks.ts";
import { keyColumns, metadataNames, storedColumns } from "../../engine/table/layout.ts";
import { queueBackfill, wantBackfill } from "../../engine/table/lifecycle/backfills.ts";
import type { TableState } from "../../engine/table/table-state.ts";
import type { TargetTable } from "../../engine/table/target-table.ts";
import { readByKey } from "../../postgres/scan/scans.ts";
import { rollsUp } from "../additions/expiry.ts";
import { keyIn } from "./compare/clickhouse-side.ts";
import { type Comparison, definitionOf } from "./compare/comparison.ts";
import type { Pass } from "./compare/pass.ts";
import { type Difference, describeWrong, type Sighting } from "./compare/settle.ts";
import { idOf, inGroups, keyOf } from "./compare/sides.ts";

const REPAIR = "repair";

export const repairOrder = z.object({
  /** The keys to read again, as Postgres prints them. One that has gone meanwhile is the stream's to delete. */
  reread: z.array(strings),
  /** The keys that only ClickHouse has, in their shared spelling. */
  extra: z.array(strings),
  /** In that spelling, the keys whose wrong versions are deleted outright, since a TTL may remove what hides them. */
  purge: z.array(strings),
  /** The cursor at which they were wrong. Their versions are below it, and the repair's is not. */
  wrongAt: storedPosition,
});

export const repairState = extensionState("repairs", z.object({ rows: z.number(), atMs: z.optional(z.number()) }), {
  rows: 0,
});

/** Below this many, rows are repaired one by one whatever the table's size. */
const FEW_ROWS = 1000;
const LARGEST_SHARE = 0.01;

export type Remedy = "repair" | "refresh" | "rebuild";

/** `earlier` is the number that this pass has repaired. A repair fails if ClickHouse has versions from beyond the stream. */
export function remedyFor(wrong: Pick<Sighting, "repaired">[], earlier: number, tableRows: number): Remedy {
  if (wrong.some(({ repaired }) => repaired)) return "rebuild";
  return earlier + wrong.length > Math.max(FEW_ROWS, tableRows * LARGEST_SHARE) ? "refresh" : "repair";
}

const rowsIn = (differences: Difference[]): number => sumOf(differences, ({ rows = 1 }) => rows);

/** It names columns, and never a key or a value. */
export function summaryOf(differences: Difference[]): string {
  const kinds = Map.groupBy(differences, ({ kind }) => kind);
  const counts = [...kinds].map(([kind, all]) => `${rowsIn(all)} ${kind}`);
  const columns = new Set(differences.flatMap((difference) => difference.columns ?? []));
  return `${counts.join(", ")}${columns.size > 0 ? `, in columns ${[...columns].join(", ")}` : ""}`;
}

const digestOf = (...parts: unknown[]): string => hash("sha1", JSON.stringify(parts), "base64");

/** All that a pass relies on from its start to its end. If it changes, what was seen before says nothing. */
export const basisOf = ({ target, minVersion, source }: TableState): string =>
  digestOf(target?.uuid, target?.layout, minVersion, source.schema, source.name);

/** That, and which rows only ClickHouse is meant to hold. A verdict relies on this, though the way to it need not. */
export const fullBasisOf = (table: TableState, context: TableContext): string =>
  digestOf(
    basisOf(table),
    ownRowsOf(table, context),
    table.partitions.map(({ oid }) => oid),
  );

/** What differs from Postgres on purpose must not be mended, and what is only hidden cannot be. */
async function requireMendable(target: Target, table: TargetTable): Promise<void> {
  const [hidden] = await rowPolicyFindings(target, [table.currentName]);
  if (hidden) throw new WalhouseError("CLICKHOUSE_REJECTED", hidden.message);
  if (rollsUp((await definitionOf(target, table)).ttl ?? ""))
    throw new WalhouseError("CLICKHOUSE_REJECTED", "Rows differ, and a TTL with GROUP BY may have made them so");
}

/** Counts and logs what was found, and has `remedy` mend it. Returns false if the table is no longer as it was seen. */
async function report(
  invocation: Invocation,
  table: TableState,
  differences: Difference[],
  remedy: (draft: Draft) => void,
): Promise<boolean> {
  const { services } = invocation;
  await requireMendable(services.target, table.target as TargetTable);
  const count = rowsIn(differences);
  let isReported = false;
  function decide(draft: Draft): void {
    if (fullBasisOf(draft.table, services) !== fullBasisOf(table, services) || !isCurrent(draft.table, services))
      return;
    isReported = true;
    repairState.set(draft, { rows: repairState.of(draft.table).rows + count, atMs: draft.context.nowMs });
    draft.count("RepairedRows", count);
    draft.log(`Repairing rows that differ from Postgres: ${summaryOf(differences)}`, "warn");
    draft.remember({ changes: [`rows differed from Postgres: ${summaryOf(differences)}`] });
    remedy(draft);
  }
  await applyEvent(invocation, [table.oid], { kind: "decided", decide });
  return isReported;
}

export const reloadWrongTable = (invocation: Invocation, table: TableState, difference: Difference): Promise<boolean> =>
  report(invocation, table, [difference], (draft) => wantBackfill(draft, because("differs"), { routine: true }));

/** What a pass has found wrong, and what was so when it looked. */
export interface Found {
  table: TableState;
  comparison: Comparison;
  /** Batch-sync's cursor, as it was before the look. */
  cursor: Position;
  wrong: Sighting[];
  /** The rows that the pass has repaired so far. */
  earlier: number;
}

/** The result is undefined if the table has changed meanwhile. */
export async function mend(invocation: Invocation, found: Found): Promise<Remedy | undefined> {
  const { table, comparison, wrong } = found;
  const { currentName, layout } = table.target as TargetTable;
  const remedy = remedyFor(wrong, found.earlier, await invocation.services.target.count(quoteName(currentName)));
  const { present = [], absent = [] } = Object.groupBy(wrong, ({ source }) => (source ? "present" : "absent"));
  const rows = await comparison.source.texts(
    present.map(({ id }) => keyOf(id)),
    keyColumns(layout),
  );
  const input: z.infer<typeof repairOrder> = {
    reread: rows.map(({ texts }) => texts as string[]),
    extra: absent.map(({ id }) => keyOf(id)),
    purge: comparison.hasTtl ? wrong.map(({ id }) => keyOf(id)) : [],
    wrongAt: found.cursor,
  };
  const isReported = await report(invocation, table, await describeWrong(comparison, wrong), (draft) =>
    remedy === "repair"
      ? queueBackfill(draft, { kind: "feature", name: REPAIR, input }, because("differs"))
      : wantBackfill(draft, because("differs"), { rebuild: remedy === "rebuild" }),
  );
  return isReported ? remedy : undefined;
}

/** The keys stay suspects, so the pass ends only once their repair has been seen to hold. */
export const withRepaired = (pass: Pass, wrong: Sighting[]): Pass => ({
  ...pass,
  suspects: [...pass.suspects, ...wrong.map((each) => ({ ...each, looks: 1, repaired: true as const }))],
});

function hideRowsSql(table: TargetTable, condition: string): string {
  const version = quoteName(metadataNames(table.layout.metadataPrefix).version);
  return tombstonesSql(table, version, `${quoteName(table.currentName)} FINAL WHERE ${condition}`);
}

/** Takes the values of dropped columns from the rows that are replaced, in the statement that replaces them. */
function insertKeepingDropped(table: TargetTable, keys: string[][]): string | undefined {
  const { currentName, layout, fence } = table;
  const stored = storedColumns(layout);
  const key = keyColumns(layout);
  const dropped = stored.filter((column) => column.dropped);
  if (dropped.length === 0) return undefined;
  const { version, isDeleted } = metadataNames(layout.metadataPrefix);
  const metadata = [quoteName(version), quoteName(isDeleted)];
  const structure = [
    ...stored.map((column) => `${quoteName(column.name)} ${wireType(column)}`),
    `${metadata[0]} UInt128, ${metadata[1]} UInt8`,
  ];
  const values = stored.map((column) => `${column.dropped ? "earlier" : "copied"}.${quoteName(column.name)}`);
  return `INSERT INTO ${quoteName(currentName)} (${nameList(stored)}, ${metadata.join()}) SETTINGS ${fenceSetting(fence)}
    SELECT ${values.join()}, ${metadata.join()} FROM input(${quoteText(structure.join(", "))}) AS copied
    LEFT ANY JOIN (SELECT ${nameList([...key, ...dropped])} FROM ${quoteName(currentName)} FINAL
      WHERE ${hasKeyAmong(layout, keys)}) AS earlier USING (${nameList(key)})
    FORMAT Native`;
}

const KEYS_PER_READ = 200;

async function copyKeys(slice: TimeSlice, input: unknown): Promise<"done"> {
  const { resources, published, target, backfill } = slice;
  const { reread, extra, purge, wrongAt } = validate(repairOrder, input);
  const version = versionBytes(backfill.stage.version);
  const key = keyColumns(target.layout);
  for (const keys of slicesOf(reread, KEYS_PER_READ)) {
    const { inserter, columns, writeCells } = copiedRows(resources, target, {
      binary: false,
      sql: insertKeepingDropped(target, keys),
    });
    await inserter.run(() =>
      resources.source.yielding((session) =>
        readByKey(session, published, { key, keys, columns }, (row, cells) => {
          writeCells(row, cells);
          inserter.block.endRow(version, false);
          return inserter.flushIfFull();
        }),
      ),
    );
    await slice.save({}, { rows: inserter.rows, unfit: {} });
  }
  const wrongRows = (keys: string[][]): string =>
    `${keyIn(target.layout, keys)} AND ${olderThan(target.layout, wrongAt)} AND NOT ${inRanges(slice.ownRows, target.layout)}`;
  const charsOf = (texts: string[]): number => idOf(texts).length;
  for (const keys of inGroups(extra, charsOf)) await resources.target.command(hideRowsSql(target, wrongRows(keys)));
  for (const keys of inGroups(purge, charsOf)) await deleteRows(resources.target, target, wrongRows(keys), "wait");
  return "done";
}

export const repairCopies: Feature["copies"] = {
  [REPAIR]: (slice, input) => slice.onWorker(() => copyKeys(slice, input)),
};
