// The mode of a table with no key. Publishing its updates and deletes would make Postgres refuse them, so it goes through
// a publication of inserts and TRUNCATE only. Those are appended. Any other change reloads it, as in the reload mode.

import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { Inserter } from "../../engine/apply/inserter.ts";
import { RowMap } from "../../engine/apply/row-map.ts";
import type { Obstacle, TableSnapshot } from "../../engine/catalog/catalog.ts";
import type { ChangesToWrite, Mode, TableWork, Written } from "../../engine/extensions.ts";
import { type Position, positionOfVersion } from "../../engine/stream/position.ts";
import { ChangeReader, type Section } from "../../engine/stream/segment.ts";
import { INSERT, OVERSIZE, TRUNCATE } from "../../engine/stream/tuple.ts";
import { type Candidate, canUnpublish, type Route } from "../../postgres/catalog/route.ts";
import { rowTooLarge } from "../../postgres/connection/copy-frames.ts";
import type { LockBudget } from "../../postgres/connection/source.ts";
import {
  alterPublicationSql,
  isSound,
  operationsSql,
  type Publications,
} from "../../postgres/replication/publication.ts";
import { firstRows, probe } from "../../postgres/scan/probes.ts";
import type { Settings } from "../../settings/schema.ts";
import { countersMoved, readCounters } from "../reload/counters.ts";
import { reloading } from "../reload/reload.ts";
import { noteModified } from "../reload/reloads.ts";

/**
 * A row's position is its identity, so inserting it twice is harmless. An insert that lacks a value cannot be completed
 * without a key, and is left to a reload like any update.
 */
async function appendChanges(work: TableWork, { sections, after }: ChangesToWrite): Promise<Written> {
  const { resources, target: table } = work;
  const inserter = new Inserter(resources, table);
  const { block } = inserter;
  const { writers } = block;
  let truncatedAt: Position | undefined;
  let skipped: Buffer | undefined;

  function append({ op, bytes, start, end }: ChangeReader, map: RowMap): boolean {
    if (op !== INSERT) return false;
    map.change.read(op, bytes, start, end);
    if (!map.complete() && map.lacking().length > 0) return false;
    if (!map.labelsAreCurrent(map.change.new, bytes)) return false;
    for (let index = 0; index < writers.length; index++) map.writeColumn(writers[index] as ColumnWriter, index, bytes);
    return true;
  }

  async function write(section: Section): Promise<void> {
    const maps = section.mappings.map((mapping) => new RowMap(mapping, table.layout));
    for (const record = new ChangeReader(section, after); record.next(); ) {
      if (record.op === TRUNCATE) truncatedAt = record.position;
      else if (record.op === OVERSIZE) throw rowTooLarge();
      else if (append(record, maps[record.mappingIndex] as RowMap)) block.endRowWithId(record.version, record.rowId);
      else skipped = Buffer.from(record.version);
      const wait = inserter.flushIfFull();
      if (wait) await wait;
    }
  }

  await inserter.run(async () => {
    for (const section of sections) await write(section);
  });
  resources.telemetry.metric("Rows", inserter.rows);
  const skippedAt = skipped && positionOfVersion(skipped);
  if (skippedAt) work.decide((draft) => noteModified(draft, skippedAt));
  return { unfit: inserter.unfit, truncatedAt };
}

/** A key is of no use while only someone else can publish the table by it. Until then, it is replicated as before. */
function whyKeyIsUnused({ root, owned }: Candidate, { main, appends }: Publications): Obstacle | undefined {
  if (!main || main.members.has(root.oid) || !appends?.members.has(root.oid) || (owned && main.owned)) return undefined;
  return { reason: `it is not in publication ${main.name}`, fix: alterPublicationSql(main.name, "ADD", root) };
}

function claim(table: Candidate, publications: Publications, settings: Settings): Route | Obstacle | undefined {
  const { root, key, unpublishable } = table;
  const { main, appends } = publications;
  const drawback = "reason" in key ? key : whyKeyIsUnused(table, publications);
  if (unpublishable || !drawback || settings.keyless !== "replicate") return undefined;
  if (main?.members.has(root.oid) && !canUnpublish(main, root.oid)) return { through: "main", drawback };
  if (!appends || isSound(appends, "appends")) return { through: "appends", drawback };
  return {
    reason: `publication ${appends.name} must publish inserts and TRUNCATE, and nothing else`,
    fix: operationsSql(appends.name, "appends"),
    unpublished: true,
  };
}

// A partition may come with rows that were never published. With a key it is simply copied. With none, that would double
// the rows that the stream does bring, so its rows are asked whether they are older than the partition.

/**
 * For a table with a new file: whether that file may have come with rows, as after a rewrite. All that follows a
 * TRUNCATE is newer than the table's row in the catalog, unless the same transaction filled it again.
 */
async function mayBeRefilled(locks: LockBudget, oid: number): Promise<boolean> {
  const sql = (from: string): string =>
    `SELECT FROM ${firstRows(from)} WHERE age(xmin) >= (SELECT age(xmin) FROM pg_class WHERE oid = $1) LIMIT 1`;
  return (await probe(locks, oid, sql, [oid])) ?? true;
}

/**
 * Whether a partition may hold rows from before it was attached. The catalog row of the system column `ctid` is never
 * updated, and so names the transaction and the command that created the table. ATTACH updates the rows of all other
 * columns. If one transaction did both, only that one can have written rows, or a subtransaction between the commands.
 */
async function mayBePrefilled(locks: LockBudget, oid: number): Promise<boolean> {
  const sql = (from: string): string => `
    WITH RECURSIVE links AS (
      SELECT xmin AS xid, cmin::text::int8 AS command, inhparent FROM pg_inherits WHERE inhrelid = $1
      UNION ALL SELECT i.xmin, i.cmin::text::int8, i.inhparent FROM links JOIN pg_inherits i ON inhrelid = links.inhparent),
    born AS (SELECT xmin AS xid, cmin::text::int8 AS command,
        NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND xmin = a.xmin AND cmin = a.cmin) AS standalone
      FROM pg_attribute a WHERE attrelid = $1 AND attname = 'ctid')
    SELECT FROM ${from} t, born WHERE t.xmin = born.xid OR EXISTS (SELECT FROM links WHERE age(links.xid) < age(born.xid)
      OR born.standalone AND t.cmin::text::int8 BETWEEN born.command + 1 AND links.command - 1) LIMIT 1`;
  return (await probe(locks, oid, sql, [oid])) ?? true;
}

export async function findPrefilled(
  locks: LockBudget,
  tables: TableSnapshot[],
  found: Record<"added" | "replaced", number[]>,
): Promise<number[]> {
  const own = new Set(
    tables.flatMap(({ partitioned, partitions }) => (partitioned ? partitions.map(({ oid }) => oid) : [])),
  );
  const prefilled: number[] = [];
  for (const oid of found.replaced) if (own.has(oid) && (await mayBeRefilled(locks, oid))) prefilled.push(oid);
  for (const oid of found.added) if (own.has(oid) && (await mayBePrefilled(locks, oid))) prefilled.push(oid);
  return prefilled;
}

export const appendMode: Mode = {
  ...reloading,
  name: "append",
  isStreamed: true,

  claim,
  publicationFor: ({ keyless }) => (keyless === "replicate" ? "appends" : undefined),
  readEvidence: (session, tables) => readCounters(session, tables, false),
  findPrefilled,
  hasUnstreamedChange: (before, now, prefilled) =>
    countersMoved(before, now) || now.partitions.some(({ oid }) => prefilled.has(oid)),

  write: appendChanges,
};
