// The mode of a table that no publication can hold: a materialized view, or an unlogged table. Nothing of it is streamed,
// and any change reloads it. The append mode builds on this one.

import { type Finding, someNames } from "../../common/finding.ts";
import { hasKey, type SourceTable } from "../../engine/catalog/catalog.ts";
import type { Mode } from "../../engine/extensions.ts";
import { type Resources, TUNING } from "../../engine/resources.ts";
import { qualified } from "../../settings/table-names.ts";
import { countersMoved, readCounters } from "./counters.ts";
import { dropDuplicates } from "./duplicates.ts";
import { DROP_DUPLICATES, reloadLifecycle } from "./reloads.ts";
import { copySnapshotChunk, copyUnderSnapshot, type SnapshotChunk } from "./snapshot-copy.ts";

const UNCOUNTED: Finding = {
  level: "warning",
  message: "track_counts is off, so the tables with no key are reloaded as often as their budget allows",
  fix: "Turn track_counts on. Autovacuum needs it too.",
};

async function checkReloads({ source }: Resources, all: SourceTable[]): Promise<Finding[]> {
  const tables = all.filter((table) => !hasKey(table));
  if (tables.length === 0) return [];
  const [tracking] = await source.query<{ counts: boolean }>("SELECT current_setting('track_counts')::bool AS counts");
  return [
    { level: "ok", message: `Replicated with no key: ${someNames(tables.map(qualified))}` },
    ...(tracking?.counts ? [] : [UNCOUNTED]),
  ];
}

/** All that the two modes for tables with no key have in common. */
export const reloading = {
  ...reloadLifecycle,
  replacesRows: false,
  lateMs: TUNING.countersLateMs,
  copy: copyUnderSnapshot,
  copyPart: (work, part) => copySnapshotChunk(work, part as SnapshotChunk),
  tasks: { [DROP_DUPLICATES]: dropDuplicates },
} satisfies Partial<Mode>;

export const reloadMode: Mode = {
  ...reloading,
  name: "reload",
  isStreamed: false,

  claim({ unpublishable, namedInFull }, _, settings) {
    if (!unpublishable || !namedInFull || settings.keyless !== "replicate") return undefined;
    const { reason, fix, notATable } = unpublishable;
    return { through: "none", drawback: { reason, fix: notATable ? undefined : fix } };
  },
  readEvidence: (session, tables) => readCounters(session, tables, true),
  // A refresh or a TRUNCATE gives it a new file, and is not counted.
  hasUnstreamedChange(before, now) {
    const files = new Map(before.partitions.map(({ oid, filenode }) => [oid, filenode]));
    return countersMoved(before, now) || now.partitions.some(({ oid, filenode }) => filenode !== files.get(oid));
  },

  // The stream can hold changes from when the table was still published. They are dropped, since leaving the
  // publication has the table copied again anyway.
  write: async () => ({ unfit: {} }),
  checkSource: checkReloads,
};
