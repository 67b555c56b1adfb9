// The mode of a table with no key. Publishing its updates and deletes would make Postgres refuse them, so it goes through
// a publication of inserts and TRUNCATE only. Those are appended. Any other change reloads it, as in the reload mode.

import type { ColumnWriter } from "../../clickhouse/encode/block.ts";
import { Inserter } from "../../engine/apply/inserter.ts";
import { RowMap } from "../../engine/apply/row-map.ts";
import type { Obstacle } from "../../engine/catalog/catalog.ts";
import type { ChangesToWrite, Mode, TableWork, Written } from "../../engine/extensions.ts";
import type { Position } from "../../engine/stream/position.ts";
import { positionOfVersion } from "../../engine/stream/position.ts";
import type { Section } from "../../engine/stream/segment.ts";
import { ChangeReader } from "../../engine/stream/segment.ts";
import { INSERT, OVERSIZE, TRUNCATE } from "../../engine/stream/tuple.ts";
import type { Candidate, Route } from "../../postgres/catalog/route.ts";
import { canUnpublish } from "../../postgres/catalog/route.ts";
import { rowTooLarge } from "../../postgres/connection/copy-frames.ts";
import type { Publications } from "../../postgres/replication/publication.ts";
import { alterPublicationSql, isSound, operationsSql } from "../../postgres/replication/publication.ts";
import type { Settings } from "../../settings/schema.ts";
import { countersMoved, readCounters } from "../reload/counters.ts";
import { reloading } from "../reload/reload.ts";
import { noteModified } from "../reload/reloads.ts";
import { findPrefilled } from "./prefilled.ts";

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
